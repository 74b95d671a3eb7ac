"""The seeds of envs and of their episodes."""

import secrets
from collections.abc import Mapping, Sequence

import numpy as np

from ding_like.utils.errors import ConfigError
from ding_like.utils.streams import derive_seed

Seed = int | Sequence[int] | Mapping[int, int]
"""One number for all the envs, or theirs as a list or by index."""


class Seeds:
    """Each episode's seed derives from its env's seed and its own number, so no env depends on another."""

    def __init__(self, count: int) -> None:
        self.of_envs = [secrets.randbits(63) for _ in range(count)]
        self.of_episodes = np.zeros(count, np.int64)
        """The seeds of the current episodes."""
        self.begun = np.zeros(count, np.int64)
        """The episodes that each env has begun since it was seeded or rewound."""
        self.swaps: dict[tuple[int, int], int] = {}
        """By env and number, the episodes whose seed makes the env fail, and how often each has got another."""
        self.given, self.dynamic = False, True

    def set(self, seed: Seed, dynamic: bool | None) -> None:
        for index, value in env_seeds(seed, len(self.of_envs)).items():
            self.of_envs[index], self.begun[index] = value, 0
        self.swaps.clear()
        self.given, self.dynamic = True, self.dynamic if dynamic is None else bool(dynamic)

    def rewind(self) -> None:
        self.begun[:] = 0
        self.swaps.clear()

    def next(self, index: int) -> int:
        """Return the seed of the episode that an env begins now."""
        number = self.begun.item(index)
        seed = episode_seed(self.of_envs[index], number if self.dynamic else 0)
        if self.swaps and (index, number) in self.swaps:
            seed = episode_seed(seed, self.swaps[index, number])
        self.of_episodes[index], self.begun[index] = seed, number + 1
        return seed

    def joint(self, name: str, rank: int = 0) -> int:
        """Return one seed for envs that share a generator."""
        return derive_seed(0, str(self.of_envs), name, rank)


def check_index(index: int, count: int) -> int:
    if index not in range(count):
        raise ValueError(f"There is no env {index!r}: the indices run from 0 to {count - 1}.")
    return int(index)


def env_seeds(seed: Seed, count: int) -> dict[int, int]:
    if isinstance(seed, int | np.integer):
        return {index: derive_seed(int(seed), "env", "seed", rank=index) for index in range(count)}
    if not isinstance(seed, Mapping):
        if np.shape(seed) != (count,):
            raise ConfigError(f"Give one whole number as the seed, or {count} of them; not {seed!r}.")
        seed = dict(enumerate(seed))
    return {check_index(index, count): int(value) for index, value in seed.items()}


def episode_seed(env_seed: int, episode: int) -> int:
    return derive_seed(env_seed, "env", "episode", episode) % 2**31  # Old envs' generators take 31 bits.
