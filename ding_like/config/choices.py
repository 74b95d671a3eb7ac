"""Which settings the user chose, as against those that a default or a shipped config filled in."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from easydict import EasyDict

from ding_like.config.tree import ABSENT, ConfigTree, Key, SpacePair, copy_tree, lookup, put
from ding_like.utils.objects import instance_dict


@dataclass
class Choices:
    """Where the settings of a loaded config came from, and what has been done with it. It is never saved."""

    loaded: dict[str, Any]
    """The settings as we left them, from which a script's edits show."""
    written: set[Key] = field(default_factory=set)
    """The keys in the user's own file or dict."""
    overridden: set[Key] = field(default_factory=set)
    is_di_engines: bool = False
    spaces: SpacePair = ()
    """The observation and action spaces, if the config names an env or data."""
    warm_start: str | None = None
    """The `init_from` whose settings the config has taken over."""
    taken: dict[Key, Any] = field(default_factory=dict)
    """The settings that this has changed, as they were before."""
    loaded_start: str | None = None
    """The `init_from` whose weights a task has loaded."""
    saved_as: str | None = None
    """The file that `compile_config` wrote."""
    prepared: tuple[str, Path] | None = None
    """The `exp_name` that `compile_config` claimed, and the directory that it starts from."""
    builds_pipeline: bool = False
    """Whether the pipeline is the config's, and not a script's."""
    first_seed: int | None = None
    """The seed when the run was prepared."""
    announced: set[str] = field(default_factory=set)


@dataclass(frozen=True)
class Reading:
    """A config, and its settings at the time when a middleware was built from it."""

    cfg: Mapping[str, Any]
    settings: dict[str, Any]


def choices_of(cfg: ConfigTree) -> Choices:
    """All of a config that was put together by hand counts as written by the user."""
    if "_choices" not in vars(cfg):
        attach_choices(cfg, Choices(copy_tree(cfg), set(keys_in(cfg))))
    choices: Choices = vars(cfg)["_choices"]
    return choices


def attach_choices(cfg: ConfigTree, choices: Choices) -> None:
    vars(cfg)["_choices"] = choices  # As an attribute only, it is not taken for a setting.


def inherited_choices(source: object) -> Choices | None:
    """Return the choices behind a source that is itself a loaded config, with its edits among the overrides."""
    if not isinstance(source, EasyDict) or "_choices" not in vars(source):
        return None
    choices = choices_of(source)
    edited = set(differing_keys(choices.loaded, copy_tree(source)))
    return Choices({}, choices.written, choices.overridden | edited, choices.is_di_engines)


def is_edited(cfg: ConfigTree, key: Key) -> bool:
    return not is_same(lookup(choices_of(cfg).loaded, key), copy_tree(lookup(cfg, key)))


def is_overridden(cfg: ConfigTree, key: Key) -> bool:
    """Whether an override, or an edit of the loaded config, set `key` or something under it."""
    return _touches(choices_of(cfg).overridden, key) or is_edited(cfg, key)


def is_chosen(cfg: ConfigTree, key: Key) -> bool:
    return _touches(choices_of(cfg).written, key) or is_overridden(cfg, key)


def is_meant_for_us(cfg: ConfigTree, key: Key) -> bool:
    """`is_chosen`, except that DI-engine's configs are full of keys that do nothing there either."""
    return is_overridden(cfg, key) if choices_of(cfg).is_di_engines else is_chosen(cfg, key)


def is_spelt_out(cfg: ConfigTree) -> bool:
    """Whether the source was a saved config, which has every key, chosen or not."""
    return {("version",), ("policy", "import_names"), ("runtime", "resume")} <= choices_of(cfg).written


def fill_in(cfg: ConfigTree, key: Key, value: object) -> None:
    """Change a setting on the user's behalf."""
    put(cfg, key, value)
    put(choices_of(cfg).loaded, key, copy_tree(value))


def note_reader(user: object, cfg: Mapping[str, Any]) -> None:
    """Remember what a middleware was built from, so that a later edit of `cfg` is not taken to have reached it."""
    vars(user)["_reading"] = Reading(cfg, copy_tree(cfg))


def reading_of(middleware: object) -> Reading | None:
    return instance_dict(middleware).get("_reading")


def keys_in(tree: object, where: Key = ()) -> Iterator[Key]:
    """Yield the key of each setting. A list or an empty section is one setting."""
    if isinstance(tree, Mapping) and (tree or not where):
        for name in tree:
            yield from keys_in(tree[name], (*where, name))
    else:
        yield where


def differing_keys(old: object, new: object, where: Key = ()) -> Iterator[Key]:
    """Yield the settings in which two trees differ. There is no telling whether live objects do."""
    if isinstance(old, dict) and isinstance(new, dict):
        for name in {**old, **new}:
            yield from differing_keys(old.get(name, ABSENT), new.get(name, ABSENT), (*where, name))
    elif not _same(old, new):
        yield where


def is_same(old: object, new: object) -> bool:
    return next(differing_keys(old, new), None) is None


def _same(old: object, new: object) -> bool:
    if isinstance(old, list | tuple) and isinstance(new, list | tuple):
        return len(old) == len(new) and all(map(is_same, old, new))
    plain = [isinstance(side, dict | list | tuple | str | int | float | None) or side is ABSENT for side in (old, new)]
    if not all(plain):
        return not any(plain)
    return bool(old == new or (old != old and new != new))


def _touches(keys: set[Key], key: Key) -> bool:
    return any(each[: len(key)] == key[: len(each)] for each in keys)
