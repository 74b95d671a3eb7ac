"""A log of known episodes, and writers of it in each foreign layout."""

import csv
from dataclasses import dataclass
from pathlib import Path

import h5py
import numpy as np
import pyarrow as pa
import pytest
from pyarrow import parquet

from ding_like.data import load_dataset
from ding_like.data.datasets.source import named_leaves
from ding_like.utils.errors import DataError


@dataclass
class Episode:
    obs: np.ndarray
    """One more than there are actions."""
    action: np.ndarray
    reward: np.ndarray
    terminated: bool

    def flag(self, value=True):
        return (np.arange(len(self.action)) == len(self.action) - 1) & value


def episodes_of(lengths=(3, 5, 2), terminated=(True, False, True), seed=0):
    rng = np.random.default_rng(seed)
    return [
        Episode(*(rng.normal(size=shape).astype(np.float32) for shape in ((n + 1, 3), (n, 2), n)), end)
        for n, end in zip(lengths, terminated, strict=True)
    ]


def columns_of(episodes):
    def joined(part):
        return np.concatenate([part(each) for each in episodes])

    return {
        "obs": joined(lambda each: each.obs[:-1]),
        "next_obs": joined(lambda each: each.obs[1:]),
        "action": joined(lambda each: each.action),
        "reward": joined(lambda each: each.reward),
        "terminated": joined(lambda each: each.flag(each.terminated)),
        "truncated": joined(lambda each: each.flag(not each.terminated)),
        "env_data_id": np.repeat(np.arange(len(episodes)), [len(each.action) for each in episodes]),
        "episode_step": joined(lambda each: np.arange(len(each.action))),
    }


def without_final_obs(episodes):
    """What is left where the file lacks them: a time limit costs a row, and a terminal row repeats its obs."""
    return [
        Episode(np.vstack([each.obs[:-1], each.obs[-2:-1]]), each.action, each.reward, True)
        if each.terminated
        else Episode(each.obs[:-1], each.action[:-1], each.reward[:-1], False)
        for each in episodes
        if each.terminated or len(each.action) > 1
    ]


def assert_columns(dataset, expected):
    found, expected = dict(named_leaves(dataset.columns)), dict(named_leaves(expected))
    assert found.keys() == expected.keys()
    for name in expected:
        np.testing.assert_array_equal(found[name], expected[name], name, strict=True)


def refusal(path, **settings):
    with pytest.raises(DataError) as caught:
        load_dataset(path, **settings)
    return str(caught.value)


def hdf5(path="data.hdf5", **arrays):
    with h5py.File(path, "w") as file:
        file.update(arrays)
    return path


def text_file(text, encoding="utf-8"):
    Path("log.csv").write_bytes(text.encode(encoding))
    return "log.csv"


def write_d4rl(episodes, path, **more):
    c = columns_of(episodes)
    flags = {"terminals": c["terminated"][:, None], "timeouts": c["truncated"], "metadata/algorithm": "SAC"}
    hdf5(path, observations=c["obs"], actions=c["action"], rewards=c["reward"][:, None], **flags, **more)


def write_d4rl_with_next(episodes, path):
    write_d4rl(episodes, path, next_observations=columns_of(episodes)["next_obs"])


def write_d3rlpy_1(episodes, path):
    c = columns_of(episodes)
    flags = {"terminals": c["terminated"] * 1.0, "episode_terminals": (c["terminated"] | c["truncated"]) * 1.0}
    hdf5(path, observations=c["obs"], actions=c["action"], rewards=c["reward"], discrete_action=False, **flags)


def write_d3rlpy_2(episodes, path):
    arrays = {"columns": ["observations", "actions", "rewards", "terminated"], "num_episodes": len(episodes)}
    for i, each in enumerate(episodes):
        arrays |= {f"observations_{i}": each.obs[:-1], f"actions_{i}": each.action}
        arrays |= {f"rewards_{i}": each.reward[:, None], f"terminated_{i}": each.terminated}
    hdf5(path, **arrays, version="2.1")


def write_di_engine(episodes, path):
    c = columns_of(episodes)
    done = c["terminated"] | c["truncated"]
    hdf5(path, obs=c["obs"], next_obs=c["next_obs"], action=c["action"], reward=c["reward"][:, None], done=done)


def write_imitation(episodes, path):
    c, obs = columns_of(episodes), np.concatenate([each.obs for each in episodes])
    indices, infos = np.flatnonzero(c["episode_step"] == 0)[1:], np.array([{}] * len(c["obs"]))
    with Path(path).open("wb") as file:
        terminal = np.ones(len(episodes), bool)
        np.savez_compressed(
            file, obs=obs, acts=c["action"], rews=c["reward"], indices=indices, terminal=terminal, infos=infos
        )


def write_stable_baselines(episodes, path):
    c = columns_of(episodes)
    with Path(path).open("wb") as file:
        np.savez(file, obs=c["obs"], actions=c["action"], rewards=c["reward"], episode_starts=c["episode_step"] == 0)


def table_of(episodes):
    c = columns_of(episodes)
    table = {"episode": c["env_data_id"], "step": c["episode_step"]}
    for name in ("obs", "action", "next_obs"):
        table |= {f"{name}_{i}": column for i, column in enumerate(c[name].T)}
    return table | {name: c[name] for name in ("reward", "terminated", "truncated")}


def write_table(table, path):
    with Path(path).open("w", newline="") as file:
        csv.writer(file).writerows([table, *zip(*table.values(), strict=True)])
    return path


def write_csv(episodes, path):
    write_table(table_of(episodes), path)


def write_parquet(episodes, path):
    parquet.write_table(pa.table(table_of(episodes)), path, row_group_size=4)
