"""DI-engine's env interface."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, NamedTuple

import gymnasium
import numpy as np
from gymnasium import spaces

from ding_like.config.tree import ConfigTree
from ding_like.utils.errors import ConfigError

NO_VIDEO = (
    "records no video. Remove the call of enable_save_replay, and wrap the env in Gymnasium's RecordVideo, which "
    "needs render_mode='rgb_array'."
)


class BaseEnvTimestep(NamedTuple):
    """One step. When `done`, `info` holds `eval_episode_return`, and `TimeLimit.truncated` if time ran out."""

    obs: Any
    reward: Any
    done: bool
    info: dict[str, Any]


class _SpaceAttribute:
    """A space that a subclass may assign, assign with a leading underscore, or override as a property."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, env: object, owner: type) -> Any:
        return self if env is None else getattr(env, f"_{self._name}")


class BaseEnv(ABC):
    """An env built from its config. A subclass gives the observation and action spaces, `reset` and `step`."""

    observation_space: Any = _SpaceAttribute()
    action_space: Any = _SpaceAttribute()
    reward_space: Any = _SpaceAttribute()
    _reward_space: Any = spaces.Box(-np.inf, np.inf, (1,), np.float32)
    _gymnasium_env: gymnasium.Env | None = None
    """An env inside, with the same steps, that a manager may drive directly."""
    # No defaults: DI-engine's envs ask `hasattr(self, "_seed")` to learn whether they were seeded.
    _seed: int | None
    _dynamic_seed: bool

    def __init__(self, cfg: Mapping[str, Any] | None = None) -> None:
        self._cfg = ConfigTree(cfg or {})

    @abstractmethod
    def reset(self) -> Any:
        """Start an episode and return its first observation."""

    @abstractmethod
    def step(self, action: Any) -> BaseEnvTimestep:
        """Take one action. A manager gives it as a NumPy array, int64 of shape (1,) for a Discrete space."""

    def seed(self, seed: int, dynamic_seed: bool = True) -> None:
        """Keep the seed for `reset`. Unless `dynamic_seed`, every reset should start the same episode."""
        self._seed, self._dynamic_seed = seed, dynamic_seed

    def close(self) -> None:  # noqa: B027
        """Release what the env holds."""

    def enable_save_replay(self, replay_path: str | None = None) -> None:
        """Record episodes in this folder from now on. Only a subclass knows how."""
        raise ConfigError(f"{type(self).__name__} {NO_VIDEO}")

    def random_action(self) -> np.ndarray:
        return np.atleast_1d(self.action_space.sample())

    @staticmethod
    def create_collector_env_cfg(cfg: Mapping[str, Any]) -> list[Any]:
        """Return one config for each collector env."""
        return [copy.deepcopy(cfg) for _ in range(cfg.get("collector_env_num", 1))]

    @staticmethod
    def create_evaluator_env_cfg(cfg: Mapping[str, Any]) -> list[Any]:
        """Return one config for each evaluator env."""
        return [copy.deepcopy(cfg) for _ in range(cfg.get("evaluator_env_num", 1))]
