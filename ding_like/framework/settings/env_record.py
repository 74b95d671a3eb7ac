"""The envs that a script has built, as keys of the config."""

from collections.abc import Mapping
from typing import Any

import gymnasium
from gymnasium.envs.registration import EnvSpec

from ding_like.config.checks.keywords import keyword_parameters
from ding_like.config.choices import is_overridden
from ding_like.config.classes import find_env
from ding_like.config.own_keys import own_keys, without_own_keys
from ding_like.config.schema import EnvConfig
from ding_like.config.tree import ConfigTree, Key, copy_tree, dotted
from ding_like.envs import VecEnv, create_env_manager
from ding_like.envs.gymnasium_ids import is_import_path
from ding_like.envs.single.description import plain_arguments
from ding_like.framework.declarations import Role
from ding_like.framework.members import held
from ding_like.framework.middleware import interaction_evaluator
from ding_like.framework.settings.parts import Parts
from ding_like.framework.settings.record import EVALUATION_KEYS, Record
from ding_like.utils.errors import ConfigError
from ding_like.utils.registry import import_object
from ding_like.utils.streams import isolated_randomness

_COUNTS = ("collector_env_num", "evaluator_env_num")
_NOT_THE_ENVS = {*_COUNTS, *(name.removeprefix("env.") for name in EVALUATION_KEYS)}


def record_envs(record: Record, parts: Parts) -> None:
    """The config describes the envs that the policy learns from; in an offline run, those that evaluate it."""
    users = parts.in_role(Role.COLLECTOR), parts.of(interaction_evaluator)
    by_role = [held(members, "env", VecEnv) for members in users]  # type: ignore[type-abstract]
    for name, managers in zip(_COUNTS, by_role, strict=True):
        if managers:
            record.note(("env", name), managers[0].env_num)
    if not (managers := [*by_role[0], *by_role[1]]):
        return
    if managers[0].section is None:
        _record_manager(record, managers[0])
        _record_own_env(record, managers[0].description)
        return
    sections = [_of_the_envs(each.section) for each in managers if each.section is not None]
    record.compare(("env",), sections, "the env manager", _of_the_envs(record.cfg.env))
    for name in {*sections[0], *record.cfg.env} - _NOT_THE_ENVS:
        record.actual = {key: value for key, value in record.actual.items() if key[:2] != ("env", name)}
        record.note(("env", name), sections[0].get(name))


def _of_the_envs(section: Mapping[str, Any]) -> dict[str, Any]:
    defaults = {name: value for name, value in copy_tree(EnvConfig()).items() if name not in own_keys(section)}
    complete = defaults | copy_tree(section)
    return {name: value for name, value in complete.items() if name not in _NOT_THE_ENVS}


def _record_manager(record: Record, manager: VecEnv) -> None:
    if "info_keys" not in own_keys(record.cfg.env):
        record.note(("env", "info_keys"), dict(manager.info_keys))
    if manager.manager_type:
        for name, value in (copy_tree(manager.settings) | {"type": manager.manager_type}).items():
            record.note(("env", "manager", name), value)


def _record_own_env(record: Record, described: dict[str, Any]) -> None:
    env = record.cfg.env
    spec = gymnasium.registry.get(described["id"] or "")
    if not _may_name(env, described):
        ours = without_own_keys(record.tree()["env"])
        section = {name: value for name, value in ours.items() if name in EnvConfig.model_fields}
        record.actual = {key: value for key, value in record.actual.items() if key[0] != "env"}
        named = {"type": None, "env_id": spec and spec.id, "kwargs": _arguments(spec, described) if spec else {}}
        record.note(("env",), section | named)
        return
    if spec is not None and not env.type:
        given, built = plain_arguments(env.kwargs), described["kwargs"]
        kept = {name: env.kwargs[name] for name in env.kwargs if given.get(name) == built.get(name)}
        if kept.get("max_episode_steps", described["max_episode_steps"]) != described["max_episode_steps"]:
            del kept["max_episode_steps"]
        for name in env.kwargs.keys() - kept.keys():
            _refuse_if_overridden(record, ("env", "kwargs", name))
        record.note(("env", "kwargs"), copy_tree(_arguments(spec, described) | kept))
    added = [wrapper for wrapper in described["wrappers"] if not wrapper["own"]]
    unused: dict[str, Any] = {"rew_clip": False} if env.get("rew_clip") and not described["wrappers"] else {}
    if isinstance(env.get("env_wrapper"), list) and not added and spec is not None:
        unused["env_wrapper"] = []
    for name, value in unused.items():
        _refuse_if_overridden(record, ("env", name))
        record.note(("env", name), value)


def _may_name(env: ConfigTree, described: dict[str, Any]) -> bool:
    """Whether the section may name this env. There is no telling what a user's own factory builds."""
    source = find_env({"env": env})
    if source is not None and source.__module__.startswith("dizoo."):
        with isolated_randomness():
            manager = create_env_manager({**env, "collector_env_num": 1, "manager": None}, "collector")
            try:
                return all(manager.description[name] == described[name] for name in ("env", "id"))
            finally:
                manager.close()
    if source is None and env.env_id and not is_import_path(env.env_id):
        return env.env_id.rpartition(":")[2] in (described["id"], described["kwargs"].get("env_id"))
    source = source or (import_object(env.env_id) if env.env_id else None)
    if not isinstance(source, type):
        return source is not None
    layers = [described["env"], *(wrapper["type"] for wrapper in described["wrappers"])]
    return described["id"] is not None or any(layer.endswith(f":{source.__qualname__}") for layer in layers)


def _arguments(spec: EnvSpec, described: dict[str, Any]) -> dict[str, Any]:
    """Return the numbers and words among an env's arguments that are not its id's defaults."""
    creator = spec.entry_point if callable(spec.entry_point) else import_object(str(spec.entry_point))
    defaults = {name: each.default for name, each in keyword_parameters(creator)[0].items()} | spec.kwargs
    defaults["max_episode_steps"] = spec.max_episode_steps
    built = described["kwargs"] | {"max_episode_steps": described["max_episode_steps"]}
    plain = plain_arguments(defaults) | {"max_episode_steps": spec.max_episode_steps}
    return {
        name: value
        for name, value in built.items()
        if isinstance(value, int | float | str) and plain.get(name, value) != value and not str(value).startswith("<")
    }


def _refuse_if_overridden(record: Record, key: Key) -> None:
    if is_overridden(record.cfg, key):
        raise ConfigError(
            f"{dotted(key)} is set, but the script builds its envs without it. Build them with "
            "create_env_manager(cfg.env, role), or leave the key out."
        )
