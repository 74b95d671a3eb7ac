"""What a step of N envs returns."""

from typing import Any, NamedTuple, Protocol

import numpy as np
import torch

from ding_like.envs.single.returns import CONTINUES, WHOLE_LENGTH
from ding_like.utils.tree import ArrayTree, Columns

Array = np.ndarray | torch.Tensor


class Episode(NamedTuple):
    """An episode that has ended, with the `info` of its last step."""

    env: int
    return_: float
    length: int
    info: dict[str, Any]


class EnvStep(NamedTuple):
    """One step of N envs. Where an episode ended, `next_obs` holds its true final observation."""

    next_obs: ArrayTree
    reward: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray
    episodes: list[Episode]


class PureStep(Protocol):
    """One step of N envs, resets included, as a function from a carry to the next carry and the step's outcome."""

    noise_size: int
    traceable: bool
    """Whether it is written in torch, so that it can be compiled together with a policy."""

    def __call__(
        self, carry: Columns, action: Array, noise: Array, active: Array | None = None
    ) -> tuple[Columns, Columns]: ...


def whole_episodes(ended: list[Episode]) -> list[Episode]:
    """Of an episode that an env cuts into parts, such as lives, keep the last part, with the whole's length."""
    return [
        episode._replace(length=int(episode.info[WHOLE_LENGTH])) if WHOLE_LENGTH in episode.info else episode
        for episode in ended
        if not episode.info.get(CONTINUES)
    ]
