"""The env type `pendulum`."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium.wrappers import TransformAction

from ding_like.envs import DingEnvWrapper
from ding_like.envs.gymnasium_ids import make_for_class


class PendulumEnv(DingEnvWrapper):
    """Pendulum-v1. With `cfg.continuous=False` it takes one of 11 evenly spaced torques, from -2 to 2."""

    def __init__(self, cfg: Mapping[str, Any] | None = None) -> None:
        cfg = cfg or {}
        env: Any = make_for_class(cfg, "Pendulum-v1", own_keys=("continuous",))
        if not cfg.get("continuous", True):
            torques = np.linspace(env.action_space.low, env.action_space.high, 11, dtype=np.float32)
            env = TransformAction(env, lambda index: torques[index].copy(), spaces.Discrete(len(torques)))
        super().__init__(env, cfg)
