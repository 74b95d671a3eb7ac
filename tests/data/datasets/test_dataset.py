import json
import tempfile
import tracemalloc

import numpy as np
import pytest
import torch
from gymnasium import spaces

from ding_like.data import Dataset, DequeBuffer, as_dataset, load_dataset
from ding_like.data.datasets import source, store
from ding_like.utils.batch import Batch
from ding_like.utils.errors import DataError
from tests.data.datasets.support import assert_columns, columns_of, episodes_of, hdf5, refusal

COLUMNS = columns_of(episodes_of())  # Episodes of 3, 5 and 2 rows, of which the second is truncated.


def without(*names):
    return {name: column for name, column in COLUMNS.items() if name not in names}


def test_a_collectors_pieces_are_regrouped_and_unfinished_episodes_are_truncated():
    # Two collections of two envs. Episode 7 began before them, and episode 8 is not over.
    ids, steps = [7, 7, 8, 8, 7, 9, 8, 8], [5, 6, 0, 1, 7, 0, 2, 3]
    obs, never = np.add(np.multiply(ids, 10.0), steps), np.zeros(8, bool)
    batch = Batch(obs=obs, next_obs=obs + 1, action=[0] * 8, terminated=np.arange(8) == 4, truncated=never)
    batch["env_data_id"], batch["episode_step"], batch["logp"] = ids, steps, obs
    for data in (batch, [batch[:4], batch[4:]]):
        columns = as_dataset(data).columns
        assert columns["obs"].ravel().tolist() == [75, 76, 77, 80, 81, 82, 83, 90]
        assert columns["episode_step"].tolist() == [0, 1, 2, 0, 1, 2, 3, 0]
        assert np.flatnonzero(columns["terminated"]).tolist() == [2]
        assert np.flatnonzero(columns["truncated"]).tolist() == [6, 7]


def test_without_ids_an_episode_ends_where_the_next_observation_does_not_follow():
    assert_columns(Dataset.from_columns(without("env_data_id", "episode_step", "truncated")), COLUMNS)


def test_every_container_gives_the_same_dataset():
    dataset, buffer = Dataset.from_columns(COLUMNS), DequeBuffer(10)
    buffer.push(Batch(COLUMNS)[:4])
    buffer.push(Batch(COLUMNS))  # So that the ring has wrapped.
    rows = [dataset[index] | {"info": {"note": None}} for index in range(10)]
    for data in (
        Batch(COLUMNS),
        buffer,
        rows,
        list(Batch(COLUMNS)),
        [rows[:3], rows[3:]],
        torch.utils.data.Subset(dataset, range(10)),
    ):
        assert_columns(as_dataset(data), COLUMNS)
        assert as_dataset(data).fingerprint == dataset.fingerprint
    assert as_dataset(dataset) is dataset


def test_the_fingerprint_sees_one_changed_value():
    changed = COLUMNS | {"action": COLUMNS["action"].copy()}
    changed["action"][7, 1] += 1e-3
    assert Dataset.from_columns(changed).fingerprint != Dataset.from_columns(COLUMNS).fingerprint


def test_declared_spaces_set_the_types_and_check_the_values():
    seen = spaces.Dict({"cell": spaces.Discrete(4), "x": spaces.Box(-9, 9, (1,), np.float64)})
    obs = {"x": np.ones((3, 1)), "cell": np.array([[0.0], [1.0], [3.0]])}
    columns, choices = {"obs": obs, "action": [[5], [6], [5]], "terminated": [0, 0, 1]}, spaces.Discrete(2, start=5)
    dataset = Dataset.from_columns(columns, seen, choices)
    assert dataset.declares_spaces and dataset.columns["action"].tolist() == [5, 6, 5]
    assert [(leaf.dtype, leaf.shape) for leaf in dataset.columns["obs"].values()] == [
        ("int64", (3,)),
        ("float32", (3, 1)),
    ]
    with pytest.raises(DataError, match="row 1, column 'action' is 7, which is outside Discrete"):
        Dataset.from_columns(columns | {"action": [5, 7, 5]}, seen, choices)
    with pytest.raises(DataError, match=r"'obs\.x' has rows of shape \(2,\)"):
        Dataset.from_columns(columns | {"obs": obs | {"x": np.ones((3, 2))}}, seen, choices)


@pytest.mark.parametrize(
    "data, words",
    [
        (without("action"), "no column 'action'"),
        (COLUMNS | {"reward": COLUMNS["reward"][:9]}, "row 9, column 'reward'"),
        (COLUMNS | {"reward": 1.0}, "single value"),
        (COLUMNS | {"next_obs": COLUMNS["next_obs"][:, :2]}, "'next_obs' has rows of shape"),
        ({"obs": [[1.0], [1.0, 2.0]], "action": [0, 0]}, "'obs' is ragged"),
        ([{"obs": [1.0, 2.0], "action": 0}, {"obs": [1.0], "action": 0}], "Row 1 differs from row 0 in column 'obs'"),
        ([], "no rows"),
        ([(1, 2)], "not a tuple"),
        ("log.csv", "call load_dataset"),
    ],
)
def test_bad_data_in_memory_is_refused(data, words):
    with pytest.raises(DataError, match=words):
        as_dataset(data)


def test_it_is_a_torch_dataset():
    batch = next(iter(torch.utils.data.DataLoader(Dataset.from_columns(COLUMNS), batch_size=8)))
    assert batch["obs"].tolist() == COLUMNS["obs"][:8].tolist() and batch["done"].nonzero().ravel().tolist() == [2, 7]


def test_columns_are_read_only_and_shared_with_nobody():
    mine = COLUMNS | {"reward": np.ones(10, np.float32)}
    dataset = Dataset.from_columns(mine)
    mine["reward"][:] = 5
    dataset.take([0, 9]).reward += 1
    assert dataset.take(range(10)).reward.tolist() == [1] * 10
    with pytest.raises(ValueError, match="read-only"):
        dataset.columns["reward"][0] = 2


def test_the_buffer_shares_the_columns_and_its_windows_stop_at_each_end():
    dataset = Dataset.from_columns(COLUMNS | {"reward": np.ones(10)})
    buffer = dataset.as_buffer()
    batch = buffer.draw(300, np.random.default_rng(0), nstep=3, gamma=0.5).arrays
    drawn = {
        row: (reward, discount)
        for row, reward, discount in zip(batch["index"], batch["reward"], batch["discount"], strict=True)
    }
    # Three steps give 1 + 0.5 + 0.25. Only the second episode, rows 3 to 7, bootstraps at its end.
    assert [drawn[row] for row in range(10)] == [
        *[(1.75, 0), (1.5, 0), (1, 0)],
        *[(1.75, 0.125)] * 3,
        *[(1.5, 0.25), (1, 0.5), (1.5, 0), (1, 0)],
    ]
    assert buffer._ring.columns["obs"] is dataset.columns["obs"]
    with pytest.raises(DataError, match="read-only"):
        buffer.push(dataset.take([0]))


@pytest.mark.parametrize("share, held_out", [(0, 0), (0.01, 1), (0.3, 3), (0.99, 9)])
def test_a_split_is_by_whole_episodes_and_follows_the_seed(tiny_chunks, share, held_out):
    dataset = Dataset.from_columns(columns_of(episodes_of(range(1, 11), [True] * 10)))
    train, held = dataset.split(share, 0)
    ids = dataset.columns["env_data_id"]
    assert sorted([*train, *held]) == list(range(55)) and not set(ids[train]) & set(ids[held])
    assert len(set(ids[held])) == held_out and dataset.split(share, 0)[1].tolist() == held.tolist()
    assert not share or any(dataset.split(share, seed)[1].tolist() != held.tolist() for seed in (1, 2, 3))


def test_one_episode_cannot_be_split():
    with pytest.raises(DataError, match=r"data\.holdout=0"):
        Dataset.from_columns(columns_of(episodes_of([4], [True]))).split(0.5, 0)


def test_info(tiny_chunks):
    obs = np.arange(20.0).reshape(10, 2) / 10
    dataset = Dataset.from_columns(COLUMNS | {"obs": obs, "next_obs": obs, "reward": np.full(10, 2.0)})
    info = json.loads(json.dumps(dataset.info(), allow_nan=False))
    # The returns are 6, 10 and 4: their mean is 20/3, and their variance 152/3 - 400/9 = 56/9.
    expected = {"episodes": 3, "transitions": 10, "return_mean": 20 / 3, "return_std": 56**0.5 / 3, "return_min": 4}
    expected |= {"return_max": 10, "length_min": 2, "length_max": 5, "terminated": 2, "truncated": 1}
    assert {key: info[key] for key in expected} == pytest.approx(expected)
    assert info["columns"]["obs"] == {"shape": [2], "dtype": "float32", "min": [0, 0.1], "max": [1.8, 1.9]}


@pytest.mark.slow
def test_data_beyond_its_share_of_memory_is_mapped_and_never_held_whole(monkeypatch, tmp_path):
    rows = np.arange(400_000)
    obs = np.stack([rows] * 4, 1).astype(np.float32)
    file = hdf5(observations=obs, actions=obs / 3, rewards=rows * 1.0, terminals=rows % 500 == 499, timeouts=rows < 0)
    in_memory = load_dataset(file, memory_map=False)
    (tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "scratch"))
    monkeypatch.setattr(store, "machine_memory", lambda: 2e6)
    monkeypatch.setattr(source, "CHUNK_ROWS", 2000)
    tracemalloc.start()
    try:
        mapped = load_dataset(file)
        used = mapped.info(), mapped.split(0.1, 0), mapped.as_buffer()
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert mapped.memory_mapped and not in_memory.memory_mapped and used[0] == in_memory.info()
    assert peak < mapped.columns["reward"].nbytes and not any((tmp_path / "scratch").iterdir())
    assert_columns(mapped, in_memory.columns)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "absent"))
    assert "TMPDIR" in refusal(file, memory_map=True)
