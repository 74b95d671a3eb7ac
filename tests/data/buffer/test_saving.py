from pathlib import Path

import numpy as np
import pytest
import torch

from ding_like.data import DequeBuffer
from ding_like.utils import CheckpointError
from ding_like.utils.storage import load_file, pack, save_file, unpack
from tests.data.buffer.support import assert_same, episode, every_row, filled
from tests.paths import FIXTURES

FIXTURE = FIXTURES / "buffer_v2.pt"  # Written by release 0.1.0.


def used_buffer():
    """Return the buffer of `buffer_v2.pt`: wrapped, prioritised, with meta, a deleted row and an open episode."""
    buffer = filled(6, episode([9, 1, 2], "terminated"), priorities=[9, 4, 16], alpha=0.5, beta=0.4, anneal=10)
    buffer.push(episode([4, 8, 16, 32], env=1), meta={"env": 1})
    buffer.delete("4")
    return buffer


def sums(buffer):
    return every_row(buffer, nstep=3, gamma=1.0)["reward"].tolist()


@pytest.mark.parametrize("prioritised", [False, True])
def test_a_restored_buffer_goes_on_bit_for_bit(prioritised):
    def new():
        return filled(50, priorities=[] if prioritised else None, alpha=0.6, beta=0.4, anneal=100)

    def step(buffer, number):
        rng = np.random.default_rng(number)
        buffer.push([episode(rng.random(2), None, env, 2 * number) for env in range(3)])
        drawn = buffer.draw(16, rng, nstep=4).arrays
        buffer.update_priorities(drawn["index"], rng.normal(size=16) * 50 / (number + 1))
        return {**drawn, "sampled": np.array([int(item.index) for item in buffer.sample(3)])}

    original, restored = new(), new()
    for number in range(12):
        step(original, number)
    save_file("state.pt", "test", 1, original.state_dict())
    restored.load_state_dict(load_file("state.pt", "test", 1, mmap=True))
    for number in range(12, 24):
        assert_same(step(restored, number), step(original, number))


def test_the_state_is_views_of_the_filled_part_and_loading_copies():
    buffer, restored = filled(1000, episode([1, 2]), priorities=[]), filled(1000, priorities=[])
    state = unpack(pack(buffer.state_dict()))
    restored.load_state_dict(state)
    reward, masses = state["ring"]["columns"]["reward"], state["priorities"]["masses"]
    assert reward.shape == masses.shape == (2,)
    reward[0], masses[0] = 5, 7
    assert (buffer[0].data.reward.item(), buffer[0].meta["priority"]) == (5, 7)
    assert (restored[0].data.reward.item(), restored[0].meta["priority"]) == (1, 1)


@pytest.mark.parametrize("priorities", [None, []])
def test_an_empty_buffer_saves_and_loads(priorities):
    filled(4, priorities=priorities).save_data("empty.pt")
    for load in (lambda b: b.load_data("empty.pt"), lambda b: b.load_state_dict(load_file("empty.pt", "buffer", 2))):
        buffer = filled(4, episode([1]), priorities=priorities)
        load(buffer)
        buffer.push({"other": 3})
        assert every_row(buffer)["other"].tolist() == [3]


def test_a_state_of_other_settings_is_refused_by_name():
    with pytest.raises(CheckpointError, match="replay_buffer_size 6, but this one has 7"):
        filled(7, priorities=[]).load_state_dict(used_buffer().state_dict())
    with pytest.raises(CheckpointError, match=r"policy\.priority=true"):
        filled(6).load_state_dict(used_buffer().state_dict())
    with pytest.raises(CheckpointError, match=r"policy\.priority=false"):
        used_buffer().load_state_dict(filled(6).state_dict())


@pytest.mark.parametrize(
    "damage",
    [
        lambda state: state.pop("rng"),
        lambda state: state["ring"]["columns"].update(reward=np.zeros(1, "f")),
        lambda state: state["ring"]["successor"].fill(6),
        lambda state: state["priorities"]["masses"].fill(0),
        lambda state: state["priorities"]["masses"].put(1, np.nan),
    ],
)
def test_a_damaged_state_changes_nothing(damage):
    state, buffer = used_buffer().state_dict(), filled(6, episode([3]), priorities=[2])
    damage(state)
    with pytest.raises(CheckpointError, match="damaged"):
        buffer.load_state_dict(state)
    assert (sums(buffer), buffer[0].meta) == ([3], {"priority": 2})


def test_a_file_of_the_first_release_opens():
    buffer = filled(6, priorities=[], alpha=0.5)
    buffer.load_state_dict(load_file(FIXTURE, "buffer", 2))
    buffer.push(episode([64], env=1, first_step=4))
    assert sums(buffer) == [2, 4, 112, 96, 64]
    assert [item.meta for item in buffer] == [{"priority": 16}, *[{"env": 1, "priority": 16}] * 3, {"priority": 16}]


@pytest.mark.parametrize(("size", "expected"), [(3, [4, 48, 32]), (6, [3, 2, 4, 48, 32]), (100, [3, 2, 4, 48, 32])])
def test_load_data_keeps_the_newest_rows_that_fit(size, expected):
    used_buffer().save_data("buffer.pt")
    buffer = DequeBuffer(size)
    buffer.load_data("buffer.pt")
    assert sums(buffer) == expected
    assert [item.meta for item in buffer] == ([{}] * 2 + [{"env": 1}] * 3)[-size:]
    buffer.push(episode([64], env=1, first_step=4))
    assert sums(buffer)[-2:] == [32, 64]


def test_load_data_converts_or_starts_priorities_and_reuses_no_index():
    buffer = filled(9, episode([0] * 8), priorities=[], alpha=1)
    buffer.load_data(FIXTURE)
    assert every_row(buffer)["priority_IS"].tolist() == [1, 0.25, 0.25, 0.25, 0.25]
    assert buffer[0].index == "8"
    filled(4, episode([1, 2])).save_data("plain.pt")
    buffer.load_data("plain.pt")
    assert [item.meta["priority"] for item in buffer] == [1, 1]


def test_a_file_that_would_run_code_is_refused(tmp_path):
    class Trap:
        def __reduce__(self):
            return Path.touch, (tmp_path / "marker",)

    torch.save({"format": "ding_like.buffer", "version": 1, "ring": Trap()}, "buffer.pt")
    with pytest.raises(CheckpointError, match="could run code"):
        DequeBuffer(4).load_data("buffer.pt")
    assert not (tmp_path / "marker").exists()


def test_a_write_that_fails_halfway_leaves_the_earlier_file(monkeypatch):
    def run_out_of_space(content, file):
        file.write(b"half")
        raise OSError("No space left on device")

    filled(4, episode([1])).save_data("buffer.pt")
    buffer = filled(4, episode([2]))
    monkeypatch.setattr(torch, "save", run_out_of_space)
    with pytest.raises(CheckpointError, match="No space"):
        buffer.save_data("buffer.pt")
    buffer.load_data("buffer.pt")
    assert sums(buffer) == [1]
