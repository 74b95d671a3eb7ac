"""Keys of `env` that an env's class reads itself, though we have a setting of the same name.

A class behind `env.type` is built from the whole section, and may be older than these settings. It keeps such a key:
the complete section lists it under `own_keys`, and gives it no default. To use both, put the class's in `env.kwargs`.
"""

import inspect
import logging
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from pydantic import ValidationError

from ding_like.config.classes import class_defaults, find_env
from ding_like.config.schema import EnvConfig
from ding_like.utils.errors import ConfigError

OWN_KEYS = "own_keys"
SHARED_NAMES = ("evaluator_kwargs", "info_keys", "schedule")


def own_keys(section: Mapping[str, Any]) -> list[str]:
    return [name for name in SHARED_NAMES if name in (section.get(OWN_KEYS) or ())]


def without_own_keys(section: Mapping[str, Any]) -> dict[str, Any]:
    """Return the section in which to look up one of the `SHARED_NAMES` as our setting."""
    left_out = (OWN_KEYS, *own_keys(section))
    return {name: value for name, value in section.items() if name not in left_out}


def with_own_keys(section: Mapping[str, Any], env_class: type | None, is_old: bool) -> dict[str, Any]:
    """Return the section with its `own_keys`. In one that `is_old`, any value that cannot be ours is the class's."""
    rest = {name: value for name, value in section.items() if name != OWN_KEYS}
    if env_class is None or not _is_built_from_section(env_class):
        return rest
    kwargs, own = section.get("kwargs"), []
    for name in SHARED_NAMES:
        is_read, has_moved = _reads(env_class, name), isinstance(kwargs, Mapping) and name in kwargs
        if (is_read and not has_moved) if _may_be_ours(section, name) else (is_read or is_old):
            own.append(name)
    return rest | {OWN_KEYS: own} if own else rest


def as_stored(section: Mapping[str, Any], given: Mapping[str, Any]) -> dict[str, Any]:
    """`with_own_keys` for a section that loading has not completed. The `given` keys may name its class."""
    with suppress(ConfigError):  # Building the env says what is missing.
        return with_own_keys(section, find_env({"env": {**section, **given}}), is_old=True)
    return dict(section)


def announce_own_keys(section: Mapping[str, Any], env_class: type) -> None:
    """Say where a value goes if the user may have meant it for us."""
    for name in own_keys(section):
        if section.get(name) and _may_be_ours(section, name) == _reads(env_class, name):
            why = "which reads that key" if _may_be_ours(section, name) else "as it does not fit ding_like's setting"
            logging.getLogger("ding_like").warning(
                "env.%s is only handed to %s, %s. If it is meant for the class, env.kwargs.%s avoids this warning.",
                *(name, env_class.__name__, why, name),
            )


def _may_be_ours(section: Mapping[str, Any], name: str) -> bool:
    try:
        EnvConfig.model_validate({name: section.get(name, {})})
    except ValidationError:
        return False
    return True


def _is_stock(kind: type) -> bool:
    return kind.__module__.partition(".")[0] in ("ding_like", "dizoo", "gymnasium", "builtins", "abc", "typing")


def _is_built_from_section(env_class: type) -> bool:
    if not isinstance(env_class, type) or _is_stock(env_class):
        return False
    first = list(inspect.signature(inspect.getattr_static(env_class, "__init__")).parameters)[1:2]
    return first == ["cfg"] or any(base.__name__ == "BaseEnv" for base in env_class.__mro__)


def _reads(env_class: type, name: str) -> bool:
    """Whether the class has a default for the key, or its module has `cfg.NAME`, `cfg["NAME"]` or `cfg.get("NAME")`."""
    reading = re.compile(rf"""(cfg|config)(\.|(\[|\.get\(|\.pop\()\s*["']){name}\b""")
    for base in (each for each in env_class.__mro__ if not _is_stock(each)):
        with suppress(OSError, TypeError):  # It has no source.
            if reading.search(inspect.getsource(inspect.getmodule(base) or base)):
                return True
    return name in class_defaults(env_class)
