"""A manager's record of one env and of its current episode."""

import secrets
from array import array
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ding_like.envs.single.host import Host
from ding_like.envs.single.returns import reported_return
from ding_like.spaces import ActionSpec
from ding_like.utils.errors import ConfigError
from ding_like.utils.streams import derive_seed
from ding_like.utils.tree import Tree

ACTION_LOG_BYTES = 16 * 2**20
"""The most that one env's log of its current episode may take. A longer episode cannot be replayed."""


class Episode(NamedTuple):
    """An episode that has ended, with the `info` of its last step."""

    env: int
    return_: float
    length: int
    info: dict[str, Any]


class EnvStep(NamedTuple):
    """One step of N envs. Where an episode ended, `next_obs` holds its true final observation."""

    next_obs: Tree
    reward: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray
    episodes: list[Episode]


def check_index(index: int, count: int) -> int:
    if index not in range(count):
        raise ValueError(f"There is no env {index!r}: the indices run from 0 to {count - 1}.")
    return int(index)


def env_seeds(seed: int | Sequence[int] | Mapping[int, int], count: int) -> dict[int, int]:
    """Return seeds by env index, from one number for all the envs or from theirs as a list or by index."""
    if isinstance(seed, int | np.integer):
        return {index: derive_seed(int(seed), "env", "seed", rank=index) for index in range(count)}
    if not isinstance(seed, Mapping):
        if np.shape(seed) != (count,):
            raise ConfigError(f"Give one whole number as the seed, or {count} of them; not {seed!r}.")
        seed = dict(enumerate(seed))
    return {check_index(index, count): int(value) for index, value in seed.items()}


def episode_seed(env_seed: int, episode: int) -> int:
    return derive_seed(env_seed, "env", "episode", episode) % 2**31  # Old envs' generators take 31 bits.


class ActionLog:
    """The actions of one episode as the env got them, packed as bytes. Record no more than `limit` of them."""

    def __init__(self, layout: ActionSpec) -> None:
        self._space, self._discrete = layout.space, layout.discrete
        self._data: Any
        if layout.discrete:
            reach = abs(int(layout.space.start)) + layout.size
            self._data = array("b" if reach <= 2**7 else "h" if reach <= 2**15 else "q")
            self.record: Callable[[Any], None] = self._data.append
            self._dtype = np.dtype(self._data.typecode)
        else:
            self._data = bytearray()
            self.record = self._data.extend
            self._dtype = layout.space.dtype
        self.limit = ACTION_LOG_BYTES // (self._dtype.itemsize * max(layout.entries, 1))

    def clear(self) -> None:
        del self._data[:]

    def to_array(self) -> np.ndarray:
        """Return a copy, [T, ...]."""
        return np.frombuffer(bytearray(self._data), self._dtype).reshape(-1, *self._space.shape)

    def load(self, actions: np.ndarray) -> list[Any]:
        """Undo `to_array`, and return the actions one by one."""
        self.clear()
        rows = actions.tolist() if self._discrete else [np.array(row) for row in actions]
        for row in rows:
            self.record(row)
        return rows


class Slot:
    """The env's host, its counters and what a replay of its episode needs. A snapshot keeps `SAVED`."""

    SAVED = (
        *("seed", "options", "episodes", "finished", "past_steps"),
        *("episode_seed", "episode_options", "length", "return_"),
    )
    __slots__ = ("host", "index", "log", *SAVED)
    host: Host
    log: ActionLog

    def __init__(self, index: int) -> None:
        self.index = index
        self.seed = secrets.randbits(63)
        self.episodes = 0  # How many have begun since the last rewind.
        self.finished = 0  # How many count towards DI-engine's `episode_num`.
        self.past_steps = 0  # In all episodes before the current one.
        self.options: dict[str, Any] | None = None
        self.episode_seed = 0
        self.episode_options: dict[str, Any] | None = None
        self.length, self.return_ = 0, 0.0

    def begin_episode(self, dynamic_seed: bool) -> None:
        self.episode_seed = episode_seed(self.seed, self.episodes if dynamic_seed else 0)
        self.episode_options = self.options
        self.episodes += 1
        self.past_steps += self.length
        self.length, self.return_ = 0, 0.0
        self.log.clear()

    def ended(self, info: Mapping[str, Any] | None) -> Episode:
        """Return the record of the episode, whose last step gave `info`."""
        info = dict(info or {})
        return Episode(self.index, reported_return(info, self.return_), self.length, info)

    def where(self, phase: str) -> str:
        """The start of a sentence about a fault."""
        step = self.past_steps + self.length
        if phase == "step":
            return f"Env {self.index}, at step {step} (step {self.length} of its episode),"
        if phase == "constructor":
            return f"Env {self.index}, in its constructor,"
        return f"Env {self.index}, in {phase} {f'after step {step}' if step else 'before step 1'},"
