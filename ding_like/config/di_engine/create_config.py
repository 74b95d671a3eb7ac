"""DI-engine's `create_config`, which names the classes, and the modules that it imports."""

import importlib.util
import logging
from typing import Any

from ding_like.config.problems import Problems, show
from ding_like.config.tree import ABSENT, dotted, lookup, put, settle, take
from ding_like.utils.errors import ConfigError, did_you_mean

logger = logging.getLogger("ding_like")

_WARM_UP = ("policy", "random_collect_size")
_SIZES = (("policy", "other", "replay_buffer", "replay_buffer_size"), _WARM_UP)
MANAGER_TYPES = {"base_v2": "base", "subprocess_v2": "subprocess", "async_subprocess": "subprocess"}
_CREATE_HOMES = {
    "policy": ("policy",),
    "env": ("env",),
    "env_manager": ("env", "manager"),
    "reward_model": ("reward_model",),
}
# There is one of each of these parts, which does the work of the types listed.
_CREATE_TYPES = {
    "replay_buffer": ("advanced", "deque", "naive", "episode"),
    "collector": ("sample", "episode"),
    "evaluator": ("interaction",),
    "learner": ("base",),
}


def _rename_manager(section: object) -> None:
    if isinstance(section, dict) and isinstance(kind := lookup(section, ("type",)), str):
        section["type"] = MANAGER_TYPES.get(kind, kind)


def _add_imports(layer: dict[str, Any], section: str, names: object) -> None:
    both = (lookup(layer, (section, "import_names"), None) or [], names or [])
    if joined := [name for part in both for name in (part if isinstance(part, list | tuple) else [part])]:
        put(layer, (section, "import_names"), joined)


def gather_types(layer: dict[str, Any], create_config: dict[str, Any], problems: Problems) -> None:
    """Move into `layer` the types and imports that DI-engine keeps elsewhere. The rest needs the classes they name."""
    _rename_manager(lookup(layer, ("env", "manager")))
    _rename_manager(create_config.get("env_manager"))
    if (names := take(layer, ("policy", "model", "import_names"))) is not ABSENT:
        _add_imports(layer, "policy", names)
    for name, section in create_config.items():
        with problems.gather():
            _adopt_create_section(layer, name, section)


def _adopt_create_section(layer: dict[str, Any], name: str, section: object) -> None:
    origin = f"create_config.{name}"
    if name not in _CREATE_HOMES and name not in _CREATE_TYPES:
        raise ConfigError(f"Unknown key '{origin}'.{did_you_mean(name, [*_CREATE_HOMES, *_CREATE_TYPES])}")
    if not isinstance(section, dict):
        raise ConfigError(f"{origin} should be a dict with `type` and maybe `import_names`, but is {show(section)}.")
    for key in section.keys() - {"type", "import_names", "cfg_type"}:  # DI-engine's saved configs have the last.
        raise ConfigError(f"Unknown key '{origin}.{key}'.{did_you_mean(key, ('type', 'import_names'))}")
    if name in ("policy", "env"):
        _add_imports(layer, name, section.get("import_names"))
    if (kind := section.get("type")) is None:
        return
    if name in _CREATE_HOMES:
        settle(layer, (*_CREATE_HOMES[name], "type"), kind, f"{origin}.type")
    elif kind not in _CREATE_TYPES[name]:
        raise ConfigError(f"{origin}.type is {show(kind)}, which is not offered. Remove that section.")
    elif (name, kind) == ("replay_buffer", "episode"):
        logger.warning(
            "%s.type is 'episode', but replay_buffer_size counts transitions here. To keep as many episodes, multiply "
            "it by their length.",
            origin,
        )
    elif kind == "episode" and lookup(layer, ("policy", "collect", "n_episode"), None) is None:
        raise ConfigError(f"{origin}.type is 'episode', so set policy.collect.n_episode.")


def is_di_engine_module(name: str) -> bool:
    """Whether `name` lies in DI-engine's packages. We have a `dizoo` of our own, with other modules."""
    package = name.partition(".")[0]
    if package != "dizoo":
        return package == "ding"
    try:
        return importlib.util.find_spec(name) is None
    except (ImportError, ValueError):
        return True


def import_hint(error: BaseException | None) -> str:
    """Return what to add to the message of an import that a user's file has kept from DI-engine."""
    name = (error.name or "") if isinstance(error, ImportError) else ""
    if name == "ding":
        return ". Import from ding_like instead"
    if name.partition(".")[0] == "ding_like":
        return ". Not all of DI-engine's helpers are here: docs/migration.md lists what replaces them"
    return ""


def count_in_steps(cfg: dict[str, Any], create_config: dict[str, Any], steps: int | None) -> None:
    """Convert the sizes that DI-engine's `serial_pipeline` counts in sequences of `steps`, with a notice.

    Its middleware scripts count them in steps, as we do. So a config is converted only where no script runs it.
    """
    if lookup(create_config, ("collector", "type"), None) == "episode" and lookup(cfg, _WARM_UP, None):
        logger.warning("%s counts env steps here, not episodes. Multiply it by their length.", dotted(_WARM_UP))
    if steps is None:
        return
    for key in _SIZES:
        if sequences := lookup(cfg, key, None):
            put(cfg, key, sequences * steps)
            logger.warning(
                "As in DI-engine's serial_pipeline, %s counts sequences in this config: %d of %d steps make %d.",
                *(dotted(key), sequences, steps, sequences * steps),
            )
    if cfg["policy"]["type"] == "impala" and lookup(create_config, ("replay_buffer", "type"), None) != "naive":
        logger.warning("Sequences leave the buffer by age alone. DI-engine's IMPALA also drops them after 16 draws.")
