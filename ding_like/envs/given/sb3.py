"""Vector envs of Stable-Baselines3. That library is never imported: its classes are known by their names."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv

from ding_like.envs.single.adapter import is_sb3_vector
from ding_like.envs.vector.driver import SEEDS_EACH
from ding_like.spaces import as_gymnasium_space
from ding_like.utils.errors import ConfigError
from ding_like.utils.objects import instance_dict
from ding_like.utils.tree import tree_map

Infos = list[dict[str, Any]]


def from_sb3(env: Any) -> "list[object] | SB3VectorEnv":
    """Return the plain envs inside, if stepping those is the same as stepping `env`, and else a Gymnasium view."""
    for layer in _layers(env):
        if "obs_rms" in vars(layer) or "ret_rms" in vars(layer):
            raise ConfigError(
                f"{type(layer).__name__} keeps its statistics outside the policy, so a saved policy would act wrongly "
                "without them. Give the env inside it (`env.venv`), and set policy.obs_norm and policy.reward_norm."
            )
    while _only_watches(env):
        env = env.venv
    return list(env.envs) if _is(env, "DummyVecEnv") else SB3VectorEnv(env)


def _layers(env: Any) -> list[Any]:
    return [env, *_layers(env.venv)] if is_sb3_vector(instance_dict(env).get("venv")) else [env]


def _is(env: object, name: str) -> bool:
    """A subclass may step in its own way, and does not count."""
    return type(env).__name__ == name and type(env).__module__.startswith("stable_baselines3.")


def _only_watches(env: Any) -> bool:
    """Managers count episodes and refuse NaN themselves."""
    return _is(env, "VecCheckNan") or (_is(env, "VecMonitor") and env.results_writer is None)


class SB3VectorEnv(VectorEnv):
    """An SB3 `VecEnv` with Gymnasium's API. Only a bare `SubprocVecEnv` can reset some envs and not the others."""

    def __init__(self, venv: Any) -> None:
        self.venv, self.num_envs = venv, venv.num_envs
        self.single_observation_space = as_gymnasium_space(venv.observation_space)
        self.single_action_space = as_gymnasium_space(venv.action_space)
        self._resets_some = _is(venv, "SubprocVecEnv")
        self.metadata = {"autoreset_mode": AutoresetMode.SAME_STEP, SEEDS_EACH: self._resets_some}
        if self.has("_max_episode_steps"):
            self.max_episode_steps = max(venv.get_attr("_max_episode_steps"))
        if self.has("action_masks"):
            self.action_masks = self._masks
        self.call = venv.env_method
        self.get_attr = venv.get_attr
        self._obs: Any = None

    def has(self, name: str) -> bool:
        """Only asks classes that can tell: a worker of SB3 dies of a `get_attr` that fails."""
        base = _layers(self.venv)[-1]
        return (_is(base, "SubprocVecEnv") or _is(base, "DummyVecEnv")) and base.has_attr(name)

    def _masks(self) -> np.ndarray:
        return np.stack(self.venv.env_method("action_masks"))

    def set_attr(self, name: str, values: Sequence[object]) -> None:
        for index, value in enumerate(values):
            self.venv.env_method("set_wrapper_attr", name, value, indices=index)

    def reset(self, *, seed: Any = None, options: dict[str, Any] | None = None) -> tuple[Any, Any]:
        mask = (options or {}).get("reset_mask")
        if mask is None and not isinstance(seed, list):
            if seed is not None:
                self.venv.seed(seed)
            self._obs = self.venv.reset()
            return self._obs, [dict(info) for info in self.venv.unwrapped.reset_infos]
        if not self._resets_some:
            raise NotImplementedError(f"{type(self.venv).__name__} resets only all of its envs")
        obs = tree_map(np.copy, _as_tree(self.venv.reset() if self._obs is None else self._obs))
        infos: Infos = [{} for _ in range(self.num_envs)]
        for index in range(self.num_envs) if mask is None else np.flatnonzero(mask).tolist():
            ((first, infos[index]),) = self.venv.env_method("reset", seed=seed and seed[index], indices=index)
            tree_map(partial(_put_row, index), obs, _as_tree(first))
        self._obs = obs
        return obs, infos

    def step(self, actions: np.ndarray) -> tuple[Any, np.ndarray, np.ndarray, np.ndarray, Any]:
        self._obs, rewards, done, given = self.venv.step(actions)
        infos, truncated = list(given), np.zeros(self.num_envs, bool)
        for index in np.flatnonzero(done).tolist():
            last = dict(infos[index])
            final, truncated[index] = last.pop("terminal_observation", None), last.get("TimeLimit.truncated", False)
            infos[index] = {**self.venv.unwrapped.reset_infos[index], "final_obs": final, "final_info": last}
        return self._obs, rewards, np.asarray(done, bool) & ~truncated, truncated, infos


class RemoteRule(gymnasium.Env):
    """The `compute_reward` of an env in one of SB3's workers, for HER."""

    def __init__(self, venv: Any) -> None:
        self._venv = venv

    def compute_reward(self, *arguments: object) -> object:
        return self._venv.env_method("compute_reward", *arguments, indices=0)[0]


def _as_tree(obs: Any) -> Any:
    return {str(place): part for place, part in enumerate(obs)} if isinstance(obs, tuple) else obs


def _put_row(index: int, column: np.ndarray, value: object) -> None:
    column[index] = value
