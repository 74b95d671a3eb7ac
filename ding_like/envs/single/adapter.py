"""Gives every kind of env Gymnasium's API, going by what the env does rather than by its class."""

import inspect
import operator
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.utils import seeding
from gymnasium.vector import SyncVectorEnv, VectorWrapper

from ding_like.envs.base_env import BaseEnv
from ding_like.envs.batched_env import BatchedEnv
from ding_like.envs.faults import MultiPlayerError
from ding_like.envs.gymnasium_ids import parameters_of
from ding_like.spaces import UnitBox, as_gymnasium_space
from ding_like.utils.errors import ConfigError
from ding_like.utils.objects import has_methods, instance_dict

StepResult = tuple[Any, Any, Any, Any, Any]
"""Observation, reward, terminated, truncated and info, in whatever types an env has chosen."""
ResetResult = tuple[Any, dict[str, Any]]


class SpecFields(NamedTuple):
    """What Gym's and Gymnasium's `env.spec` may tell."""

    id: str | None
    kwargs: dict[str, object] | None
    max_episode_steps: int | None

    @classmethod
    def of(cls, env: object) -> "SpecFields":
        spec = getattr(env, "spec", None)
        return cls._make(getattr(spec, name, None) for name in cls._fields)


def as_gymnasium_env(env: object) -> gymnasium.Env:
    """Return a Gymnasium env, an old four-value Gym env or a `BaseEnv` as an env with Gymnasium's API."""
    if isinstance(env, BaseEnv):
        return BaseEnvAdapter(env) if env._gymnasium_env is None else env._gymnasium_env
    if isinstance(env, gymnasium.vector.VectorEnv):
        raise ConfigError(
            f"{type(env).__name__} is a vector env, where one env is needed. Use VectorEnvManager, or let the factory "
            "that env.env_id names take num_envs, and leave that out of env.kwargs."
        )
    if is_sb3_vector(env):
        raise ConfigError(
            f"{type(env).__name__} is a VecEnv of Stable-Baselines3. Give the function that builds one of its envs, "
            "and set env.collector_env_num. In place of VecNormalize, set policy.obs_norm and policy.reward_norm."
        )
    if isinstance(env, BatchedEnv):
        raise ConfigError(
            f"{type(env).__name__} is a batched env, where one env is needed. Use BatchedEnvManager, or name its "
            "class in env.env_id and call create_env_manager."
        )
    if is_game(env):
        raise MultiPlayerError.about(type(env).__name__)
    if isinstance(env, type) or not has_methods(env, "reset", "step"):
        raise ConfigError(f"{env!r:.100} is not an env. Give an object with reset(), step() and the two spaces.")
    if not (isinstance(env, gymnasium.Env) and is_stock(type(env))):
        return GymAdapter(env)
    if isinstance(env, gymnasium.Wrapper) and not isinstance(env, GymAdapter):
        env.env = as_gymnasium_env(env.env)  # `gymnasium.make` puts its wrappers around old envs too.
    return env


def is_sb3_vector(value: object) -> bool:
    return any(kind.__name__ == "VecEnv" and not is_stock(kind) for kind in type(value).__mro__)


def is_game(value: object) -> bool:
    return hasattr(value, "possible_agents") and has_methods(value, "reset", "step")


def is_stock(code: type | Callable[..., object]) -> bool:
    """Whether a class or a function is Gymnasium's or ours, so that we know what it does."""
    return str(code.__module__).startswith(("gymnasium.", "ding_like."))


def layers(env: object) -> list[Any]:
    """Return the wrappers from the outside in, and then the env itself."""
    return [env, *layers(env.env)] if isinstance(env, gymnasium.Wrapper | VectorWrapper) else [env]


def has_instance_vars(value: object) -> bool:
    """False for an object that has only slots, as an extension's may."""
    return hasattr(value, "__dict__")


def spaces_of(env: object) -> tuple[object, object]:
    """Return what an env gives as the spaces of one observation and of one action, or None for one that it lacks."""
    prefix = "single_" if isinstance(env, gymnasium.vector.VectorEnv) else ""
    observed, acted = (getattr(env, f"{prefix}{name}_space", None) for name in ("observation", "action"))
    return observed, acted


def wrapped_by(layer: object) -> object:
    """Return what is inside a wrapper of Gymnasium's, or of a library with the same habits; else None."""
    if not any("wrapper" in kind.__name__.lower() for kind in type(layer).__mro__):
        return None
    held = instance_dict(layer)
    return held.get("env", held.get("aec_env"))


def every_layer(env: object) -> list[Any]:
    """Like `layers`, but going on into the env of a `BaseEnv`, and into the first one of a vector env."""
    if (inner := wrapped_by(env)) is not None:
        return [env, *every_layer(inner)]
    if isinstance(env, SyncVectorEnv):
        inner = env.envs[0]
    else:  # By DI-engine's habit, a BaseEnv keeps the env that it wraps there.
        inner = getattr(env, "_env", None) if isinstance(env, BaseEnv) else None
    return [env] if inner is None else [env, *every_layer(inner)]


def simulator_of(env: object) -> object:
    """Return the object that holds the episode: the innermost layer, or the env that this keeps as `env`."""
    inner = every_layer(env)[-1]
    held = (instance_dict(inner).get(name) for name in ("env", "_env"))
    return next((simulator_of(each) for each in held if isinstance(each, gymnasium.Env) and each is not env), inner)


def episode_limit(env: object) -> int | None:
    """Return the number of steps after which the env declares that it cuts an episode."""
    stack = every_layer(env)
    limits = [getattr(layer, "_max_episode_steps", None) for layer in stack]
    limits.append(SpecFields.of(stack[-1]).max_episode_steps)
    return min((int(limit) for limit in limits if isinstance(limit, int | np.integer) and limit > 0), default=None)


def unit_box(space: gymnasium.Space) -> gymnasium.Space:
    """Return the space of actions that `act_scale` takes for `space`."""
    return UnitBox(space) if isinstance(space, spaces.Box) and not isinstance(space, UnitBox) else space


def _accepts(function: Callable[..., object], name: str) -> bool:
    if (parameters := parameters_of(function)) is None:
        return True
    return name in parameters or any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values())


class GymAdapter(gymnasium.Wrapper):
    """Accepts both generations of `reset` and of `step`, in any mixture."""

    env: Any

    def __init__(self, env: Any) -> None:
        super().__init__(gymnasium.Env())  # The base class refuses envs of any other ancestry.
        self.env = env
        for name, space in zip(("observation_space", "action_space"), spaces_of(env), strict=True):
            if space is None:
                owner = type(env).__name__
                raise ConfigError(f"{owner} has no {name}. Set it in the constructor, from gymnasium.spaces.")
            setattr(self, name, as_gymnasium_space(space))
        self.metadata = getattr(env, "metadata", {"render_modes": []})
        self._reset_takes_seed = _accepts(env.reset, "seed")
        self._reset_takes_options = _accepts(env.reset, "options")

    @property
    def unwrapped(self) -> Any:
        return getattr(self.env, "unwrapped", self.env)

    @property
    def spec(self) -> Any:  # type: ignore[override]
        return self.env.spec if isinstance(self.env, gymnasium.Env) else None

    @property
    def render_mode(self) -> str | None:  # type: ignore[override]
        return getattr(self.env, "render_mode", None)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> ResetResult:
        kwargs = {"options": options} if options and self._reset_takes_options else options or {}
        if self._reset_takes_seed:
            try:
                result = self.env.reset(seed=seed, **kwargs)
            except TypeError as error:  # An old wrapper takes any keyword, and hands it to an env that takes none.
                if "unexpected keyword argument 'seed'" not in str(error):
                    raise
                self._reset_takes_seed = self._reset_takes_options = False
                return self.reset(seed=seed, options=options)
            if self._has_info(result):
                return result
            if seed is None or "seed" in inspect.signature(self.env.reset).parameters:
                return result, {}
            # An old env that swallows keywords has ignored the seed.
            self._reset_takes_seed = self._reset_takes_options = False
        if seed is not None:
            self._seed_env(seed)
        result = self.env.reset(**kwargs)
        return result if self._has_info(result) else (result, {})

    def step(self, action: object) -> StepResult:
        result = self.env.step(action)
        if len(result) == 5:
            return result
        if len(result) != 4:
            raise TypeError(f"step() returned {len(result)} values; return obs, reward, terminated, truncated, info")
        obs, reward, done, info = result
        truncated = bool(done and info and info.get("TimeLimit.truncated"))
        return obs, reward, bool(done) and not truncated, truncated, {} if info is None else info

    def close(self) -> None:
        if has_methods(self.env, "close"):
            self.env.close()

    def _seed_env(self, seed: int) -> None:
        for env in (self.env, self.unwrapped):
            if has_methods(env, "seed"):
                env.seed(seed)
                return
        if isinstance(self.unwrapped, gymnasium.Env):
            self.unwrapped.np_random = seeding.np_random(seed)[0]

    def _has_info(self, result: object) -> bool:
        if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], dict)):
            return False
        space = self.observation_space
        if isinstance(space, spaces.Tuple) and len(space) == 2 and isinstance(space[1], spaces.Dict):
            return result[1].keys() != space[1].keys()  # The pair may be the observation itself.
        return True


class DiscreteAction(np.ndarray):
    """DI-engine's form of a choice, int64 of shape (1,). NumPy does not let a plain array like it act as a number."""

    def __int__(self) -> int:
        return int(self.item())

    def __float__(self) -> float:
        return float(self.item())

    def __index__(self) -> int:
        return operator.index(self.item())


class BaseEnvAdapter(GymAdapter):
    """Drives a `BaseEnv` as DI-engine does."""

    def __init__(self, env: BaseEnv) -> None:
        if any(space is None for space in spaces_of(env)):
            # Many of DI-engine's envs build their simulator, and learn their spaces, in the first reset.
            if getattr(env, "_seed", None) is None:
                # It seeds them before that. A manager has seeded the global generator for this env.
                env.seed(int(np.random.randint(2**30)))
            env.reset()
        super().__init__(env)
        self._reset_takes_seed = self._reset_takes_options = False
        self._discrete = isinstance(self.action_space, spaces.Discrete)
        self._seed_kwargs = {"dynamic_seed": False} if _accepts(env.seed, "dynamic_seed") else {}
        cfg = getattr(env, "_cfg", None) or getattr(env, "cfg", None)
        if getattr(env, "_act_scale", isinstance(cfg, Mapping) and cfg.get("act_scale")):
            self.action_space = unit_box(self.action_space)  # The env scales actions itself.

    def step(self, action: object) -> StepResult:
        if self._discrete:
            return super().step(np.array(action, np.int64, ndmin=1).view(DiscreteAction))
        return super().step(np.asarray(action))

    def _seed_env(self, seed: int) -> None:
        self.env.seed(seed, **self._seed_kwargs)
