"""The seeds of envs and of their episodes."""

from collections.abc import Mapping, Sequence

import numpy as np

from ding_like.utils.errors import ConfigError
from ding_like.utils.streams import derive_seed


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
