"""Nested settings: copying, merging, and the EasyDict that scripts get."""

import copy
from collections.abc import Hashable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import PurePath
from typing import TYPE_CHECKING, Any

import numpy as np
from easydict import EasyDict

from ding_like.config.limits import MAX_DEPTH, TOO_DEEP
from ding_like.config.problems import show
from ding_like.config.schema import CollectConfig, EnvConfig, LearnConfig, ManagerConfig, PolicyConfig, Section
from ding_like.config.schema.runtime import RuntimeConfig
from ding_like.utils.errors import ConfigError
from ding_like.utils.objects import is_named_tuple

Key = tuple[Any, ...]
"""The way to a setting, such as ("policy", "learn", "batch_size")."""
SpacePair = tuple["Space[Any]", ...]
"""The observation and action spaces, or nothing if they are not known."""

ABSENT: Any = object()
_DICT_MEMBERS = frozenset(dir(EasyDict))
_FIXED: dict[tuple[int, Any], Key] = {}
"""The settings of the run under way, by their section's id and their name."""

if TYPE_CHECKING:
    from gymnasium import Space

    class _EasyDict(dict[Any, Any]):
        """easydict has no type information. A section's keys depend on the algorithm and the env."""

        def __getattr__(self, name: str) -> Any: ...
        def __setattr__(self, name: str, value: object) -> None: ...

else:
    _EasyDict = EasyDict


class ConfigTree(_EasyDict):
    """A config, or a section of one. It is an EasyDict, so `cfg.policy` and `cfg["policy"]` are the same.

    A key with the name of a dict method, such as `items`, can be read only as `tree["items"]`.
    """

    def __setitem__(self, key: Hashable, value: object) -> None:
        if (id(self), key) in _FIXED and value != self.get(key):
            raise ConfigError(
                f"cfg.{dotted(_FIXED[id(self), key])} cannot change during task.run(): the run has read it, and would "
                "not notice. Give it as a schedule, resume with the new value, or change a copy of cfg."
            )
        if type(value) is dict:
            value = ConfigTree(value)
        if key in _DICT_MEMBERS:
            dict.__setitem__(self, key, value)
        else:
            super().__setitem__(key, value)

    if not TYPE_CHECKING:  # mypy looks for a method that is defined under this name.
        __setattr__ = __setitem__


if TYPE_CHECKING:
    # For editors and type checkers, a section has the fields of its schema. At run time each is a ConfigTree.
    class _ManagerSection(ConfigTree, ManagerConfig): ...  # type: ignore[misc]

    class _RuntimeSection(ConfigTree, RuntimeConfig): ...  # type: ignore[misc]

    class _EnvSection(ConfigTree, EnvConfig):  # type: ignore[misc]
        manager: _ManagerSection

    class _LearnSection(ConfigTree, LearnConfig): ...  # type: ignore[misc]

    class _CollectSection(ConfigTree, CollectConfig):  # type: ignore[misc]
        n_episode: int | Any

    class _PolicySection(ConfigTree, PolicyConfig):  # type: ignore[misc]
        type: str
        model: ConfigTree
        learn: _LearnSection
        collect: _CollectSection

    class CompleteConfig(ConfigTree):
        """The `cfg` that scripts get. It has the other sections of its kind of run too, such as `data`."""

        """The type of a loaded config, for annotations. At run time it is `ConfigTree`."""

        exp_name: str
        seed: int
        max_env_step: int | Any  # May be None, which a script that has set it should not have to test for.
        max_train_iter: int | Any
        env: _EnvSection
        policy: _PolicySection
        runtime: _RuntimeSection

else:
    CompleteConfig = ConfigTree


@contextmanager
def fixed(cfg: ConfigTree, keys: Iterable[Key]) -> Iterator[None]:
    """Within the block, refuse a change to these settings or to any under them."""
    sections, places, waiting = [], {}, [key for key in keys if lookup(cfg, key) is not ABSENT]
    for key in waiting:
        sections.append(lookup(cfg, key[:-1]))  # Kept alive, so that no other object gets the id.
        places[id(sections[-1]), key[-1]] = key
        if isinstance(value := lookup(cfg, key), dict):
            waiting += [(*key, name) for name in value]
    _FIXED.update(places)
    try:
        yield
    finally:
        for place in places:
            _FIXED.pop(place, None)


def key_of(text: str) -> Key:
    return tuple(text.split("."))


def dotted(key: Key) -> str:
    return ".".join(str(part)[:100] for part in key)


def entries(mapping: Mapping[Any, Any]) -> list[tuple[Any, Any]]:
    """Return a mapping's items, even from an EasyDict in which a key hides that method."""
    return list(dict.items(mapping) if isinstance(mapping, EasyDict) else mapping.items())


def copy_tree(value: object, *, copy_objects: bool = False, keep_tuples: bool = True, where: Key = ()) -> Any:
    """Return new dicts and lists, with NumPy scalars as numbers, paths as text and schema sections as dicts."""
    if len(where) > MAX_DEPTH:
        raise ConfigError(f"'{dotted(where[:4])}' {TOO_DEEP}.")

    def branch(name: Hashable, item: object) -> Any:
        return copy_tree(item, copy_objects=copy_objects, keep_tuples=keep_tuples, where=(*where, name))

    if isinstance(value, Section):
        value = {name: item for name, item in value}  # noqa: C416 (dict() would take a field named `keys` for a method)
    if isinstance(value, Mapping):
        return {_scalar(name): branch(name, item) for name, item in entries(value)}
    if isinstance(value, list | tuple) and not is_named_tuple(type(value)):  # A named tuple is an object.
        as_they_are = are_scalars(value) and len(where) < MAX_DEPTH
        items = list(value) if as_they_are else [branch(index, item) for index, item in enumerate(value)]
        return tuple(items) if keep_tuples and isinstance(value, tuple) else items
    value = _scalar(value)
    if copy_objects:
        try:
            return copy.deepcopy(value)
        except Exception:  # A lock or an open file has no copy, and only the original is of use.
            return value
    return value


def are_scalars(items: Iterable[object]) -> bool:
    """A list may be a year's data, which is too long to visit item by item."""
    return {type(None), bool, int, float, str}.issuperset(map(type, items))


def _scalar(value: object) -> object:
    if isinstance(value, np.generic):
        return value.item()
    return str(value) if isinstance(value, PurePath) else value


def leaves(value: object, where: Key = ()) -> Iterator[tuple[Key, Any]]:
    if isinstance(value, dict | list | tuple):
        for name, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from leaves(item, (*where, name))
    else:
        yield where, value


def lookup(tree: object, key: Key, default: object = ABSENT) -> Any:
    for part in key:
        if not isinstance(tree, dict) or part not in tree:
            return default
        tree = tree[part]
    return tree


def take(tree: dict[Any, Any], key: Key) -> Any:
    """Remove and return a setting, or `ABSENT`. Sections that this leaves empty go too."""
    parent = lookup(tree, key[:-1])
    if not isinstance(parent, dict) or key[-1] not in parent:
        return ABSENT
    value = parent.pop(key[-1])
    if not parent and len(key) > 1:
        take(tree, key[:-1])
    return value


def put(tree: dict[Any, Any], key: Key, value: object) -> None:
    """Set a setting, adding the sections on the way to it."""
    for depth, part in enumerate(key[:-1], 1):
        if tree.get(part) is None:
            tree[part] = {}
        tree = tree[part]
        if not isinstance(tree, dict):
            raise ConfigError(f"{dotted(key[:depth])} should be a section of keys and values.")
    tree[key[-1]] = value


def settle(layer: dict[str, Any], home: Key, value: object, origin: str) -> None:
    """Put a value that was given under another spelling, `origin`, in its home."""
    present = lookup(layer, home, None)
    if present is not None and present != value:
        raise ConfigError(f"{origin} is {show(value)}, but {dotted(home)} is {show(present)}. Keep only the second.")
    put(layer, home, value)


def merge(base: object, layer: object, where: Key = ()) -> Any:
    """Return `layer` over `base`. Mappings merge key by key, `{}` empties one, and numbers reach into a list."""
    if not isinstance(layer, dict) or (where and not layer):
        return layer
    if isinstance(base, list | tuple) and all(isinstance(name, str) and name.isdecimal() for name in layer):
        items = dict(enumerate(base))
        if beyond := layer.keys() - map(str, items):
            raise ConfigError(
                f"There is no {dotted((*where, min(beyond)))}: the list has {len(base)} entries, counted from 0."
            )
        return (tuple if isinstance(base, tuple) else list)(merge(items, layer, where).values())
    if not isinstance(base, dict):
        return layer
    merged = dict(base)
    # An override spells every key as text.
    numbered = {str(name): name for name in base if isinstance(name, int)}
    for name, item in layer.items():
        name = name if name in base else numbered.get(name, name)
        merged[name] = merge(base.get(name), item, (*where, name))
    return merged
