"""What a step of N envs returns."""

from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch

from ding_like.envs.single.returns import CONTINUES, WHOLE_LENGTH
from ding_like.utils.tree import ArrayTree, Columns

Array = np.ndarray | torch.Tensor


class _EpisodeFields(NamedTuple):
    env: int
    return_: float
    length: int
    info: dict[str, Any]


class Episode(_EpisodeFields):
    """An episode that has ended. It unpacks into `env` (the index), `return_`, `length` and the last `info`."""

    measures: Mapping[str, float] = MappingProxyType({})
    """Its value of each of `env.info_keys`, and `is_success` if its last `info` has that."""

    def with_measures(self, measures: Mapping[str, float]) -> "Episode":
        episode = Episode(*self)
        episode.measures = dict(measures)
        return episode


class _StepFields(NamedTuple):
    next_obs: ArrayTree
    reward: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray
    episodes: list[Episode]


class EnvStep(_StepFields):
    """One step of N envs. It unpacks into `next_obs`, `reward`, `terminated`, `truncated` and `episodes`.

    Where an episode ended, `next_obs` holds its final observation, and the manager's `observations` has the first of
    the next episode. `episodes` lists the episodes that ended.
    """

    extras: Mapping[str, np.ndarray] = MappingProxyType({})
    """A column [N, ...] for each of the manager's `extras`."""
    abandoned: Sequence[int] = ()
    """The envs whose episodes a fault has ended, under `max_faults`. They are `truncated`, but not in `episodes`."""
    lost: Sequence[int] = ()
    """The `abandoned` envs that did not complete this step. Their rows are not transitions: do not learn from them."""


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
        episode._replace(length=int(episode.info[WHOLE_LENGTH])).with_measures(episode.measures)
        if WHOLE_LENGTH in episode.info
        else episode
        for episode in ended
        if not episode.info.get(CONTINUES)
    ]
