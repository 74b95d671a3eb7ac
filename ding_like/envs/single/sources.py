"""Finds what the `env` section of a config names, and builds single envs from it."""

import copy
import inspect
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import gymnasium
from gymnasium.envs.registration import EnvSpec

from ding_like.config.classes import class_defaults
from ding_like.config.own_keys import SHARED_NAMES, own_keys
from ding_like.config.schema import EnvConfig, WrapperConfig
from ding_like.config.tree import ConfigTree
from ding_like.envs.base_env import BaseEnv
from ding_like.envs.gymnasium_ids import check_kwargs, find_spec, is_import_path, make_from_spec
from ding_like.envs.single.adapter import BaseEnvAdapter, as_gymnasium_env, unit_box
from ding_like.envs.single.description import ENV_ARGUMENTS
from ding_like.envs.single.ding_env_wrapper import DingEnvWrapper
from ding_like.envs.single.masks import MASK_KEYS, PROBED, MaskInObservation, source_in_probe
from ding_like.envs.single.wrappers import with_time_limit, wrap_env
from ding_like.utils.errors import ConfigError
from ding_like.utils.objects import own_name
from ding_like.utils.registry import ENV_REGISTRY, import_module, import_object

Section = Mapping[str, Any]
Source = Callable[..., Any] | EnvSpec
"""What builds an env: a class, a factory or a Gymnasium spec."""


def make_env(env_cfg: Section, source: Source | None = None) -> gymnasium.Env:
    """Return one env of the config. It has Gymnasium's API, whichever API the env's own class has."""
    source = source or find_source(env_cfg)
    return _Builder(source)(_settings_for(source, env_cfg))


def env_factories(env_cfg: Section, role: str, source: Source | None = None) -> list[Callable[[], gymnasium.Env]]:
    """Return a function for each env of the role "collector" or "evaluator"."""
    # Names are looked up here, so that a spawned worker needs nothing that only this process has registered.
    source = source or find_source(env_cfg)
    cfg = _settings_for(source, {"collector_env_num": 1, "evaluator_env_num": 1, **env_cfg})
    split = getattr(source, f"create_{role}_env_cfg", None)
    build = _Builder(source)
    return [partial(build, own) for own in (split(cfg) if split else [cfg] * cfg[f"{role}_env_num"])]


def find_source(env_cfg: Section) -> Source:
    import_names(env_cfg)
    if kind := env_cfg.get("type"):
        name, source = kind, ENV_REGISTRY.resolve(kind)
        _refuse_second_env(source, env_cfg)
    else:
        if not (name := env_cfg.get("env_id")):
            raise ConfigError("The config names no env. Set env.env_id to a Gymnasium id or to module:Name.")
        if not is_import_path(name):
            return find_spec(name)
        source = import_object(name)
    if not callable(source):
        raise ConfigError(f"'{name}' is a {type(source).__name__}. Name an env's class, or a function that builds one.")
    return source


def _refuse_second_env(source: Source, env_cfg: Section) -> None:
    """Refuse a user's env in `env_id` that the class behind `type` would ignore."""
    if ":" not in (env_id := env_cfg.get("env_id") or ""):
        return
    reads_id = _takes_cfg(source, env_cfg)
    if reads_id and not (is_import_path(env_id) and isinstance(source, type) and issubclass(source, DingEnvWrapper)):
        return
    if not is_import_path(env_id) or import_object(env_id) is not source:
        raise ConfigError(
            f"The config names two envs: env.type={env_cfg['type']} and env.env_id={env_id}. Set env.type=null to "
            "use the second, or env.env_id=null to use the first."
        )


def import_names(env_cfg: Section) -> None:
    for name in env_cfg.get("import_names") or ():
        # DI-engine's configs name its own modules, for types that are built in here.
        if not (name.startswith(("ding.", "dizoo.")) and env_cfg.get("type") in ENV_REGISTRY):
            import_module(name)


def _takes_cfg(source: Source, env_cfg: Section) -> bool:
    if not isinstance(source, type):
        return False
    if issubclass(source, BaseEnv):
        return True
    parameters = list(inspect.signature(source.__init__).parameters)
    return parameters[1:2] == ["cfg"] and "cfg" not in (env_cfg.get("kwargs") or {})


def _settings_for(source: Source, env_cfg: Section) -> Any:
    cfg = copy.deepcopy(dict(env_cfg))
    if _takes_cfg(source, cfg):
        # Our empty defaults would hide the class's, as in `cfg.get("schedule", "flat")`.
        ours = [name for name in SHARED_NAMES if name not in own_keys(cfg) and isinstance(cfg.get(name), Mapping)]
        cfg = {name: value for name, value in cfg.items() if name not in ours or value}
        return ConfigTree({**cfg, **(cfg.get("kwargs") or {})})
    known = {*EnvConfig.model_fields, *WrapperConfig.model_fields, *class_defaults(source), "replay_path"}
    if cfg.get("type") and (unread := [f"env.{key}" for key in cfg if key not in known]):
        raise ConfigError(
            f"The env type '{cfg['type']}' does not read {', '.join(unread)}. Its arguments go under env.kwargs."
        )
    return cfg


class _Builder:
    """Builds a manager's envs. Before the first in each process, it looks for an action mask in a probe env's info."""

    def __init__(self, source: Source) -> None:
        self._source = source
        self._note: dict[str, Any] = {}

    def __call__(self, cfg: Section) -> gymnasium.Env:
        build = partial(_build, self._source, cfg)
        if "mask_in_info" in cfg or not cfg.get("use_mask", True):
            return build()
        self._note = self._note or {PROBED: source_in_probe(build)}
        env, found = build(), self._note[PROBED]
        vars(env).setdefault(MASK_KEYS, {}).update(self._note)
        return MaskInObservation(env) if found and found.place == "info" else env


def _build(source: Source, cfg: Section) -> gymnasium.Env:
    cfg = copy.deepcopy(cfg)  # An env may change its arguments.
    import_names(cfg)
    kwargs = dict(cfg.get("kwargs") or {})
    if isinstance(source, EnvSpec):
        return wrap_env(make_from_spec(source, kwargs), cfg)
    if not _takes_cfg(source, cfg):
        check_kwargs(name_of(source), source, kwargs, also=("max_episode_steps",))
        own_limit = "max_episode_steps" not in kwargs or "max_episode_steps" in inspect.signature(source).parameters
        limit = None if own_limit else kwargs.pop("max_episode_steps")
        env = as_gymnasium_env(source(**kwargs))
        vars(env)[ENV_ARGUMENTS] = kwargs
        return wrap_env(gymnasium.wrappers.TimeLimit(env, limit) if limit and limit > 0 else env, cfg)
    try:
        inspect.signature(source).bind(cfg)
    except TypeError as error:
        raise ConfigError(
            f"{source.__name__} is built as {source.__name__}(cfg), and so is {error}. Read that from cfg, which "
            "holds env.kwargs, or give it a default."
        ) from None
    given = source(cfg=cfg) if source.__init__ is DingEnvWrapper.__init__ else source(cfg)
    env = as_gymnasium_env(given)
    if isinstance(given, DingEnvWrapper):  # It has applied the wrappers, and the limit if it was handed the config.
        return with_time_limit(env, cfg)
    vars(env)[ENV_ARGUMENTS] = {"cfg": cfg}
    if isinstance(env, BaseEnvAdapter) and cfg.get("act_scale"):  # So has a BaseEnv its own scaling.
        env.action_space = unit_box(env.action_space)
        cfg = {**cfg, "act_scale": False}
    return wrap_env(with_time_limit(env, cfg), cfg)


def name_of(source: object) -> str:
    return own_name(source) or str(source)
