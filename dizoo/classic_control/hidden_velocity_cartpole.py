"""The env type `hidden_velocity_cartpole`."""

from collections.abc import Mapping
from typing import Any

import gymnasium
import numpy as np

from ding_like.envs import DingEnvWrapper
from ding_like.envs.gymnasium_ids import make_for_class

_SHOWN = [0, 2]


class _HideVelocities(gymnasium.ObservationWrapper):
    def __init__(self, env: Any) -> None:
        super().__init__(env)
        space = env.observation_space
        self.observation_space = gymnasium.spaces.Box(space.low[_SHOWN], space.high[_SHOWN])

    def observation(self, observation: np.ndarray) -> np.ndarray:
        return observation[_SHOWN]


class HiddenVelocityCartPoleEnv(DingEnvWrapper):
    """CartPole-v1 that shows only the cart's position and the pole's angle, so that balancing takes memory."""

    def __init__(self, cfg: Mapping[str, Any] | None = None) -> None:
        super().__init__(_HideVelocities(make_for_class(cfg or {}, "CartPole-v1")), cfg)
