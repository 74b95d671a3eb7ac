"""Builds envs from Gymnasium's registry, and explains what is wrong with an id or its arguments."""

import copy
import dataclasses
import inspect
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import gymnasium
from gymnasium.envs.registration import EnvSpec, load_env_creator, parse_env_id

from ding_like.envs.faults import MultiPlayerError, UnknownEnvError
from ding_like.envs.minatar import repeatable
from ding_like.utils.errors import ConfigError, did_you_mean
from ding_like.utils.extras import import_extra, missing_extra
from ding_like.utils.registry import import_module

_MAKE_KEYWORDS = ("max_episode_steps", "disable_env_checker")
_PETTINGZOO_FAMILIES = ("classic/", "atari/", "butterfly/", "sisl/")
_ALIASES = {"LunarLander-v2": "LunarLander-v3", "LunarLanderContinuous-v2": "LunarLanderContinuous-v3"}


def register_aliases() -> None:
    """Let `gymnasium.make` take the retired ids that DI-engine's scripts give it. It warns that they are old."""
    for old, new in _ALIASES.items():
        if old not in gymnasium.registry and new in gymnasium.registry:
            gymnasium.registry[old] = dataclasses.replace(gymnasium.registry[new], id=old)


def find_spec(env_id: str) -> EnvSpec:
    """Return the registry's entry for an id, which may start with `module:` and may leave out the version."""
    spec = _registered_spec(env_id)
    return repeatable(spec) if spec.entry_point == "minatar.gym:BaseEnv" else spec


def _registered_spec(env_id: str) -> EnvSpec:
    module, _, name = env_id.rpartition(":")
    if module:
        import_module(module)
    if name not in gymnasium.registry and (name.startswith("ALE/") or "NoFrameskip" in name):
        import_extra("ale_py", "atari", name)
    if name.startswith("MinAtar/") and not any(known.startswith("MinAtar/") for known in gymnasium.registry):
        import_extra("minatar.gym", "minatar", name).register_envs()
    if name in gymnasium.registry and name not in _ALIASES:  # A config is to name the env that it gets.
        return gymnasium.registry[name]
    if newest := _newest(name):
        if parse_env_id(name)[2] is None:
            return newest
        raise ConfigError(f"The env '{name}' is retired or was never released. Use '{newest.id}'.")
    if name.startswith(_PETTINGZOO_FAMILIES):
        raise MultiPlayerError.about(f"'{name}'")
    raise UnknownEnvError(
        f"Unknown env '{env_id}'.{did_you_mean(name, gymnasium.registry)} If a package registers it, add that to "
        "env.import_names; name your own class as module:Name."
    )


def is_import_path(env_id: str) -> bool:
    """Whether `env_id` names a class or a function as `module:Name`, rather than an id that a module registers."""
    module, _, member = env_id.rpartition(":")
    if not module or not member.replace(".", "_").isidentifier():
        return False
    return hasattr(import_module(module), member) or all(spec.name != member for spec in gymnasium.registry.values())


def _creator(spec: EnvSpec) -> Any:
    return load_env_creator(spec.entry_point) if isinstance(spec.entry_point, str) else spec.entry_point


def make_from_spec(spec: EnvSpec, kwargs: Mapping[str, Any]) -> gymnasium.Env:
    with _explained(spec, kwargs):
        creator = _creator(spec)
        # Gymnasium keeps retired ids in its registry, with an entry point that only raises.
        if inspect.getmodule(creator) is not gymnasium.envs:
            check_kwargs(spec.id, creator, {**spec.kwargs, **kwargs}, also=_MAKE_KEYWORDS)
        # The managers check every step, where Gymnasium's checker only warns about the first.
        return gymnasium.make(spec, **{"disable_env_checker": True, **kwargs})


def make_vector_from_spec(spec: EnvSpec, kwargs: Mapping[str, Any], num_envs: int) -> gymnasium.vector.VectorEnv:
    with _explained(spec, kwargs):
        return gymnasium.make_vec(spec, num_envs, **copy.deepcopy(dict(kwargs)))


@contextmanager
def _explained(spec: EnvSpec, kwargs: Mapping[str, Any]) -> Iterator[None]:
    entry_point = spec.entry_point
    try:
        yield
    except (ImportError, gymnasium.error.DependencyNotInstalled) as error:
        for extra in ("box2d", "mujoco"):
            if f".{extra}." in str(entry_point) and "mujoco_py" not in str(error):  # Gymnasium 1.1's retired ids.
                raise missing_extra(extra, spec.id) from error
        newest = _newest(spec.id)
        if newest and newest.id != spec.id:
            raise ConfigError(f"The env '{spec.id}' is retired. Use '{newest.id}'.") from error
        raise ConfigError(f"{spec.id} needs a package that is missing: {error}") from error
    except (AssertionError, KeyError, TypeError, ValueError) as error:
        if isinstance(error, ConfigError) or not kwargs or not str(entry_point).startswith(("gymnasium.", "ale_py.")):
            raise
        reason = error.__cause__ or error
        raise ConfigError(f"{spec.id} refuses env.kwargs {dict(kwargs)}: {type(reason).__name__}: {reason}") from error


def make_for_class(cfg: Mapping[str, Any], default_id: str, own_keys: tuple[str, ...] = ()) -> gymnasium.Env:
    """Build the env inside a `DingEnvWrapper` subclass. `own_keys` in `cfg.kwargs` are the class's, not the env's."""
    env_id = cfg.get("env_id")
    if not env_id or is_import_path(env_id):  # An import path here is that of the class itself.
        env_id = default_id
    spec = find_spec(env_id)
    with _explained(spec, {}):
        keywords = ["max_episode_steps", *inspect.signature(_creator(spec)).parameters]
    skipped = (*own_keys, "env_id", "act_scale", "rew_clip", "use_mask", "mask_in_info", "env_wrapper")
    kwargs = {key: value for key, value in (cfg.get("kwargs") or {}).items() if key not in skipped}
    for key in keywords:
        if key in cfg and key not in (*skipped, *kwargs, "kwargs"):
            raise ConfigError(f"Unknown key 'env.{key}'. Did you mean 'env.kwargs.{key}'?")
    return make_from_spec(spec, kwargs)


def given_limit(kwargs: Mapping[str, Any]) -> int | None:
    """Return the time limit that `env.kwargs` sets, if any."""
    limit = kwargs.get("max_episode_steps")
    if limit is not None and (type(limit) is not int or not (limit > 0 or limit == -1)):
        raise ConfigError(f"env.kwargs.max_episode_steps is {limit!r}. Give a whole number above 0, or -1 for none.")
    return None if limit == -1 else limit


def parameters_of(function: object) -> Mapping[str, inspect.Parameter] | None:
    """Return None for what is not callable, or hides its signature, as an extension module may."""
    try:
        return inspect.signature(function).parameters if callable(function) else None
    except (TypeError, ValueError):
        return None


def check_kwargs(name: str, creator: Callable[..., Any], kwargs: Mapping[str, Any], also: tuple[str, ...]) -> None:
    """Refuse arguments that `creator` does not take, apart from those in `also`, and name any that it lacks."""
    given_limit(kwargs)
    if (signature := parameters_of(creator)) is None:
        return
    parameters = signature.values()
    if unnamed := [p.name for p in parameters if p.kind is p.POSITIONAL_ONLY and p.default is p.empty]:
        raise ConfigError(f"{name} takes '{unnamed[0]}' only by position. Let it take env.kwargs.{unnamed[0]} by name.")
    named = [p for p in parameters if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)]
    known = [*(p.name for p in named), *also]
    if all(p.kind is not p.VAR_KEYWORD for p in parameters):
        for key in kwargs:
            if key not in known:
                raise ConfigError(f"{name} does not take env.kwargs.{key}.{did_you_mean(key, set(known))}")
    for parameter in named:
        if parameter.default is parameter.empty and parameter.name not in kwargs:
            note = " Only a class is given the env section as cfg." if parameter.name == "cfg" else ""
            raise ConfigError(f"{name} needs the argument '{parameter.name}'. Set env.kwargs.{parameter.name}.{note}")


def _newest(env_id: str) -> EnvSpec | None:
    try:
        stem = parse_env_id(env_id)[:2]
    except gymnasium.error.Error:  # It is no id at all.
        return None
    versions = [spec for spec in gymnasium.registry.values() if (spec.namespace, spec.name) == stem]
    return max(versions, key=lambda spec: spec.version or 0, default=None)
