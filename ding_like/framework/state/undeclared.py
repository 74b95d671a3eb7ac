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
from ding_like.framework.members import held
from ding_like.framework.state.initial import PLAIN, InitialObjects, Optimiser, optimisers_in
from ding_like.framework.user_code import UserCode, attributes_of, class_of, is_stock, is_users
from ding_like.utils.batch import Batch
from ding_like.utils.bytecode import names_in, variables_of
from ding_like.utils.state import has_state_dict
from ding_like.utils.torch_internals import recomputed_attributes

_MODULE_INTERNALS = frozenset(vars(nn.Module()))
_PICKLED = (np.generic, np.random.Generator, np.random.RandomState, random.Random)
_NUMERIC = (np.ndarray, torch.Tensor, *_PICKLED)


class Undeclared:
    """Compares checksums of what the user's middleware hold with those from the start of the run."""

    def __init__(self, initial: InitialObjects) -> None:
        self._initial = initial
        self._first: dict[int, tuple[str, object, dict[str, int]]] = {}
        self._covered: dict[int, object] = {}
        """What is saved, or watched under a name of its own."""
        self._used: set[str] = set()
        """The names that the user's code uses, which are all that matters of a module."""
        self._saved_by_hand: set[str] = set()
        """The names that a user's `state_dict` uses."""

    def watch(self, members: Sequence[object]) -> None:
        """Note how these members, and the networks that are saved, stand now, unless they were noted before."""
        models = [model for model in held(members, "reward_model", object) if model is not None]
        owners = [(name_of(each), each) for each in (*members, *models)]
        self._covered |= {id(each): each for each in (*members, *self._initial.at.values())}
        for path, network in self._initial.at.items():
            if isinstance(network, nn.Module):
                parts = *network.modules(), *network.parameters(), *network.buffers(), *optimisers_in(network).values()
                self._covered |= {id(part): part for part in parts}
                named = network.named_modules(prefix=path.removesuffix(".state_dict"))
                owners += [(name, module) for name, module in named if is_users(type(module))]
        owners += [part for _, owner in owners for part in self._code_of(owner)]
        for name, owner in owners:
            if id(owner) not in self._first:
                self._first[id(owner)] = name, owner, self._checksums(owner)

    def _code_of(self, owner: object) -> list[tuple[str, object]]:
        """Return the methods and helpers that an owner may run, and the classes and modules that they use."""
        methods = {name for kind in type(owner).__mro__ if not is_stock(kind) for name in vars(kind)}
        code = UserCode(owner, {"__call__", *(name for name in methods if not name.startswith("__"))})
        self._used |= code.names
        if has_state_dict(owner):
            self._saved_by_hand |= UserCode(owner, ["state_dict", "get_extra_state"]).names
        holders = code.holders.values()
        kinds = [base for each in holders for base in class_of(each).__mro__]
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
                    what, hint = f"{', '.join(changed)} (in {name})", "Use ctx.keep, or a class with `state`"
                elif isinstance(owner, type | ModuleType):
                    what = ", ".join(f"{name}.{key}" for key in changed)
                    hint = "Move it to an attribute of your middleware, and list that in `state`"
                else:
                    what = ", ".join(f"{name}.{key}" for key in changed)
                    methods = "get_extra_state" if isinstance(owner, nn.Module) else "state_dict"
                    hint = f"List it in a middleware's `state`, or return it from {methods}()"
                reasons.append(f"{what} changed during the run, but is not saved, so resuming resets it. {hint}.")
        return list(dict.fromkeys(reasons))

    def _checksums(self, owner: object) -> dict[str, int]:
        if isinstance(owner, type | ModuleType):
            variables = {name: value for name, value in vars(owner).items() if name in self._used and name[:2] != "__"}
        else:
            variables = dict(_unsaved_variables(owner))
        is_shared = isinstance(owner, type | ModuleType) or inspect.isfunction(owner)
        left_out = self._saved_by_hand if is_shared else ()
        return {name: checksum(value, self._covered) for name, value in variables.items() if name not in left_out}


def checksum(root: object, covered: Container[int] = ()) -> int:
    """Return a checksum of a value and all that it holds, apart from the objects whose ids are `covered`."""
    total, waiting, seen = 0, [root], dict[int, object]()
    while waiting:
        value = waiting.pop()
        if type(value) in PLAIN:
            total = zlib.crc32(pickle.dumps(value), total)
        elif id(value) not in covered and id(value) not in seen:
            seen[id(value)] = value  # Holding the value keeps its id from being used again.
            total = zlib.crc32(type(value).__name__.encode(), total)
            with contextlib.suppress(Exception):  # An unreadable value must not cost the run its snapshot.
                content, parts = _open(value)
                total = zlib.crc32(content, total)
                waiting += parts
    return total


def _unsaved_variables(owner: object) -> Mapping[str, object]:
    if isinstance(owner, functools.partial):
        return {f"argument {number}": value for number, value in enumerate(owner.args)} | owner.keywords
    if inspect.isfunction(owner):
        return {} if is_stock(owner) else variables_of(owner) | vars(owner)
    if inspect.isroutine(owner) or _saves_itself(owner):
        return {}
    if list_unsaved := getattr(type(owner), "unsaved_attributes", None):  # A policy tells the user's from ours.
        return list_unsaved(owner)
    left_out = {*declared(owner, "state"), *_stock_names(type(owner))}
    if isinstance(owner, nn.Module):
        left_out |= _MODULE_INTERNALS | recomputed_attributes(owner)
    return {name: value for name, value in attributes_of(owner).items() if name not in left_out}


def _saves_itself(owner: object) -> bool:
    """Whether its author chose what to save."""
    if not isinstance(owner, nn.Module):
        return has_state_dict(owner)
    own = (getattr(type(owner), name) for name in ("state_dict", "get_extra_state"))
    return any(each not in vars(nn.Module).values() and not is_stock(each) for each in own)


def _stock_names(kind: type) -> Iterator[str]:
    """Yield the names that our own base classes use, whose `state` lists all that matters. The rest are the user's."""
    for base in filter(is_stock, kind.__mro__):
        for method in filter(inspect.isfunction, vars(base).values()):
            yield from names_in(method)


def _open(value: object) -> tuple[Any, list[Any]]:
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
    if isinstance(value, DequeBuffer | Optimiser):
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
        return b"", [attributes_of(value)]
    # Of a library's object, only what is surely data: a scaler's statistics, or the generator of a space.
    return b"", [part for part in attributes_of(value).values() if isinstance(part, _NUMERIC)]
