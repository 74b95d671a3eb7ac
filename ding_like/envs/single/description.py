"""`manager.description`: plain data that says which env this is, and what is wrapped around it.

    {"env": "module:Class", "id": "Pendulum-v1" or None, "kwargs": {...}, "max_episode_steps": 200 or None,
     "wrappers": [{"type": "module:Class", "kwargs": {...}, "changes": ["actions"], "own": False}, ...]}

Wrappers are listed from the inside out. `changes` has what one may change, and `own` is true if the env's id or class
brings it along. Nothing in a description depends on the manager, the number of envs or rendering.
"""

import hashlib
import inspect
import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from enum import Enum
from pathlib import PurePath
from typing import Any, NamedTuple

import gymnasium
import numpy as np
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv

from ding_like.config.own_keys import OWN_KEYS, SHARED_NAMES, own_keys
from ding_like.config.schema import EnvConfig, WrapperConfig
from ding_like.envs.base_env import BaseEnv
from ding_like.envs.single.adapter import GymAdapter, SpecFields, spaces_of, wrapped_by
from ding_like.envs.single.effects import REWARDS, changed_by
from ding_like.envs.single.hazards import Hazard, hazards_in
from ding_like.spaces import as_gymnasium_space, without_text
from ding_like.spaces.text import text_entries
from ding_like.utils.errors import ConfigError
from ding_like.utils.objects import instance_dict, module_of

ENV_ARGUMENTS, WRAPPER_ARGUMENTS, OWN = NOTES = ("_env_arguments", "_wrapper_arguments", "_is_part_of_env")
"""Attributes in which the code that builds a layer notes what the layer itself does not tell."""

# Layers that change neither what is learned nor what is reported. A time limit is described as a number.
_TRANSPARENT = {
    "gymnasium": {
        *("TimeLimit", "OrderEnforcing", "PassiveEnvChecker", "Autoreset", "DictInfoToList"),
        *("RecordVideo", "RenderCollection", "HumanRendering"),
    },
    "pettingzoo": {
        *("OrderEnforcingWrapper", "AssertOutOfBoundsWrapper", "TerminateIllegalWrapper"),
        *("aec_to_parallel_wrapper", "parallel_to_aec_wrapper"),
    },
    "ding_like": {
        *("GymAdapter", "BaseEnvAdapter", "DingEnvWrapper", "EvalEpisodeReturnWrapper", "ScaleAction"),
        *("MaskInObservation", "MaskedCartPole", "ForgetLastAction", "SoleEnv", "_Camera", "_Spy"),
        *("RawReturn", "RawReturns"),
    },
}
_RECORDERS = {"gymnasium": {"RecordEpisodeStatistics"}, "stable_baselines3": {"Monitor"}}
_INCIDENTAL = {"self", "env", "seed", "render_mode", "disable_env_checker", "max_episode_steps", "num_envs", "device"}
_INCIDENTAL |= {"vectorization_mode", "vector_kwargs"}
_SECTION_KEYS = {*EnvConfig.model_fields, *WrapperConfig.model_fields, "replay_path", OWN_KEYS} - {"env_id"}
_LONGEST = 64


SpacePair = tuple[gymnasium.Space, gymnasium.Space]
"""Of observations and of actions."""


class Description(NamedTuple):
    plain: dict[str, Any]
    raw_spaces: SpacePair | None
    hazards: list[Hazard]
    text_entries: Sequence[str] = ()


class EnvInfo(NamedTuple):
    """The spaces and the time limit of one env, as a manager's `_describe` returns them."""

    observation_space: gymnasium.Space
    action_space: gymnasium.Space
    max_episode_steps: int | None = None
    description: Description | None = None
    reward_space: gymnasium.Space | None = None
    layers: Sequence[str] = ()
    """The classes whose state a snapshot holds, from the outside in."""


def bare_description(kind: type, max_episode_steps: int | None, arguments: Mapping[str, object]) -> Description:
    """Describe an env that has neither an id nor wrappers."""
    plain: dict[str, Any] = {"env": _path(kind), "id": None, "kwargs": plain_arguments(arguments), "wrappers": []}
    return Description(plain | {"max_episode_steps": max_episode_steps and int(max_episode_steps)}, None, [])


def describe_env(
    stack: list[Any], max_episode_steps: int | None, arguments: Mapping[str, object] | None = None
) -> Description:
    """Describe the layers of an env, given from the outside in. `arguments` are the ones that it was built with."""
    wrappers: list[dict[str, Any]] = []
    inside = []
    given, noted, own = dict(arguments or {}), dict[str, Any](), False
    for layer in stack:
        notes = instance_dict(layer)
        given |= notes.get(ENV_ARGUMENTS, {})
        noted, own = noted | notes.get(WRAPPER_ARGUMENTS, {}), own or notes.get(OWN, False)
        if isinstance(layer, SyncVectorEnv | AsyncVectorEnv | GymAdapter):
            continue
        if _is_among(layer, _TRANSPARENT):
            own = own or _is_among(layer, {"gymnasium": {"OrderEnforcing"}})  # `gymnasium.make` built what is inside.
        elif wrapped_by(layer) is None:
            break
        elif wrappers or not _is_among(layer, _RECORDERS):  # Only beneath a wrapper does it change the return.
            kwargs = plain_arguments(arguments_of(layer) | notes.get("_saved_kwargs", {}) | noted)
            wrappers.append({"type": _path(type(layer)), "kwargs": kwargs, "changes": changed_by(layer), "own": own})
            inside.append(wrapped_by(layer))
        noted = {}
    name, registered_kwargs, _ = SpecFields.of(layer)
    registered = gymnasium.registry.get(name or "")
    brought = {each.entry_point for each in registered.additional_wrappers} if registered else set()
    kwargs = arguments_of(layer) | dict(registered_kwargs or {}) | given
    if isinstance(layer, BaseEnv) or isinstance(kwargs.get("cfg"), Mapping):
        kwargs = _own_keys(kwargs.pop("cfg", None) or getattr(layer, "_cfg", None)) | kwargs
    plain = bare_description(type(layer), max_episode_steps, kwargs).plain
    plain["id"] = name if isinstance(name, str) else None
    plain["wrappers"] = [each | {"own": each["own"] or each["type"] in brought} for each in reversed(wrappers)]
    pairs = zip(plain["wrappers"], reversed(inside), strict=True)
    raw = next((env for each, env in pairs if {*each["changes"]} - {REWARDS} and not each["own"]), None)
    texts = list(text_entries(spaces_of(stack[0])[0]))
    return Description(plain, None if raw is None else _spaces_of(raw), hazards_in(stack), texts)


def _spaces_of(env: object) -> SpacePair | None:
    observed, acted = spaces_of(env)
    if isinstance(observed, gymnasium.spaces.Dict):  # In a Tuple, wrappers count places, which would move.
        observed = without_text(observed)
    with suppress(ConfigError):  # A game's spaces are functions of the seat.
        return as_gymnasium_space(observed), as_gymnasium_space(acted)
    return None


def _is_among(layer: object, names: Mapping[str, set[str]]) -> bool:
    return type(layer).__name__ in names.get(type(layer).__module__.partition(".")[0], ())


def arguments_of(layer: object) -> dict[str, Any]:
    """Return the attributes that are named like parameters of the constructor, where most classes keep those."""
    constructor, held = inspect.getattr_static(type(layer), "__init__"), instance_dict(layer)
    parameters = inspect.signature(constructor).parameters.values() if inspect.isfunction(constructor) else ()
    # Where None is the default, the constructor may have drawn the value.
    names = [each.name for each in parameters if each.default is not None or each.name == "cfg"]
    return {name: held[key] for name in names for key in (f"_{name}", name) if key in held}


def _own_keys(cfg: object) -> dict[str, Any]:
    if not isinstance(cfg, Mapping):
        return {}
    kwargs = cfg.get("kwargs") or {}
    # A dict that a script has written for the class holds none of our settings.
    theirs = {*own_keys(cfg), *kwargs} if "max_eval_episode_steps" in cfg else cfg.keys() | kwargs.keys()
    ours = _SECTION_KEYS - theirs.intersection(SHARED_NAMES)
    return {key: value for key, value in {**cfg, **kwargs}.items() if key not in ours and value is not None}


def plain_arguments(arguments: Mapping[str, Any]) -> dict[str, Any]:
    return _plain({key: value for key, value in arguments.items() if key not in _INCIDENTAL}, depth=5)


def _plain(value: object, depth: int) -> Any:
    """Return JSON's types, equal for equal values. Large data becomes a checksum, and an object its class."""
    if isinstance(value, Enum | PurePath | gymnasium.Space | np.dtype):
        return str(value)
    if isinstance(value, np.ndarray) and value.size > _LONGEST and value.dtype.kind in "biuf":
        return _checksum(value.tobytes())
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if value is None or type(value) in (bool, int, str):
        return value
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else str(value)
    if depth and isinstance(value, Mapping | list | tuple):
        parts: Any
        if isinstance(value, Mapping):
            parts = {str(key): _plain(value[key], depth - 1) for key in sorted(value, key=str)}
        else:
            parts = [_plain(part, depth - 1) for part in value]
        return parts if len(parts) <= _LONGEST or depth == 5 else _checksum(repr(parts).encode())
    return f"<{_path(value if inspect.isroutine(value) or isinstance(value, type) else type(value))}>"


def _checksum(data: bytes) -> str:
    return f"<data {hashlib.sha256(data).hexdigest()[:16]}>"


def _path(named: type | Callable[..., object]) -> str:
    module = module_of(named)
    # A spawned worker knows the script by another name.
    return f"{'__main__' if module == '__mp_main__' else module}:{getattr(named, '__qualname__', named.__name__)}"
