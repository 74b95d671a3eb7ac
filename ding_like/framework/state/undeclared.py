"""Noticing state that snapshots leave out.

It is reported and not saved: nothing tells a count that should go on from a clock or a cache that should not.
"""

import contextlib
import functools
import inspect
import itertools
import pickle
import random
import warnings
import zlib
from collections import deque
from collections.abc import Container, Iterator, Mapping, Sequence
from enum import Enum
from types import GeneratorType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np
import torch
from torch import nn

from ding_like.data import DequeBuffer
from ding_like.framework.context import Context
from ding_like.framework.declarations import declared, name_of
from ding_like.framework.state.initial import PLAIN, InitialObjects
from ding_like.framework.state.optimisers import is_optimiser, optimisers_in
from ding_like.framework.user_code import UserCode, is_stock, is_users, variables_of
from ding_like.utils.batch import Batch
from ding_like.utils.state import has_state_dict
from ding_like.utils.torch_internals import recomputed_attributes

_MODULE_INTERNALS = frozenset(vars(nn.Module()))
_PICKLED = (np.generic, np.random.Generator, np.random.RandomState, random.Random)
_NUMERIC = (np.ndarray, torch.Tensor, *_PICKLED)


class Undeclared:
    """Compares checksums of what the user's middleware hold with those from the start of the run."""

    def __init__(self, initial: InitialObjects) -> None:
        self._initial = initial
        self._first: dict[int, tuple[str, Any, dict[str, int]]] = {}
        self._covered: dict[int, Any] = {}
        """What is saved, or watched under a name of its own."""
        self._used: set[str] = set()
        """The names that the user's code uses, which are all that matters of a module."""
        self._saved_by_hand: set[str] = set()
        """The names that a user's `state_dict` uses."""

    def watch(self, members: Sequence[Any]) -> None:
        """Note how these members, and the networks that are saved, stand now, unless they were noted before."""
        models = [model for member in members if (model := getattr(member, "reward_model", None)) is not None]
        owners = [(name_of(each), each) for each in (*members, *models)]
        self._covered |= {id(each): each for each in (*members, *self._initial.at.values())}
        for home, network in self._initial.at.items():
            if isinstance(network, nn.Module):
                parts = *network.modules(), *network.parameters(), *network.buffers(), *optimisers_in(network).values()
                self._covered |= {id(part): part for part in parts}
                named = network.named_modules(prefix=home.removesuffix(".state_dict"))
                owners += [(name, module) for name, module in named if is_users(type(module))]
        owners += [behind for _, owner in owners for behind in self._behind(owner)]
        for name, owner in owners:
            if id(owner) not in self._first:
                self._first[id(owner)] = name, owner, self._checksums(owner)

    def _behind(self, owner: Any) -> list[tuple[str, Any]]:
        """Return the methods and helpers that an owner may run, and the classes and modules that they use."""
        methods = {name for kind in type(owner).__mro__ if not is_stock(kind) for name in vars(kind)}
        code = UserCode(owner, {"__call__", *(name for name in methods if not name.startswith("__"))})
        self._used |= code.names
        if savers := [name for name in ("state_dict", "get_extra_state") if hasattr(owner, name)]:
            self._saved_by_hand |= UserCode(owner, savers).names  # Of a plain function, these would be all its names.
        holders = code.holders.values()
        kinds = [base for each in holders for base in (each if isinstance(each, type) else type(each)).__mro__]
        return [
            *((function.__qualname__, function) for function in code.functions),
            *((kind.__name__, kind) for kind in kinds if code.is_own(kind) and not issubclass(kind, Enum)),
            *((module.__name__, module) for module in holders if isinstance(module, ModuleType)),
        ]

    def changes(self) -> list[str]:
        reasons = []
        for name, owner, first in self._first.values():
            now = self._checksums(owner)
            if changed := [key for key in first | now if first.get(key) != now.get(key)]:
                if inspect.isfunction(owner) or isinstance(owner, functools.partial):
                    what, cure = f"{', '.join(changed)} (in {name})", "Use ctx.keep, or a class with `state`"
                elif isinstance(owner, type | ModuleType):
                    what = ", ".join(f"{name}.{key}" for key in changed)
                    cure = "Keep it in an instance's attribute that `state` lists"
                else:
                    what = ", ".join(f"{name}.{key}" for key in changed)
                    methods = "get_extra_state" if isinstance(owner, nn.Module) else "state_dict"
                    cure = f"List it in a middleware's `state`, or return it from {methods}()"
                reasons.append(f"{what} changed during the run, but is not saved, and starts afresh. {cure}.")
        return list(dict.fromkeys(reasons))

    def _checksums(self, owner: Any) -> dict[str, int]:
        if isinstance(owner, type | ModuleType):
            variables = {name: value for name, value in vars(owner).items() if name in self._used and name[:2] != "__"}
        else:
            variables = dict(_unsaved_variables(owner))
        is_shared = isinstance(owner, type | ModuleType) or inspect.isfunction(owner)
        left_out = self._saved_by_hand if is_shared else ()
        return {name: checksum(value, self._covered) for name, value in variables.items() if name not in left_out}


def checksum(root: Any, covered: Container[int] = ()) -> int:
    """Return a checksum of a value and all that it holds, apart from the objects whose ids are `covered`."""
    total, waiting, met = 0, [root], dict[int, Any]()
    while waiting:
        value = waiting.pop()
        if type(value) in PLAIN:
            total = zlib.crc32(pickle.dumps(value), total)
        elif id(value) not in covered and id(value) not in met:
            met[id(value)] = value  # Holding the value keeps its id from being used again.
            total = zlib.crc32(type(value).__name__.encode(), total)
            with contextlib.suppress(Exception):  # An unreadable value must not cost the run its snapshot.
                content, parts = _open(value)
                total = zlib.crc32(content, total)
                waiting += parts
    return total


def _unsaved_variables(owner: Any) -> Mapping[str, Any]:
    if isinstance(owner, functools.partial):
        return {f"argument {number}": value for number, value in enumerate(owner.args)} | owner.keywords
    if inspect.isfunction(owner):
        return {} if is_stock(owner) else variables_of(owner) | vars(owner)
    if inspect.isroutine(owner) or _saves_itself(owner):
        return {}
    if hasattr(type(owner), "unsaved_attributes"):  # A policy, which tells the user's from ours.
        return owner.unsaved_attributes()
    left_out = {*declared(owner, "state"), *_stock_names(type(owner))}
    if isinstance(owner, nn.Module):
        left_out |= _MODULE_INTERNALS | recomputed_attributes(owner)
    return {name: value for name, value in _attributes(owner).items() if name not in left_out}


def _saves_itself(owner: Any) -> bool:
    """Whether its author chose what to save."""
    if not isinstance(owner, nn.Module):
        return has_state_dict(owner)
    own = (getattr(type(owner), name) for name in ("state_dict", "get_extra_state"))
    return any(each not in vars(nn.Module).values() and not is_stock(each) for each in own)


def _stock_names(kind: type) -> Iterator[str]:
    """Yield the names that our own base classes use. They declare what matters of those."""
    for base in filter(is_stock, kind.__mro__):
        for method in filter(inspect.isfunction, vars(base).values()):
            yield from method.__code__.co_names


def _attributes(value: Any) -> dict[str, Any]:
    slots = (name for base in type(value).__mro__ for name, each in vars(base).items() if _is_slot(base, each))
    return {name: getattr(value, name, None) for name in slots} | getattr(value, "__dict__", {})


def _is_slot(base: type, attribute: Any) -> bool:
    return "__slots__" in vars(base) and inspect.ismemberdescriptor(attribute)


def _open(value: Any) -> tuple[Any, list[Any]]:
    """Return a value's own bytes, and the values in it. Files, loggers, writers and the like have neither."""
    if isinstance(value, torch.Tensor):
        return value.detach().cpu().contiguous().view(-1).view(torch.uint8).numpy(), []
    if isinstance(value, np.ndarray):
        if isinstance(value, np.memmap):  # It may be far larger than the memory.
            return b"", []
        return (b"", list(value.flat)) if value.dtype.hasobject else (np.ascontiguousarray(value), [])
    if isinstance(value, _PICKLED):
        return pickle.dumps(value), []
    if isinstance(value, Enum | itertools.count):
        return repr(value).encode(), []
    if isinstance(value, GeneratorType):
        frame = value.gi_frame
        return b"", [] if frame is None else [frame.f_lasti, dict(frame.f_locals)]
    if isinstance(value, Iterator) and type(value).__module__ in ("builtins", "itertools"):
        with warnings.catch_warnings(action="ignore"):  # From Python 3.12, itertools warns of being pickled.
            return b"", list(value.__reduce__()[1:])
    if isinstance(value, torch.Generator):
        return b"", [value.get_state()]
    if isinstance(value, nn.Module):
        return b"", [*value.parameters(), *value.buffers()]
    if isinstance(value, DequeBuffer) or is_optimiser(value):
        return b"", [value.state_dict()]
    if isinstance(value, Batch):
        return b"", [value.arrays]
    if is_stock(type(value)) or isinstance(value, Context | type | ModuleType):
        return b"", []
    if isinstance(value, dict):
        return b"", [*dict.keys(value), *dict.values(value)]
    if isinstance(value, list | tuple | set | frozenset | deque):
        return b"", list(value)
    if isinstance(value, SimpleNamespace) or is_users(type(value)):
        return b"", [_attributes(value)]
    # Of a library's object, only what is surely data: a scaler's statistics, or the generator of a space.
    return b"", [part for part in _attributes(value).values() if isinstance(part, _NUMERIC)]
