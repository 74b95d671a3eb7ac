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
    """DI-engine's env interface: an env that is built from a config.

    A subclass defines `observation_space`, `action_space`, `reset` and `step`. Set the spaces in the constructor or in
    the first `reset`. In the second case, the env is seeded and reset once when it is built.

    Register and name the class as in DI-engine. Its `default_config()`, if it has one, gives defaults for the config.
    As in DI-engine, the attributes `_seed` and `_dynamic_seed` exist only after `seed` has been called. A manager's
    `enable_save_replay` calls the env's own method of that name, and is an error if the env does not implement it.
    """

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
        """Take one action, which a manager passes as a NumPy array.

        A Discrete action is int64 of shape `(1,)`, as in DI-engine. It also works in `int(action)` and as a list index.
        """

    def seed(self, seed: int, dynamic_seed: bool = True) -> None:
        """Keep the seed for `reset`. Unless `dynamic_seed`, every reset should start the same episode."""
        self._seed, self._dynamic_seed = seed, dynamic_seed

    def close(self) -> None:  # noqa: B027
        """Release what the env holds."""

    def enable_save_replay(self, replay_path: str | None = None) -> None:
        """Record episodes in this folder from now on. This raises unless a subclass implements it."""
        raise ConfigError(f"{type(self).__name__} {NO_VIDEO}")

    def random_action(self) -> np.ndarray:
        """Return a random action, as an array of at least one dimension."""
        return np.atleast_1d(self.action_space.sample())

    @staticmethod
    def create_collector_env_cfg(cfg: Mapping[str, Any]) -> list[Any]:
        """Return one config for each collector env."""
        return [copy.deepcopy(cfg) for _ in range(cfg.get("collector_env_num", 1))]

    @staticmethod
    def create_evaluator_env_cfg(cfg: Mapping[str, Any]) -> list[Any]:
        """Return one config for each evaluator env."""
        return [copy.deepcopy(cfg) for _ in range(cfg.get("evaluator_env_num", 1))]
