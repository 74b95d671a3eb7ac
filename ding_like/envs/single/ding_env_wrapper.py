"""`DingEnvWrapper`: a Gym or Gymnasium env as a `BaseEnv`."""

import copy
from collections.abc import Mapping
from functools import partial
from typing import Any, Self

import gymnasium
import numpy as np
from gymnasium import spaces

from ding_like.envs.base_env import BaseEnv, BaseEnvTimestep
from ding_like.envs.gymnasium_ids import find_spec, make_from_spec
from ding_like.envs.single.adapter import as_gymnasium_env
from ding_like.envs.single.description import OWN
from ding_like.envs.single.masks import ATTRIBUTES, gives_mask_in_info
from ding_like.envs.single.wrappers import EvalEpisodeReturnWrapper, with_time_limit, wrap_env
from ding_like.utils.errors import ConfigError
from ding_like.utils.streams import derive_seed


class DingEnvWrapper(BaseEnv):
    """Turns a Gymnasium or old Gym env into a `BaseEnv`.

    Args:
        env: The env. If None, it is built from `cfg.env_id` and `cfg.kwargs`.
        cfg: May also hold `act_scale`, `rew_clip`, `use_mask`, `mask_in_info` and `env_wrapper`.
        seed_api: Accepted for DI-engine's sake, and ignored. The env's API is detected.
        caller: Ignored.
        is_gymnasium: Ignored.
    """

    def __init__(
        self,
        env: object = None,
        cfg: Mapping[str, Any] | None = None,
        seed_api: bool = True,
        caller: str = "collector",
        is_gymnasium: bool = False,
    ) -> None:
        super().__init__(cfg)
        if env is None:
            if not self._cfg.get("env_id"):
                raise ConfigError("DingEnvWrapper needs an env, or a cfg with env_id.")
            build = partial(make_from_spec, find_spec(self._cfg.env_id), self._cfg.get("kwargs") or {})
            if (
                self._cfg.get("use_mask", True)
                and "mask_in_info" not in self._cfg
                and gives_mask_in_info(lambda: wrap_env(build(), self._cfg))
            ):
                self._cfg.mask_in_info = True
            env = build()
        if type(self) is not DingEnvWrapper:  # The wrappers that a subclass brings are part of its env.
            env = as_gymnasium_env(env)
            vars(env)[OWN] = True
        self._episode, self._seed, self._dynamic_seed = 0, None, True
        self._env = EvalEpisodeReturnWrapper(wrap_env(with_time_limit(env, self._cfg), self._cfg))
        self._observation_space, self._action_space = self._env.observation_space, self._env.action_space

    @property
    def _gymnasium_env(self) -> gymnasium.Env | None:  # type: ignore[override]
        """The env that a manager may drive directly, which is quicker, unless a subclass has a say in its steps."""
        hooks = ("reset", "step", "seed", "close", "state_dict", *ATTRIBUTES)
        if any(getattr(type(self), name, None) is not getattr(DingEnvWrapper, name, None) for name in hooks):
            return None
        spaces_kept = (
            self.observation_space is self._env.observation_space and self.action_space is self._env.action_space
        )
        return self._env if spaces_kept and vars(self).keys().isdisjoint(ATTRIBUTES) else None

    def seed(self, seed: int, dynamic_seed: bool = True) -> None:
        super().seed(int(seed), dynamic_seed)
        self._episode = 0
        self.action_space.seed(int(seed))

    def reset(self, **options: object) -> Any:
        seed = self._seed
        if seed is not None and self._dynamic_seed:
            seed = derive_seed(seed, "env", "episode", self._episode) % 2**31
        self._episode += 1
        return _own_copy(self._env.reset(seed=seed, options=options or None)[0])

    def step(self, action: object) -> BaseEnvTimestep:
        if isinstance(self.action_space, spaces.Discrete):
            action = np.asarray(action).item()
        obs, reward, terminated, truncated, info = self._env.step(action)
        if done := bool(terminated or truncated):
            info = {**info, "TimeLimit.truncated": not terminated}
        return BaseEnvTimestep(_own_copy(obs), np.array(reward, np.float32).reshape(1), done, info)

    def close(self) -> None:
        self._env.close()

    def clone(self, caller: str = "collector") -> Self:
        """Return an independent env with the same settings. Reset it first: a copy may lose the current episode."""
        return copy.deepcopy(self)


def _own_copy(obs: object) -> Any:
    """Return arrays that the env cannot rewrite, with floats as float32."""
    if isinstance(obs, Mapping):
        return {key: _own_copy(part) for key, part in obs.items()}
    if isinstance(obs, tuple):
        return tuple(_own_copy(part) for part in obs)
    array = np.asarray(obs)
    return array.astype(np.float32 if array.dtype.kind == "f" else array.dtype)
