"""Validating the env section, which may hold the keys of a registered env class beside ours."""

import difflib
from collections.abc import Mapping
from typing import Any

from ding_like.config.checks.section import validate_section
from ding_like.config.keys import SchemaKeys
from ding_like.config.own_keys import OWN_KEYS, own_keys
from ding_like.config.problems import Problems
from ding_like.config.schema import EnvConfig, WrapperConfig
from ding_like.config.tree import copy_tree

# High enough that an env's own `max_episode_steps` is not taken for our `max_eval_episode_steps`.
_NEAR_MISS = 0.88


def check_env(
    section: object, declared: Mapping[str, Any], keys: SchemaKeys, problems: Problems
) -> dict[str, Any] | None:
    """Return the complete env section, or None if it is invalid. `declared` holds the env class's defaults."""
    if not isinstance(section, dict):
        validate_section(EnvConfig, section, ("env",), keys, problems)
        return None
    ours, wrapper, own, misspelt = {}, {}, {}, False
    theirs = own_keys(section)
    for name, value in section.items():
        if name in theirs or (theirs and name == OWN_KEYS):
            own[name] = value
        elif name in WrapperConfig.model_fields:
            wrapper[name] = value
        elif name in EnvConfig.model_fields or section.get("type") is None or not isinstance(name, str):
            ours[name] = value
        elif name not in declared and (near := _near_miss(name, [*keys.beside(("env", name)), *map(str, declared)])):
            misspelt = True
            hint = "If it is the env's own, give it a default in the `config` dict of the env's class."
            problems.add(f"Unknown key 'env.{name}'. Did you mean 'env.{near}'? {hint}")
        else:
            own[name] = value
    settings = validate_section(EnvConfig, ours, ("env",), keys, problems)
    wrapping = validate_section(WrapperConfig, wrapper, ("env",), keys, problems)
    if settings is None or wrapping is None or misspelt:
        return None
    complete = {name: value for name, value in copy_tree(settings).items() if name not in theirs}
    return complete | {name: getattr(wrapping, name) for name in wrapper} | own


def _near_miss(name: str, known: list[str]) -> str | None:
    return next(iter(difflib.get_close_matches(name.lower()[:100], known, n=1, cutoff=_NEAR_MISS)), None)
