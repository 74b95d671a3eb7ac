"""The wrappers that a policy was trained behind, rebuilt without their env for a caller who has only the raw env.

The option `faces` says which env the policy will act in: "wrapped" for one inside the same wrappers, or "raw".
"""

import contextlib
from collections.abc import Mapping
from typing import Any, Literal

import gymnasium
import numpy as np

from ding_like.config.files.saving import markers
from ding_like.envs import make_env
from ding_like.envs.single.adapter import every_layer
from ding_like.envs.single.description import describe_env
from ding_like.envs.single.effects import ACTIONS, OBSERVATIONS, changed_by_class
from ding_like.envs.single.wrappers import wrap_env
from ding_like.policy import Policy
from ding_like.recipes.trained.detached import DetachedWrappers, StubEnv
from ding_like.recipes.trained.saved import SavedPolicy
from ding_like.recipes.trained.saved_env import stored_section
from ding_like.spaces import holds_mask, space_from_dict, true_bounds
from ding_like.utils.errors import CheckpointError, ConfigError
from ding_like.utils.registry import import_object
from ding_like.utils.streams import isolated_randomness

Faces = Literal["raw", "wrapped"]
_SIDES = {OBSERVATIONS, ACTIONS}
_STOCK = "gymnasium.wrappers."


def wrappers_to_apply(policy: Policy, saved: SavedPolicy, faces: str | None, option: str) -> DetachedWrappers | None:
    """Return the wrappers that the policy must apply itself, if any. `option` spells the choice in errors."""
    if faces not in (None, "raw", "wrapped"):
        raise ConfigError(f"faces is {faces!r}. Choose 'raw' or 'wrapped'.")
    if faces == "wrapped" or not (names := changing_wrappers(saved)):
        return None
    raw, wrapped = option.format("raw"), option.format("wrapped")
    if faces is None:
        raise ConfigError(
            f"The policy was trained with {', '.join(names)}, which can change observations or actions. Say which env "
            f"it will act in: {wrapped} for one inside the same wrappers, or {raw} for the env without them."
        )
    try:
        with isolated_randomness():
            wrappers = DetachedWrappers(_rebuilt(saved))
        _require_fit(policy, wrappers)
    except (CheckpointError, ConfigError) as error:
        raise ConfigError(
            f"The policy cannot act in the raw env. {error} Otherwise, wrap the env as in training, and use {wrapped}."
        ) from error
    return wrappers


def _require_fit(policy: Policy, wrappers: DetachedWrappers) -> None:
    observed: Any = policy.observations.space
    if policy.masked and not holds_mask(wrappers.observation_space):
        observed = observed["observation"]
    ours, theirs = (observed, true_bounds(policy.actions.space)), (wrappers.observation_space, wrappers.action_space)
    if ours != theirs:
        raise ConfigError(f"It learned in the spaces {ours}, but the rebuilt wrappers have {theirs}.")


def changing_wrappers(saved: SavedPolicy) -> list[str]:
    """Return the names of the run's wrappers that may change observations or actions, from the inside out."""
    if record := saved.env_record:
        return [_short(each["type"]) for each in changing_in(record["description"])]
    names = map(_name, _entries(saved))
    return [_short(name) for name in names if _may_change(name, is_trusted="env" in saved.config)]


def changing_in(description: Mapping[str, Any]) -> list[Mapping[str, Any]]:
    return [each for each in description["wrappers"] if _SIDES & set(each["changes"]) and not each["own"]]


def wrapper_names(wrappers: list[Mapping[str, Any]]) -> str:
    return ", ".join(_short(each["type"]) for each in wrappers)


def split_entries(section: Mapping[str, Any]) -> tuple[list[Any], list[Any]]:
    """Return the entries of a trusted `env_wrapper` that leave observations and actions alone, and the others."""
    entries = section["env_wrapper"] if isinstance(section.get("env_wrapper"), list | tuple) else []
    changing = [entry for entry in entries if _may_change(_name(entry), is_trusted=True)]
    return [entry for entry in entries if entry not in changing], changing


def _entries(saved: SavedPolicy) -> list[Any]:
    section = saved.config.get("env") or saved.content.get("env") or {}
    entries = (section.get("kwargs") or {}).get("env_wrapper", section.get("env_wrapper"))
    return saved.with_arrays(list(entries)) if isinstance(entries, list | tuple) else []


def _name(entry: object) -> str:
    return entry["type"] if isinstance(entry, Mapping) else str(entry)


def _short(name: str) -> str:
    return name.strip("<>").rpartition(":")[2].strip()


def _may_change(name: str, is_trusted: bool) -> bool:
    if name == "eval_episode_return":
        return False
    kind = getattr(gymnasium.wrappers, name) if name in gymnasium.wrappers.__all__ else None
    if is_trusted and ":" in name and not markers({"name": name}):
        with contextlib.suppress(ConfigError):
            kind = import_object(name)
    return not isinstance(kind, type) or any(_SIDES & changed_by_class(base) for base in kind.__mro__)


def _rebuilt(saved: SavedPolicy) -> gymnasium.Env:
    """Return the wrappers around a stub. The run's config names them if it can, as it may name code."""
    entries = _entries(saved)
    if not (record := saved.env_record):
        return _around(_stub_like_config(saved), entries)
    if (spaces := record["raw_spaces"]) is None:
        raise ConfigError("A checkpoint cannot hold the spaces of the env inside the wrappers.")
    description = record["description"]
    trained = changing_in(description)

    def around_stub(wrappers: list[Any]) -> gymnasium.Env:
        observations, actions = map(space_from_dict, spaces)
        return _around(StubEnv(observations, actions, description["max_episode_steps"]), wrappers)

    if all(map(_is_plain, trained)):
        return around_stub([_as_entry(each) for each in trained])
    if entries and "env" in saved.config and not markers({"entries": entries}):
        # The others stay unbuilt, as a recorder may empty its file.
        known = {_short(each["type"]) for each in trained}
        env = around_stub([each for each in entries if _short(name := _name(each)) in known or _may_change(name, True)])
        if (built := identities(changing_in(describe_env(every_layer(env), None).plain))) == identities(trained):
            return env
        trained = [each for each in trained if identities([each])[0] not in built] or trained
    name = _short(next((each for each in trained if not _is_plain(each)), trained[0])["type"])
    raise ConfigError(
        f"Its {name} is or takes code of your own, or data that the checkpoint lacks. To rebuild it, give a run's "
        "folder whose env.env_wrapper lists the same wrappers as in training."
    )


def identities(wrappers: list[Mapping[str, Any]]) -> list[Any]:
    return [(each["type"], each["kwargs"]) for each in wrappers]


def _is_plain(wrapper: Mapping[str, Any]) -> bool:
    """A description puts functions, spaces and large arrays into text with brackets."""
    module, _, name = wrapper["type"].partition(":")
    is_stock = module.startswith(_STOCK) and name in gymnasium.wrappers.__all__
    texts = (value for key, value in wrapper["kwargs"].items() if isinstance(value, str) and key != "dtype")
    return is_stock and not any("<" in text or "(" in text for text in texts)


def _as_entry(wrapper: Mapping[str, Any]) -> dict[str, Any]:
    """A description has lists for arrays and tuples, and text for types and infinities."""

    def argument(key: str, value: object) -> object:
        if key == "dtype":
            return np.dtype(_short(str(value))).type
        if key.startswith(("min_", "max_")):
            return np.array(value, float)[()]
        if key == "padding_type" and isinstance(value, list):
            return np.array(value, np.float32)
        return tuple(value) if isinstance(value, list) else value

    return {"type": _short(wrapper["type"]), "kwargs": {key: argument(key, x) for key, x in wrapper["kwargs"].items()}}


def _stub_like_config(saved: SavedPolicy) -> StubEnv:
    """Without a record of the raw spaces, the env is built once to tell them."""
    named = [*map(_name, _entries(saved))]
    if live := [name for name in named if markers({"name": name})]:
        raise ConfigError(f"Its {_short(live[0])} was a live object from Python, which could not be saved.")
    plain = {"env_wrapper": [], "act_scale": False, "use_mask": False}
    if "env" not in saved.config and (own := [name for name in named if ":" in name]):
        raise ConfigError(f"Its {own[0]} is code that a checkpoint may not run. Name the run's folder.")
    with contextlib.closing(make_env(saved.with_arrays(stored_section(saved, plain)) | plain)) as env:
        return StubEnv(env.observation_space, env.action_space, env.spec.max_episode_steps if env.spec else None)


def _around(stub: StubEnv, entries: list[Any]) -> gymnasium.Env:
    env: gymnasium.Env = gymnasium.wrappers.TimeLimit(stub, stub.limit) if stub.limit else stub
    for entry in entries:
        try:
            env = wrap_env(env, {"env_wrapper": [entry]})
        except Exception as error:
            name = _short(_name(entry))
            raise ConfigError(
                f"Its {name} cannot be built without the env ({type(error).__name__}: {error})."
            ) from error
    return env
