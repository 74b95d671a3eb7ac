"""Telling apart several middleware of one class, so that each gets its own state back in whatever order they stand."""

import functools
import inspect
import itertools
import zlib
from collections import deque
from collections.abc import Mapping, Sequence
from enum import Enum
from pathlib import PurePath
from typing import Any

import numpy as np
import torch

from ding_like.framework.declarations import declared
from ding_like.framework.state.initial import PLAIN
from ding_like.framework.user_code import is_stock, is_users, variables_of

Traits = dict[str, int]
"""A checksum for each thing that a middleware was built with."""

ENTRY_NAME = "_entry_name"
"""The attribute that holds the `name` of a config's entry."""
_SETTING, _DEPTH, _MOST_ITEMS = "=", 3, 100


def traits_of(middleware: Any) -> Traits:
    """Describe a middleware before it has run. Numbers and text get a mark: unlike weights, they are never random."""
    kind = type(middleware)
    traits = {"class": zlib.crc32((vars(kind).get("state_key") or kind.__qualname__).encode())}
    is_ours = is_stock(middleware) and not isinstance(middleware, functools.partial)
    for name, value in _parts(middleware).items():
        is_setting = _is_setting(value) and not is_ours and name not in declared(middleware, "state")
        traits[_SETTING * is_setting + name] = zlib.crc32(_described(value, _DEPTH).encode(errors="replace"))
    return traits


def pair_up(saved: Sequence[Traits], live: Sequence[Traits]) -> tuple[list[int], bool]:
    """Return for each saved middleware the live one that is most like it, and whether that is certain."""
    likeness = [[_likeness(old, new) for new in live] for old in saved]
    pairs = itertools.product(range(len(saved)), repeat=2)
    chosen: dict[int, int] = {}
    for old, new in sorted(pairs, key=lambda pair: (-likeness[pair[0]][pair[1]], pair[0] != pair[1])):
        if old not in chosen and new not in chosen.values():
            chosen[old] = new
    is_open = any(
        likeness[a][chosen[b]] + likeness[b][chosen[a]] >= likeness[a][chosen[a]] + likeness[b][chosen[b]]
        and _settings(saved[a]) != _settings(saved[b])
        for a, b in itertools.combinations(chosen, 2)
    )
    return [chosen[old] for old in range(len(saved))], not is_open


def _likeness(old: Traits, new: Traits) -> int:
    same = [key for key in old if old[key] == new.get(key)]
    return sum(10**6 if key.endswith(ENTRY_NAME) else 10**3 if _SETTING in key else 1 for key in same)


def _settings(traits: Traits) -> Traits:
    return {key: value for key, value in traits.items() if _SETTING in key}


def _parts(value: Any) -> Mapping[str, Any]:
    if isinstance(value, functools.partial):
        return {"func": value.func, "args": value.args, **value.keywords, **vars(value)}
    if inspect.isfunction(value):
        return {"code": (value.__qualname__, value.__code__.co_names, value.__code__.co_consts), **variables_of(value)}
    slots = (name for base in type(value).__mro__ for name in vars(base).get("__slots__", ()))
    return {name: getattr(value, name, None) for name in slots} | dict(getattr(value, "__dict__", {}))


def _is_setting(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return all(type(item) in PLAIN for item in value[:_MOST_ITEMS])
    return type(value) in PLAIN or isinstance(value, Enum | PurePath | np.generic)


def _described(value: Any, depth: int) -> str:
    if type(value) in PLAIN or isinstance(value, Enum | np.generic):
        return repr(value)
    if isinstance(value, PurePath):
        return str(value)
    if isinstance(value, torch.Tensor | np.ndarray):
        # A network's first weights follow the order of building, not the middleware.
        is_data = not isinstance(value, torch.nn.Parameter) and 0 < np.prod(value.shape) <= _MOST_ITEMS
        return f"{tuple(value.shape)}{value.tolist() if is_data else ''}"
    if isinstance(value, torch.nn.Module):
        return str([(name, _described(each, 0)) for name, each in value.named_parameters()])
    if isinstance(value, type) or (inspect.isroutine(value) and not inspect.isfunction(value)):
        return value.__qualname__
    items: Any = ()
    if isinstance(value, list | tuple | deque):
        items = enumerate(value)
    elif isinstance(value, Mapping):
        items = value.items()
    elif isinstance(value, set | frozenset):
        items = enumerate(sorted(repr(item) for item in value if type(item) in PLAIN))
    elif isinstance(value, functools.partial) or is_users(value):
        items = _parts(value).items()
    first = itertools.islice(items, _MOST_ITEMS if depth else 0)
    return f"{type(value).__name__}{[(_described(key, 0), _described(item, depth - 1)) for key, item in first]}"
