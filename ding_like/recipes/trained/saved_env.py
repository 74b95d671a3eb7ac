"""The env of a trained policy: what its config names, and whether that is the one that it learned in."""

import contextlib
import inspect
import shlex
from collections.abc import Callable, Mapping, MutableMapping, Sequence
from typing import Any

from ding_like.config.checks.env import check_env
from ding_like.config.files.saving import override_text, refuse_markers
from ding_like.config.keys import SchemaKeys
from ding_like.config.kinds.offline import names_an_env
from ding_like.config.own_keys import OWN_KEYS, as_stored
from ding_like.config.problems import Problems, show
from ding_like.config.tree import lookup, merge
from ding_like.envs import VecEnv
from ding_like.envs.core.settings import section_for
from ding_like.envs.single.description import plain_arguments
from ding_like.envs.single.settings import settings_of
from ding_like.framework import snapshot
from ding_like.lazy import if_imported
from ding_like.paths import anchored
from ding_like.recipes.trained.saved import SavedPolicy
from ding_like.spaces import choice_counts, holds_mask, space_from_dict
from ding_like.utils.errors import CheckpointError, ConfigError
from ding_like.utils.registry import ENV_TOOLS, POLICY_REGISTRY
from ding_like.utils.storage import load_file

_IMPORTING_KEYS = ("env_id", "type", "import_names", "env_wrapper")
_RUNNING_KEYS = {
    *("collector_env_num", "evaluator_env_num", "n_evaluator_episode", "max_eval_episode_steps"),
    *("stop_value", "manager", "import_names", "schedule", "evaluator_kwargs", OWN_KEYS),
}
_OVERRIDDEN_BY = {"kwargs": "kwargs", "max_episode_steps": "kwargs", "wrappers": "env_wrapper"}


def env_name(env_cfg: Mapping[str, Any]) -> str:
    name = env_cfg["type"] or env_cfg["env_id"]
    details = ({"env_id": env_cfg["env_id"]} if env_cfg["type"] and env_cfg["env_id"] else {}) | env_cfg["kwargs"]
    return _call(name, details)


def _call(name: str, arguments: Mapping[str, Any]) -> str:
    return f"{name}({', '.join(f'{key}={show(value)}' for key, value in arguments.items())})" if arguments else name


def env_section(saved: SavedPolicy, given: Mapping[str, Any], role: str = "collector") -> dict[str, Any]:
    """Return the complete, valid section of the policy's env for `role`, with the user's `given` keys laid over it."""
    stored = stored_section(saved, given)
    section = merge(section_for(as_stored(saved.with_arrays(stored), given), role), given)
    refuse_markers({"env": section})
    problems = Problems()
    checked = check_env(section, stored, SchemaKeys(), problems)
    problems.raise_any()
    assert checked is not None
    checked = dict(section_for(checked, role))
    key = "type" if checked["type"] else "env_id"
    if not checked[key] and _learned_from_data(saved):
        raise ConfigError(
            "The run learned from data, without an env. Name one with env.env_id=..., or estimate the policy's value "
            "from data with `ding-like ope RUN --data FILE`."
        )
    if not checked[key] or checked[key].startswith("__main__:"):
        raise ConfigError(
            f"The run's script made its own envs, so name one: add env.{key}=module:Name, or a Gymnasium id as "
            f"env.env_id{' beside env.type=null' if checked['type'] else ''}, to the command."
        )
    keep_unmasked(checked, saved.content)
    return checked


def _learned_from_data(saved: SavedPolicy) -> bool:
    name = lookup(saved.content, ("policy", "type"), None)
    return "data" in saved.config or (name in POLICY_REGISTRY and POLICY_REGISTRY.get(name).data_spec.offline)


def keep_unmasked(section: MutableMapping[str, Any], content: Mapping[str, Any]) -> None:
    """Set `use_mask` to false in an env section, if it would give a mask that the checkpoint's policy has never had."""
    # A checkpoint that records its envs was trained with whatever mask there is.
    if "envs" in content or "use_mask" in section or not content.get("spaces") or not names_an_env(section):
        return
    observed, actions = (space_from_dict(content["spaces"][name]) for name in ("observation", "action"))
    if choice_counts(actions) and not holds_mask(observed):
        probe = ENV_TOOLS.get("probe_game_spaces" if content.get("league") else "probe_spaces")
        if holds_mask(probe(section)[0]):
            section["use_mask"] = False


def stored_section(saved: SavedPolicy, given: Mapping[str, object]) -> dict[str, Any]:
    """Return the run's env section, or else the checkpoint's, unless that would import what the user has not named."""
    if "env" in saved.config:
        return saved.config["env"]
    section, record = saved.content.get("env") or {}, saved.env_record
    importing = {key: value for key, value in section.items() if _may_import(key, value)}
    if needed := [key for key in importing if key not in given]:
        spelt = (value if isinstance(value := section[key], str) else override_text(value) for key in needed)
        hint = shlex.join(f"env.{key}={value}" for key, value in zip(needed, spelt, strict=True))
        doubt = "A script may have trained the policy in another env than its config names. "
        raise CheckpointError(
            f"{doubt if record and not _built_from(record, section) else ''}The checkpoint's env needs code that a "
            f"checkpoint may not run. Name the run's folder, or, if you trust it, add {hint}"
        )
    # Dropped, not merged: an override of one entry in a list does not vouch for the others.
    return {key: value for key, value in section.items() if key not in importing}


def _may_import(key: str, value: object) -> bool:
    if key in ("kwargs", "evaluator_kwargs"):  # A class that takes `cfg` gets these laid over the section.
        return isinstance(value, dict) and any(_may_import(*item) for item in value.items())
    if key == "import_names":
        return bool(value)
    return key in _IMPORTING_KEYS and bool(value) and (not isinstance(value, str) or ":" in value)


def require_trained_env(
    saved: SavedPolicy, given: Mapping[str, object], describe: Callable[[str], Mapping[str, Any]]
) -> None:
    """Refuse the stored section's env unless the policy learned in it, or `given` names one.

    `describe` returns the description of that env, as it is built for a role.
    """
    section, record = stored_section(saved, given), saved.env_record
    if given.keys() & {"env_id", "type"} or _built_from(record, section):
        return
    if record:
        doubt = difference_from(record["description"], describe(saved.recorded_role), given)
    else:
        doubt = "a script built its own, of which there is no record" if _begun_by_script(saved) else None
    if doubt:
        key = "type" if section.get("type") else "env_id"
        raise ConfigError(
            f"The config's env, {section[key]}, may not be the one that the policy learned in: {doubt}. To use the "
            f"training env, name a function that builds it: env.{key}=module:name. To use the config's env anyway, "
            f"add env.{key}={section[key]}"
        )


def _built_from(record: Mapping[str, Any], section: Mapping[str, Any]) -> bool:
    def identity(keys: Mapping[str, Any]) -> dict[str, Any]:
        return {key: value for key, value in keys.items() if key not in _RUNNING_KEYS and value not in (None, {})}

    return record.get("section") is not None and identity(record["section"]) == identity(section)


def with_settings(envs: VecEnv) -> dict[str, Any]:
    return envs.description | {"settings": settings_of(envs.env_ref)}


def difference_from(trained: Mapping[str, Any], built: Mapping[str, Any], given: Mapping[str, Any]) -> str | None:
    """Say how the description of a run's env differs from that of one which is built with the `given` keys."""
    if (then := trained["id"] or trained["env"]) != (now := built["id"] or built["env"]):
        return f"that was {then}, not {now}"
    if "settings" in trained and "settings" in built:  # Those tell of the arguments that a description cannot see.
        built = {**built, "kwargs": {key: value for key, value in built["kwargs"].items() if key in trained["kwargs"]}}
    for key, setting in _OVERRIDDEN_BY.items():
        if trained[key] != built[key] and setting not in given:
            return f"that had the {key} {_spelt(key, trained[key])}, and this has {_spelt(key, built[key])}"
    if "settings" in trained and "settings" in built and "kwargs" not in given:
        then, now = trained["settings"], built["settings"]
        if names := sorted(name for name in then | now if then.get(name, "") != now.get(name, "")):
            return f"that had another {', '.join(names)}"
        if None not in then.values():  # So whatever its arguments were, they show.
            return None
    if (
        not trained["id"]
        and "kwargs" not in given
        and (unknown := _parameters(built["env"]) - trained["kwargs"].keys())
    ):
        return f"a script built that env, and did not record its value of {', '.join(sorted(unknown))}"
    return None


def _spelt(key: str, value: Sequence[Mapping[str, Any]]) -> str:
    if key != "wrappers":
        return str(value)
    return f"[{', '.join(_call(each['type'].rpartition(':')[2], each['kwargs']) for each in value)}]"


def _parameters(path: str) -> set[str]:
    """Return the arguments that could make another env of a class that is already imported."""
    module, _, name = path.partition(":")
    kind = if_imported(module, name)
    parameters = inspect.signature(inspect.getattr_static(kind, "__init__")).parameters.values()
    names = (each.name for each in parameters if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD))
    return plain_arguments(dict.fromkeys(names)).keys() - {"cfg"}


def _begun_by_script(saved: SavedPolicy) -> bool:
    if "envs" in saved.content:  # A config's run leaves a record, unless it learned from data.
        return not saved.content.get("origin")
    for path in snapshot.snapshot_files(anchored(saved.checkpoint).parent.parent):
        with contextlib.suppress(CheckpointError):  # Scoring needs no sound snapshot.
            return bool(load_file(path, "snapshot", snapshot.FORMAT_VERSION, mmap=True)["by_script"])
    return False
