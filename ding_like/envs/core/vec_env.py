"""The root of every env manager."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import gymnasium
import numpy as np

from ding_like.config.schema import ManagerConfig
from ding_like.envs.core.step import EnvStep, Episode
from ding_like.envs.single.description import Described
from ding_like.spaces import ActionSpec, ObservationLayout
from ding_like.utils.tree import Tree


class VecEnv(Described):
    """N envs that step together and reset as soon as they end."""

    env_num: int
    closed: bool
    seeded: bool
    inexact: list[str]
    settings: ManagerConfig

    if TYPE_CHECKING:

        @property
        def observation_space(self) -> gymnasium.Space: ...
        @property
        def action_space(self) -> gymnasium.Space: ...
        @property
        def observation_layout(self) -> ObservationLayout: ...
        @property
        def action_layout(self) -> ActionSpec: ...
        @property
        def max_episode_steps(self) -> int | None: ...
        @property
        def observations(self) -> Tree: ...
        @property
        def episode_ids(self) -> np.ndarray: ...
        @property
        def episode_steps(self) -> np.ndarray: ...
        @property
        def env_ref(self) -> object: ...

        def seed(self, seed: int | Sequence[int] | Mapping[int, int], dynamic_seed: bool | None = None) -> None: ...
        def launch(self) -> None: ...
        def reset(self) -> None: ...
        def restart(self) -> None: ...
        def advance(self, actions: Tree, active: np.ndarray | None = None) -> EnvStep: ...
        def cut(self, index: int) -> Episode: ...
        def held_envs(self) -> list[object]: ...
        def adopt_bounds(self, space: gymnasium.Space) -> None: ...
        def close(self) -> None: ...

    @property
    def dynamic_seed(self) -> bool:
        """False if each env repeats one episode."""
        return self._dynamic_seed

    _dynamic_seed = True
