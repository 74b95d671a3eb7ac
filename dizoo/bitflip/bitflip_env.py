"""The env type `bitflip`."""

from collections.abc import Mapping
from typing import Any, ClassVar

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.wrappers import TimeLimit

from ding_like.envs import DingEnvWrapper
from ding_like.utils.errors import ConfigError


class _Bits(gymnasium.Env):
    def __init__(self, count: int) -> None:
        self.observation_space = spaces.Box(0, 1, (2 * count,), np.float32)
        self.action_space = spaces.Discrete(count)
        self._bits = np.zeros((2, count), np.float32)

    def _matches(self) -> bool:
        return self._bits[0].tobytes() == self._bits[1].tobytes()

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self._bits.fill(0)
        while self._matches():
            self._bits[:] = self.np_random.integers(2, size=self._bits.shape)
        return self._bits.flatten(), {}

    def step(self, action: int) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        self._bits[0, action] = 1 - self._bits[0, action]
        matches = self._matches()
        return self._bits.flatten(), float(matches), matches, False, {}


class BitFlipEnv(DingEnvWrapper):
    """Turn `cfg.n_bits` random bits into a random goal, one flip at a time (Andrychowicz et al., 2017).

    An observation is the bits and then the goal. A match pays 1 and ends the episode; `n_bits` steps truncate it.
    In a config, set `env.n_bits`. The default is 15.
    """

    config: ClassVar = {"n_bits": 15}

    def __init__(self, cfg: Mapping[str, Any] | None = None) -> None:
        cfg = cfg or {}
        count = cfg.get("n_bits", self.config["n_bits"])
        if type(count) is not int or count < 1:
            raise ConfigError(f"env.n_bits should be a whole number, 1 or more, but is {count!r}.")
        if unknown := sorted((cfg.get("kwargs") or {}).keys() - {"n_bits"}):
            raise ConfigError(f"BitFlipEnv has no argument '{unknown[0]}'. Remove it: it takes only env.n_bits.")
        super().__init__(TimeLimit(_Bits(count), count), cfg)
