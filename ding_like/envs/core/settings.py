"""Reads `cfg.env.manager`, which may be partial and may come from DI-engine."""

import math
from collections.abc import Mapping
from typing import Any

from pydantic import ValidationError

from ding_like.config.own_keys import without_own_keys
from ding_like.config.schema import ManagerConfig
from ding_like.utils.errors import ConfigError, did_you_mean
from ding_like.utils.registry import ENV_MANAGER_REGISTRY

_DI_ENGINE_TYPES = {"base_v2": "base", "subprocess_v2": "subprocess", "async_subprocess": "subprocess"}
_WITHOUT_EFFECT = (
    *("max_retry", "retry_type", "retry_waiting_time", "shared_memory", "copy_on_get", "connect_timeout"),
    *("wait_num", "step_wait_timeout", "reset_inplace", "cfg_type", "import_names"),
)


def read_settings(cfg: Mapping[str, Any] | None) -> tuple[ManagerConfig, float]:
    """Return the checked settings, and DI-engine's `episode_num`."""
    given = {key: value for key, value in dict(cfg or {}).items() if key not in _WITHOUT_EFFECT}
    episode_num = given.pop("episode_num", math.inf)
    if not isinstance(episode_num, int | float) or not episode_num >= 1:
        raise ConfigError(f"env.manager.episode_num must be a number from 1 up, not {episode_num!r}.")
    if not given.pop("auto_reset", True):
        raise ConfigError("env.manager.auto_reset=False is not supported. Use episode_num to stop envs instead.")
    for key in given:
        if key not in ManagerConfig.model_fields:
            raise ConfigError(f"Unknown key 'env.manager.{key}'.{did_you_mean(key, ManagerConfig.model_fields)}")
    kind = str(given.get("type") or "base")
    kind = _DI_ENGINE_TYPES.get(kind, kind)
    if kind not in ENV_MANAGER_REGISTRY and ":" not in kind:
        raise ConfigError(f"Unknown env.manager.type '{kind}'.{did_you_mean(kind, ENV_MANAGER_REGISTRY)}")
    try:
        return ManagerConfig(**{**given, "type": kind}), episode_num
    except ValidationError as error:
        first = error.errors()[0]
        raise ConfigError(f"env.manager.{first['loc'][0]} is {first['input']!r}: {first['msg']}.") from None


def section_for(env_cfg: Mapping[str, Any], role: str) -> Mapping[str, Any]:
    """Return the `env` section with the `kwargs` of the role "collector" or "evaluator"."""
    if role != "evaluator" or not (own := without_own_keys(env_cfg).get("evaluator_kwargs")):
        return env_cfg
    return {**env_cfg, "kwargs": {**(env_cfg.get("kwargs") or {}), **own}, "evaluator_kwargs": {}}


def check_role(role: str) -> None:
    if role not in ("collector", "evaluator"):
        raise ValueError(f"The role must be 'collector' or 'evaluator', not {role!r}.")
