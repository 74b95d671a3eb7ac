"""What a step of N envs returns."""

from typing import Any, NamedTuple

import numpy as np

from ding_like.utils.tree import Tree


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
