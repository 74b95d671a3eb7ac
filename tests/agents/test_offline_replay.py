from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st

from ding_like.agents.offline import BCAgent, MOPPAgent, ReplayBuffer
from ding_like.data import Dataset
from ding_like.utils.errors import DataError
from tests.agents.offline_support import Drift, buffer_of, columns
from tests.processes import python


def numbered(numbers):
    n = np.array(numbers, float)
    states = {"state": np.stack([n, -n], 1), "next_state": np.stack([n + 0.5, n], 1)}
    return states | {"action": n + 1, "next_action": n + 2, "reward": n + 3, "done": n % 3 == 0, "cost": n + 4}


@given(st.integers(1, 9), st.lists(st.none() | st.integers(0, 70), max_size=8))
def test_it_holds_what_a_list_would(capacity, pushes):
    buffer, slots, added = ReplayBuffer(2, 1, capacity), [], 0
    for push in pushes:
        numbers = range(added, added := added + (1 if push is None else push))
        if push is None:
            buffer.add(**{key: torch.tensor(column[0]) for key, column in numbered(numbers).items()})
        else:
            buffer.add_transitions(**numbered(numbers))
        for number in numbers:
            slots[number % capacity : number % capacity + 1] = [number]
        assert (buffer.size, buffer.capacity) == (len(slots), capacity)
    if slots:
        rows = numbered(slots)
        expected = {"s1": rows["state"], "s2": rows["next_state"], "dsc": ~rows["done"]}
        expected |= {"a1": rows["action"][:, None], "a2": rows["next_action"][:, None]}
        expected |= {key: rows[key] for key in ("reward", "done", "cost")}
        expected = {key: torch.tensor(column).float() for key, column in expected.items()}
        torch.testing.assert_close(buffer.get_batch_indices(torch.arange(len(slots))), expected)
        assert set(buffer.sample_batch(400)["s1"][:, 0].tolist()) == set(slots)


ADD_ONE_ROW = """
from ding_like.agents.offline import ReplayBuffer

def resident_bytes():
    return 4096 * int(open("/proc/self/statm").read().split()[1])

before, buffer = resident_bytes(), ReplayBuffer(50, 5)  # 900 MB when full.
buffer.add([1] * 50, [1] * 5, [1] * 50, [1] * 5, 1, False)
print(buffer.capacity, resident_bytes() - before)
"""


@pytest.mark.slow
@pytest.mark.skipif(not Path("/proc/self/statm").exists(), reason="It reads Linux's count of resident pages.")
def test_it_takes_memory_only_as_rows_arrive():
    # In a new process, as the allocator may reuse and clear what earlier tests have freed.
    capacity, added = map(int, python("-c", ADD_ONE_ROW).stdout.split())
    assert capacity == 2_000_000 and added < 50e6


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"reward": [0, np.nan, 0]}, "Row 1 of reward holds NaN"),
        ({"next_state": np.zeros((3, 3))}, r"next_state must have shape \[3, 2\]"),
        ({"action": np.zeros(4)}, r"action must have shape \[3, 1\]"),
        ({"done": [0, 0, 0.99]}, "Row 2 of done is 0.99"),
        ({"next_action": None}, "next_action is None"),
    ],
)
def test_bad_rows_are_refused_whole(change, message):
    buffer = ReplayBuffer(2, 1)
    with pytest.raises(DataError, match=message):
        buffer.add_transitions(**numbered(range(3)) | change)
    with pytest.raises(DataError, match="empty"):
        buffer.sample_batch(1)


def test_an_unwritten_slot_cannot_be_read():
    buffer = ReplayBuffer(2, 1, 10)
    buffer.add_transitions(**numbered(range(3)))
    with pytest.raises(IndexError, match="there are 3 rows"):
        buffer.get_batch_indices([3])


def test_a_dataset_keeps_its_ends_and_its_episodes_apart():
    steps = np.arange(5, dtype=np.float32)[:, None]
    flags = {"terminated": np.array([0, 1, 0, 0, 0], bool), "truncated": np.array([0, 0, 0, 0, 1], bool)}
    box = spaces.Box(-7, 7, (1,))
    dataset = Dataset.from_columns(
        {"obs": steps, "next_obs": steps + 1, "action": steps, "reward": steps[:, 0]} | flags, action_space=box
    )
    batch = ReplayBuffer.from_dataset(dataset).get_batch_indices(range(5))
    assert batch["dsc"].tolist() == [1, 0, 1, 1, 1]
    assert batch["a2"][:, 0].tolist() == [1, 1, 3, 4, 4] and batch["has_a2"].tolist() == [1, 0, 1, 1, 0]

    agent = MOPPAgent(train_data=dataset, model_params={role: [[4]] for role in "qpf"})
    assert agent._action_space == box
    # The row before the time limit has no next action, so it gives the behaviour's values no target.
    assert agent._optimize_step(agent._train_data.get_batch_indices([4, 4, 4]))["critic_loss"] == 0
    assert agent._optimize_step(agent._train_data.get_batch_indices([1, 1, 1]))["critic_loss"] > 0


def test_another_librarys_buffer_is_copied():
    ours = buffer_of(columns())
    theirs = SimpleNamespace(data=SimpleNamespace(size=200, get_batch_indices=ours.get_batch_indices))
    copied = BCAgent(env=Drift(), train_data=theirs)._train_data
    torch.testing.assert_close(copied.get_batch_indices(range(200)), ours.get_batch_indices(range(200)))
    with pytest.raises(TypeError, match="must be a ReplayBuffer"):
        BCAgent(env=Drift(), train_data=columns())


def test_a_column_that_another_librarys_buffer_lacks_is_named():
    rows = dict.fromkeys(("s1", "a1", "s2"), np.zeros((2, 1)))
    with pytest.raises(DataError, match="next_action is None"):
        BCAgent(train_data=SimpleNamespace(size=2, get_batch_indices=lambda _: rows))
