"""Acting on one observation or on a batch of them."""

import contextlib
from collections.abc import Mapping
from typing import Any, cast

import numpy as np
from gymnasium import Space, spaces
from numpy.typing import ArrayLike

from ding_like.lazy import if_imported
from ding_like.policy import Policy
from ding_like.policy.memory import Memory
from ding_like.recipes.trained.acting import exploring
from ding_like.recipes.trained.detached import DetachedWrappers
from ding_like.recipes.trained.loading import TrainedPolicy
from ding_like.spaces.observations import ObservationError
from ding_like.utils.errors import PipelineError


class Predictor(TrainedPolicy):
    """Its draws come from `rng`, so they change nothing in training."""

    def __init__(self, policy: Policy, wrappers: DetachedWrappers | None, rng: np.random.Generator) -> None:
        super().__init__(policy, wrappers)
        self._rng = rng

    def predict(self, obs: Any, deterministic: bool, mask: Any, episode_start: ArrayLike | None) -> Any:
        space = self.wrappers.raw_observations if self.wrappers else self._given_space(mask)
        if _is_obs_and_info(obs, space):
            raise ObservationError("predict got an (obs, info) pair. Unpack it first: obs, info = env.reset().")
        rows = rows_of(obs, space)
        count = 1 if rows is None else len(rows)
        if count > 1 and self.wrappers and self.wrappers.remembering:
            raise PipelineError(
                f"{self.wrappers.remembering[0]} tracks a single episode, so predict cannot take a batch. Pass one "
                "observation at a time."
            )
        starts = np.broadcast_to(np.asarray(False if episode_start is None else episode_start, bool), count)
        if starts.all():
            self.reset()
        self._follow(starts)
        with contextlib.nullcontext(self.policy.exploit) if deterministic else exploring(self.policy, self._rng) as act:
            if rows is None:
                return self._actions_for([obs], [mask], act)[0]
            return np.array(self._actions_for(rows, [None] * count if mask is None else list(mask), act))

    def _given_space(self, mask: object) -> Space:
        space = self.policy.observations.space
        return space["observation"] if mask is not None and self.policy.masked else space  # type: ignore[index]

    def reset(self) -> None:
        super().reset()
        self._memory = Memory(self.policy.state_size)

    def _follow(self, starts: np.ndarray) -> None:
        """Each row of a batch is an env with a memory of its own."""
        if self.policy.state_size and not self._awaiting_reset and len(self._memory.state) not in (0, len(starts)):
            raise PipelineError(
                f"The agent remembers {len(self._memory.state)} episodes, but got {len(starts)} observations. Call its "
                "reset() before you change the number of envs."
            )
        if len(self._memory.state) != len(starts):
            self._memory = Memory(self.policy.state_size, range(len(starts)))
        self._memory.state[starts] = 0


def _is_obs_and_info(obs: object, space: Space) -> bool:
    return isinstance(obs, tuple) and len(obs) == 2 and isinstance(obs[1], dict) and not isinstance(space, spaces.Tuple)


def rows_of(obs: Any, space: Space) -> list[Any] | None:
    """Return the observations of a batch, or None for a single one. A batch has one axis more than the space."""
    if isinstance(obs, if_imported("pandas", "DataFrame")) and len(space.shape or ()) == 1:
        return [row for _, row in cast(Any, obs).iterrows()]
    if isinstance(obs, list) and obs and isinstance(obs[0], Mapping) and not isinstance(space, spaces.Tuple):
        return obs
    if isinstance(space, spaces.Dict):
        if not isinstance(obs, Mapping) or not (keys := [key for key in space.spaces if key in obs]):
            return None
        columns = [rows_of(obs[key], space[key]) for key in keys]
        return None if None in columns else [dict(zip(keys, row, strict=True)) for row in zip(*columns, strict=True)]
    if isinstance(space, spaces.Tuple):
        if isinstance(obs, list) and obs and isinstance(obs[0], tuple):
            return obs
        columns = [rows_of(*pair) for pair in zip(obs, space, strict=False)] if np.iterable(obs) else [None]
        return None if None in columns else list(zip(*columns, strict=True))
    return list(obs) if np.ndim(obs) == len(space.shape or ()) + 1 else None
