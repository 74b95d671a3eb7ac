"""Reads the `env` section of a config for managers in which one object holds all the envs."""

from collections.abc import Mapping
from typing import Any

from ding_like.config.schema import EnvConfig
from ding_like.config.tree import copy_tree
from ding_like.envs.core.settings import read_settings
from ding_like.utils.errors import ConfigError

_DEFAULTS = (("env_wrapper", "default"), ("use_mask", True))


def manager_keys(env_cfg: Mapping[str, Any]) -> tuple[Any, bool]:
    return env_cfg.get("manager"), env_cfg.get("use_mask", True) and env_cfg.get("mask_in_info", True)


def read_kwargs(env_cfg: Mapping[str, Any], subject: str, manager_types: tuple[str, ...]) -> dict[str, Any]:
    """Return a copy of `env.kwargs`, after refusing the settings that would have no effect."""
    if (kind := read_settings(env_cfg.get("manager"))[0].type) not in manager_types:
        raise ConfigError(f"{subject} does not run under env.manager.type={kind}. Set that to {manager_types[-1]}.")
    for key, value in env_cfg.items():
        if key not in EnvConfig.model_fields and value and (key, value) not in _DEFAULTS:
            raise ConfigError(f"{subject} does not read env.{key}. Remove it; the env's arguments go in env.kwargs.")
    kwargs = copy_tree(env_cfg.get("kwargs") or {}, copy_objects=True)
    if "num_envs" in kwargs:
        raise ConfigError("Remove env.kwargs.num_envs, and set env.collector_env_num and env.evaluator_env_num.")
    return kwargs
