"""Wrappers behind the config keys `env_wrapper`, `use_mask`, `mask_in_info`, `act_scale` and `rew_clip`."""

import inspect
import math
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, SupportsFloat

import gymnasium
import numpy as np
from gymnasium import spaces

from ding_like.envs.gymnasium_ids import given_limit
from ding_like.envs.single.adapter import ResetResult, StepResult, as_gymnasium_env, episode_limit, layers, unit_box
from ding_like.envs.single.description import WRAPPER_ARGUMENTS
from ding_like.envs.single.masks import MASK_KEYS, MaskInObservation, lacks_mask
from ding_like.envs.single.returns import RETURN, is_recorder, reported_return, running_return
from ding_like.spaces import action_spec, literally
from ding_like.utils.errors import ConfigError, did_you_mean
from ding_like.utils.registry import import_object

REWARD_FLOOR = -10.0
_PRESETS = ("default", "mujoco_default")  # Both only add the return to `info`.


class EvalEpisodeReturnWrapper(gymnasium.Wrapper):
    """Adds an episode's return to its last `info` as `eval_episode_return`, unless the env gives one."""

    def __init__(self, env: object) -> None:
        super().__init__(as_gymnasium_env(env))
        self._return = 0.0

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> ResetResult:
        self._return = 0.0
        return self.env.reset(seed=seed, options=options)

    def step(self, action: object) -> StepResult:
        obs, reward, terminated, truncated, info = self.env.step(action)
        self._return += reward if type(reward) is float else np.asarray(reward, np.float64).item()
        if terminated or truncated:
            info = {RETURN: self._whole_return(info), **info}
        return obs, reward, terminated, truncated, info

    def _whole_return(self, info: dict[str, Any]) -> float:
        recorder = next(filter(is_recorder, reversed(layers(self.env))), None)
        if recorder is not None and (total := running_return(recorder)) is not None:
            info = {"episode": {"r": total}, **info}
        # A sum that is not finite is for the manager to report, at the step that spoiled it.
        return reported_return(info, self._return) if math.isfinite(self._return) else self._return


class ScaleAction(gymnasium.ActionWrapper):
    """Takes actions in [-1, 1], and maps them onto the env's bounds."""

    def __init__(self, env: gymnasium.Env) -> None:
        super().__init__(env)
        layout = action_spec(literally(env.action_space))
        if not layout.bounded:
            raise ConfigError(f"act_scale needs finite bounds, but actions are {layout.space}. Give the env bounds.")
        self.action_space = unit_box(env.action_space)
        self._to_env = layout.to_env

    def action(self, action: np.ndarray) -> object:
        return self._to_env(np.reshape(action, (1, -1)))[0]


class FloorReward(gymnasium.RewardWrapper):
    """Raises rewards to at least `REWARD_FLOOR`."""

    def reward(self, reward: SupportsFloat) -> SupportsFloat:
        return np.maximum(np.asarray(reward), REWARD_FLOOR)  # Unlike `max`, this lets a NaN through to be reported.


def with_time_limit(env: object, cfg: Mapping[str, Any]) -> gymnasium.Env:
    """Cut the episodes of a ready-made env at `kwargs.max_episode_steps`, unless it declares that it ends by then."""
    env, limit = as_gymnasium_env(env), given_limit(cfg.get("kwargs") or {})
    if limit is None or (episode_limit(env) or np.inf) <= limit:
        return env
    return gymnasium.wrappers.TimeLimit(env, limit)


def wrap_env(env: object, cfg: Mapping[str, Any]) -> gymnasium.Env:
    """Return `env` with Gymnasium's API, inside the wrappers that `cfg` asks for."""
    env = as_gymnasium_env(env)
    entries = cfg.get("env_wrapper") or []
    if isinstance(entries, str):
        if entries not in _PRESETS:
            raise ConfigError(f"Unknown env_wrapper preset '{entries}'. Use 'default', or a list of wrappers.")
        entries = []
    if not isinstance(entries, list | tuple):
        raise ConfigError(f"env_wrapper must be 'default' or a list of wrappers, not {entries!r}.")
    for entry in entries:
        env = as_gymnasium_env(_find_wrapper(entry)(env))
        if isinstance(entry, Mapping):
            vars(env).setdefault(WRAPPER_ARGUMENTS, {}).update(entry.get("kwargs") or {})
    if given := {key: cfg[key] for key in ("use_mask", "mask_in_info") if key in cfg}:
        vars(env)[MASK_KEYS] = given
    if cfg.get("mask_in_info") and cfg.get("use_mask", True) and lacks_mask(env):
        env = MaskInObservation(env)
    if cfg.get("act_scale") and isinstance(env.action_space, spaces.Box):
        env = ScaleAction(env)
    if cfg.get("rew_clip"):
        env = FloorReward(EvalEpisodeReturnWrapper(env))  # Returns are reported before clipping.
    return env


def _find_wrapper(entry: object) -> Callable[[Any], Any]:
    if callable(entry):
        return entry
    if isinstance(entry, str):
        entry = {"type": entry}
    if not isinstance(entry, Mapping) or not isinstance(entry.get("type"), str) or entry.keys() - {"type", "kwargs"}:
        raise ConfigError(f"An env_wrapper entry must be a callable, or have `type` and `kwargs`; got {entry!r}.")
    name, kwargs = entry["type"], entry.get("kwargs") or {}
    if ":" in name:
        return _with_kwargs(name, import_object(name), kwargs)
    known = ["eval_episode_return", *(member for member in gymnasium.wrappers.__all__ if member[0].isupper())]
    if name not in known:
        raise ConfigError(f"Unknown env_wrapper '{name}'. Name your own as module:name.{did_you_mean(name, known)}")
    wrapper = EvalEpisodeReturnWrapper if name == known[0] else getattr(gymnasium.wrappers, name)
    return _with_kwargs(name, wrapper, kwargs)


def _with_kwargs(name: str, wrapper: Callable[..., Any], kwargs: Mapping[str, Any]) -> Callable[[Any], Any]:
    # Gymnasium's wrappers are generic, and some Pythons give such a class the signature (*args, **kwargs).
    call = partial(inspect.getattr_static(wrapper, "__init__"), None) if isinstance(wrapper, type) else wrapper
    try:
        inspect.signature(call).bind(None, **kwargs)
    except TypeError as error:
        raise ConfigError(f"env.env_wrapper '{name}': {error}. Fix the `kwargs` of that entry.") from None
    except ValueError:  # Extension modules may hide their signatures.
        pass
    return partial(wrapper, **kwargs)
