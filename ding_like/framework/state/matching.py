"""Telling apart several middleware of one class, so that each gets its own state back in whatever order they stand."""

import functools
import inspect
import itertools
import zlib
from collections import deque
from collections.abc import Iterable, Mapping, Sequence
from enum import Enum
from pathlib import PurePath

import numpy as np
import torch

from ding_like.framework.declarations import declared
from ding_like.framework.state.initial import PLAIN
from ding_like.framework.user_code import attributes_of, is_stock, is_users
from ding_like.utils.bytecode import identity_of, variables_of

Fingerprint = dict[str, int]
"""A checksum for each thing that a middleware was built with."""

ENTRY_NAME = "_entry_name"
"""The attribute that holds the `name` of a config's entry."""
_SETTING, _DEPTH, _MOST_ITEMS = "=", 3, 100


def fingerprint_of(middleware: object) -> Fingerprint:
    """Describe a middleware before it has run. Numbers and text get a mark: unlike weights, they are never random."""
    kind = type(middleware)
    fingerprint = {"class": zlib.crc32((vars(kind).get("state_key") or kind.__qualname__).encode())}
    is_ours = is_stock(middleware) and not isinstance(middleware, functools.partial)
    for name, value in _parts(middleware).items():
        is_setting = _is_setting(value) and not is_ours and name not in declared(middleware, "state")
        fingerprint[_SETTING * is_setting + name] = zlib.crc32(_described(value, _DEPTH).encode(errors="replace"))
    return fingerprint


def pair_up(saved: Sequence[Fingerprint], live: Sequence[Fingerprint]) -> tuple[list[int], bool]:
    """Return for each saved middleware the live one that is most like it, and whether that is certain."""
    similarity = [[_similarity(old, new) for new in live] for old in saved]
    pairs = itertools.product(range(len(saved)), repeat=2)
    chosen: dict[int, int] = {}
    for old, new in sorted(pairs, key=lambda pair: (-similarity[pair[0]][pair[1]], pair[0] != pair[1])):
        if old not in chosen and new not in chosen.values():
            chosen[old] = new
    is_ambiguous = any(
        similarity[a][chosen[b]] + similarity[b][chosen[a]] >= similarity[a][chosen[a]] + similarity[b][chosen[b]]
        and _settings(saved[a]) != _settings(saved[b])
        for a, b in itertools.combinations(chosen, 2)
    )
    return [chosen[old] for old in range(len(saved))], not is_ambiguous


def _similarity(old: Fingerprint, new: Fingerprint) -> int:
    same = [key for key in old if old[key] == new.get(key)]
    return sum(10**6 if key.endswith(ENTRY_NAME) else 10**3 if _SETTING in key else 1 for key in same)


def _settings(fingerprint: Fingerprint) -> Fingerprint:
    return {key: value for key, value in fingerprint.items() if _SETTING in key}


def _parts(value: object) -> Mapping[str, object]:
    if isinstance(value, functools.partial):
        return {"func": value.func, "args": value.args, **value.keywords, **vars(value)}
    if inspect.isfunction(value):
        return {"code": identity_of(value), **variables_of(value)}
    return attributes_of(value)


def _is_setting(value: object) -> bool:
    if isinstance(value, list | tuple):
        return all(type(item) in PLAIN for item in value[:_MOST_ITEMS])
    return type(value) in PLAIN or isinstance(value, Enum | PurePath | np.generic)


def _described(value: object, depth: int) -> str:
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
    items: Iterable[tuple[object, object]] = ()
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
