"""The attributes of an env or a wrapper, as checksums that tell a change and as values that a snapshot can hold."""

import inspect
import itertools
import operator
import pickle
import random
import sys
import sysconfig
import zlib
from collections import deque
from collections.abc import Mapping
from contextlib import suppress
from enum import Enum
from functools import cache, partial
from types import ModuleType, SimpleNamespace
from typing import Any

import gymnasium
import numpy as np
import torch
from easydict import EasyDict
from gymnasium.wrappers.utils import RunningMeanStd

from ding_like.config.tree import ConfigTree
from ding_like.envs.single.adapter import has_instance_vars
from ding_like.envs.single.description import NOTES
from ding_like.envs.single.masks import MASK_KEYS
from ding_like.envs.single.user_code import methods_of
from ding_like.utils.bytecode import closure_of, read_code
from ding_like.utils.objects import has_methods, instance_dict, module_of
from ding_like.utils.storage import is_plain_key

GENERATORS = (np.random.Generator, np.random.RandomState, random.Random)
SCALARS = (type(None), bool, int, float, str, bytes)
# What a layer holds about its own construction, or about Gymnasium's checks.
_NOT_STATE = {"_saved_kwargs", "_cached_spec", "_metadata", "_max_episode_steps", MASK_KEYS, *NOTES}
_NOT_STATE |= {"_previous_data", "checked_reset", "checked_step", "checked_data_reuse", "checked_render"}
_FIXED = (type, partial, ModuleType, np.ufunc, np.dtype, gymnasium.Space, EasyDict, ConfigTree)
_COMPUTE_ONLY = {"numpy", "torch", "gymnasium", "math", "random", "time", "collections", "copy", "ding_like"}
_LIBRARIES = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))
# An env may hold a whole dataset, which every snapshot would otherwise read.
_MOST_ENTRIES, _MOST_ITEMS, _MOST_VALUES = 2**20, 2000, 50_000


def attributes_of(layer: object, inner: object = None) -> dict[str, Any]:
    """Return what may be state, which the `inner` layer is not."""
    slots = {name: getattr(layer, name) for name in _slots_of(layer) if hasattr(layer, name)}
    held = (instance_dict(layer) | slots).items()
    return {name: value for name, value in held if _is_state(name, value) and (value is not inner or inner is None)}


def _slots_of(value: object) -> list[str]:
    own = (vars(base) for base in type(value).__mro__ if "__slots__" in vars(base))
    return [name for members in own for name, each in members.items() if inspect.ismemberdescriptor(each)]


def set_attributes(target: object, values: Mapping[str, Any]) -> None:
    """Undo `attributes_of`, past any `__setattr__`."""
    for name, value in values.items():
        if name in _slots_of(target):
            object.__setattr__(target, name, value)
        else:
            vars(target)[name] = value


def _is_state(name: str, value: object) -> bool:
    return name not in _NOT_STATE and not inspect.isroutine(value) and not isinstance(value, _FIXED)


def shared_variables(layer: object, with_methods: bool) -> dict[str, Any]:
    """Return the globals, class attributes and enclosed variables that a layer's functions use while it runs."""
    kind, shared = type(layer), dict[str, Any]()
    given = filter(inspect.isfunction, instance_dict(layer).values())
    for each in (*given, *(methods_of(kind) if with_methods else ())):
        if each.__name__ not in ("__init__", "close", "render") and _is_users(str(each.__module__), package_of(kind)):
            for scope in (each.__globals__, *map(vars, kind.__mro__)):
                shared |= {name: scope[name] for name in read_code(each).names if name in scope}
            shared |= closure_of(each)
    values = {name: value for name, value in shared.items() if not isinstance(value, gymnasium.Env)}
    return {name: value for name, value in values.items() if _is_state(name, value) and not callable(value)}


def reaches_outside(layer: object, inner: object) -> bool:
    """Whether the layer holds an object, or uses a library, that may keep things for it out of our sight."""
    package, held = package_of(type(layer)), attributes_of(layer, inner)
    if held.keys() - checksums(held, package).keys() - {"spec"}:
        return True
    methods = [each for each in methods_of(type(layer)) if _is_users(each.__module__, package)]
    used = (each.__globals__.get(name) for each in methods for name in read_code(each).names)
    homes = {each.__name__ if inspect.ismodule(each) else _module_of(each) for each in used} - {None}
    return bool({str(home).partition(".")[0] for home in homes - {type(layer).__module__}} - _COMPUTE_ONLY)


def _module_of(value: object) -> str | None:
    return module_of(value) if callable(value) else None


def package_of(kind: type) -> str:
    return kind.__module__.partition(".")[0]


@cache
def _is_users(module: str, package: str) -> bool:
    """Whether a module is the user's own, or belongs to the env's `package`."""
    if (top := module.partition(".")[0]) in {"ding_like", "gymnasium", *sys.stdlib_module_names} - {"__main__"}:
        return False
    return top == package or not (getattr(sys.modules.get(module), "__file__", None) or "").startswith(_LIBRARIES)


def is_open(value: object, package: str) -> bool:
    """Whether `value` is an object whose attributes are all that there is to it."""
    if type(value) in (RunningMeanStd, SimpleNamespace):
        return True
    is_object = has_instance_vars(value) or bool(_slots_of(value))
    is_object = is_object and not isinstance(value, dict | list | tuple | Enum | torch.nn.Module)
    return is_object and _is_users(type(value).__module__, package)


def checksums(values: Mapping[str, Any], package: str) -> dict[str, int]:
    """Leave out what cannot be looked into, such as a simulator's handle."""
    return {name: _checksum(value, package) for name, value in values.items() if _opened(value, package) is not None}


def _checksum(root: object, package: str) -> int:
    total, waiting, met = 0, [root], dict[int, Any]()
    for _ in range(_MOST_VALUES):
        if not waiting:
            break
        value = waiting.pop()
        if id(value) not in met and (opened := _opened(value, package)) is not None:
            total = zlib.crc32(opened[0], total)
            waiting += opened[1]
            if opened[1] and type(value) is not tuple:  # Equal tuples may or may not be one object.
                met[id(value)] = value
    return total


def _opened(value: object, package: str) -> tuple[bytes, list[Any]] | None:
    """Return a value's own bytes, and the values in it."""
    with suppress(Exception):  # An unreadable value must cost neither the env nor a snapshot.
        return None if isinstance(value, np.memmap) else _open(value, package)
    return None


def _open(value: Any, package: str) -> tuple[bytes, list[Any]] | None:
    if isinstance(value, (*SCALARS, np.generic, Enum, itertools.count)):
        return repr(value).encode(errors="replace"), []
    if isinstance(value, torch.Tensor):
        return b"", [value.detach().flatten()[:: value.numel() // _MOST_ENTRIES + 1].double().cpu().numpy()]
    if isinstance(value, np.ndarray):
        sample = value.flat[:: value.size // (_MOST_ITEMS if value.dtype.hasobject else _MOST_ENTRIES) + 1]
        return (b"", list(sample)) if value.dtype.hasobject else (repr(value.shape).encode() + sample.tobytes(), [])
    if package_of(type(value)) == "pandas":
        return b"%d" % len(value), [value.iloc[:: len(value) // _MOST_ITEMS + 1].to_numpy()]
    if isinstance(value, np.random.Generator):
        return b"", [value.bit_generator.state]
    if isinstance(value, np.random.RandomState):
        return b"", [value.get_state()]
    if type(value) is random.Random:
        return pickle.dumps(value.getstate()), []
    if isinstance(value, dict | list | tuple | deque):
        items = value.items() if isinstance(value, dict) else value
        return b"%d" % len(value), list(itertools.islice(items, 0, None, len(value) // _MOST_ITEMS + 1))
    if isinstance(value, set | frozenset):  # Their order differs between processes.
        return repr(sorted(map(repr, filter(is_plain, value)))).encode(errors="replace"), []
    if isinstance(value, gymnasium.Wrapper):
        return b"", [value.unwrapped]
    if is_open(value, package):
        return b"", sorted(attributes_of(value).items(), key=operator.itemgetter(0))
    if type(value).__module__ == "builtins" and has_methods(value, "__length_hint__"):
        return b"%d" % operator.length_hint(value), []
    return None


def is_plain(value: Any, depth: int = 20) -> bool:
    """Whether a snapshot gives `value` back with the same type."""
    if type(value) is dict:
        return depth > 0 and all(is_plain_key(key) and is_plain(item, depth - 1) for key, item in value.items())
    if type(value) in (list, tuple, set, deque):
        return depth > 0 and all(is_plain(item, depth - 1) for item in value)
    if type(value) is np.ndarray or isinstance(value, np.generic):
        return value.dtype.kind in "biufc"
    return type(value) in (*SCALARS, *GENERATORS)


def contents_of(value: object, package: str) -> dict[Any, Any] | None:
    """Return the plain part of an object, or of a dict of another class, such as a Counter."""
    if isinstance(value, dict):
        return dict(value) if is_plain(dict(value)) else None
    if is_open(value, package):
        return {name: part for name, part in attributes_of(value).items() if is_plain(part)}
    return None


def refill(target: object, value: object) -> bool:
    """Give a container that others may hold too the contents of `value`. Returns whether that could be done."""
    if isinstance(target, dict | set) and isinstance(value, dict | set):
        target.clear()
        target.update(value)
    elif isinstance(value, list | deque) and isinstance(target, list | deque) and type(target) is type(value):
        target.clear()
        target.extend(value)
    elif type(target) is type(value) is np.ndarray and (target.shape, target.dtype) == (value.shape, value.dtype):
        target[...] = value
    else:
        return False
    return True
