"""Describing live values as data, or saying why that cannot be done."""

import functools
import inspect
import random
from collections import defaultdict, deque
from collections.abc import Iterable
from enum import Enum
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ding_like.framework.state.finite import require_finite
from ding_like.framework.state.initial import (
    MAPPINGS,
    PLAIN,
    TAG,
    InitialObjects,
    class_name,
    fields_of,
    is_record,
    optimisers_in,
)
from ding_like.utils.batch import Batch
from ding_like.utils.errors import CheckpointError
from ding_like.utils.objects import is_named_tuple
from ding_like.utils.state import Stateful, has_state_dict
from ding_like.utils.storage import is_plain_key, pack
from ding_like.utils.tree import tree_value_class

_STORED_AS_THEY_ARE = (np.ndarray, Batch, np.random.Generator, np.random.RandomState, random.Random)


class Encoder:
    """Gives plain data, or dicts that hold `TAG`. Arrays are not copied, so save the result at once.

    Mutable values are numbered in order, and one that occurs again is written as its number. With
    `copies`, as for what a `state_dict()` returns, every value is written in full. `origin` is the path of a value
    that is among the initial objects.
    """

    def __init__(self, initial: InitialObjects, copies: bool = False) -> None:
        self.initial, self.copies = initial, copies
        self._seen: dict[int, tuple[int, Any]] = {}
        self._origins_taken: set[str] = set()

    def encode_whole(self, value: object, where: str) -> Any:
        """Encode a value, or raise CheckpointError and leave no trace of it."""
        count, origins_taken = len(self._seen), set(self._origins_taken)
        try:
            return self._encode(value, where)
        except (CheckpointError, RecursionError) as error:
            while len(self._seen) > count:
                self._seen.popitem()
            self._origins_taken = origins_taken
            if isinstance(error, RecursionError):
                raise CheckpointError(f"Cannot save {where}: it is nested too deeply. Flatten it.") from None
            raise

    def _encode(self, value: object, where: str) -> Any:
        kind = type(value)
        if kind in PLAIN:
            return value
        if type(value) is tuple:
            return tuple(self._each(value, where))
        if (constant := self._constant(value, where)) is not None:
            return constant
        if self.copies:
            return self._mutable(value, where, None)
        if id(value) in self._seen:
            return {TAG: "again", "number": self._seen[id(value)][0]}
        self._seen[id(value)] = len(self._seen), value  # Holding the value keeps its id from being used again.
        return self._mutable(value, where, self.initial.path_of(value))

    def _each(self, items: Iterable[object], where: str) -> list[Any]:
        return [item if type(item) in PLAIN else self._encode(item, f"{where}[{i}]") for i, item in enumerate(items)]

    def _constant(self, value: object, where: str) -> dict[str, Any] | None:
        kind = type(value)
        if isinstance(value, np.generic) and value.dtype.kind in "biufcU" and not isinstance(value, Enum):
            return {TAG: "scalar", "dtype": value.dtype.str, "data": value.tobytes().hex()}
        if isinstance(value, Enum):
            return {TAG: "enum", "class": self._class(kind, where), "data": self._encode(value.value, where)}
        if isinstance(value, tuple) and is_named_tuple(kind):
            return {TAG: "named_tuple", "class": self._class(kind, where), "data": self._each(value, where)}
        if type(value) is frozenset:
            return {TAG: "frozenset", "data": self._each(value, where)}
        if type(value) is complex:
            return {TAG: "complex", "data": (value.real, value.imag)}
        if isinstance(value, Path):
            return {TAG: "path", "data": str(value)}
        if inspect.isroutine(value) or isinstance(value, type | functools.partial):
            if isinstance(value, type) and self.initial.find_class(class_name(value)) is value:
                return {TAG: "class", "class": class_name(value)}
            return {TAG: "original", "home": self._require_origin(self.initial.path_of(value), value, where)}
        return None

    def _mutable(self, value: object, where: str, origin: str | None) -> Any:
        kind = type(value)
        if has_state_dict(value):
            return self._object(value, where, origin)
        if isinstance(value, dict) and kind in MAPPINGS:
            return self._mapping(value, where, origin)
        if isinstance(value, list | set | deque) and kind in (list, set, deque):
            items = self._each(value, where)
            if kind is list and origin is None:
                return items
            maxlen = value.maxlen if isinstance(value, deque) else None
            return {TAG: kind.__name__, "home": origin, "data": items, "maxlen": maxlen}
        if kind in _STORED_AS_THEY_ARE:
            pack(value, where)
            return value if origin is None else {TAG: "stored", "home": origin, "data": value}
        if isinstance(value, torch.Tensor) and kind in (torch.Tensor, torch.nn.Parameter):
            return self._tensor(value, origin)
        if type(value) is torch.Generator:
            return {TAG: "torch_generator", "home": origin, "data": value.get_state(), "device": str(value.device)}
        if is_record(kind):
            name = self._class(kind, where)
            fields = {key: self._encode(item, f"{where}.{key}") for key, item in fields_of(value).items()}
            return {TAG: "record", "home": origin, "class": name, "data": fields}
        if kind.__module__.startswith("treevalue") and kind is tree_value_class():
            return self._treevalue(value, where)
        raise CheckpointError(
            f"Cannot save {where}, a {kind.__name__}. Use numbers, text, arrays, tensors, random generators, "
            "dataclasses and standard containers, or give the object state_dict() and load_state_dict()."
        )

    def _treevalue(self, tree: Any, where: str) -> dict[str, Any]:
        return {TAG: "treevalue", "data": {key: self._encode(item, f"{where}.{key}") for key, item in tree.items()}}

    def _object(self, value: Stateful, where: str, origin: str | None) -> dict[str, Any]:
        if origin is None and not self.copies and type(self.initial.at.get(where)) is type(value):
            origin = self.initial.path_of(self.initial.at[where])  # A replacement, such as a fresh optimiser.
        origin = self._require_origin(None if origin in self._origins_taken else origin, value, where)
        self._origins_taken.add(origin)
        state, gradients, learns, optimisers = value.state_dict(), {}, {}, {}
        if isinstance(value, torch.nn.Module):
            require_finite(value, where.removesuffix(".state_dict"))
            state = dict(state)
            gradients = {name: each.grad for name, each in value.named_parameters() if each.grad is not None}
            learns = {name: each.requires_grad for name, each in value.named_parameters()}
            optimisers = optimisers_in(value)
        encode = Encoder(self.initial, copies=True)._encode
        return {
            TAG: "object",
            "home": origin,
            "object": encode(state, f"{where}.state_dict()"),
            "gradients": gradients,
            "learns": learns,
            "optimisers": {path: encode(each.state_dict(), f"{where}.{path}") for path, each in optimisers.items()},
        }

    def _mapping(self, value: dict[object, object], where: str, origin: str | None) -> dict[Any, Any]:
        items = [
            item if type(item) in PLAIN else self._encode(item, f"{where}[{key!r}]") for key, item in value.items()
        ]
        if type(value) is dict and origin is None and TAG not in value and all(map(is_plain_key, value)):
            return dict(zip(value, items, strict=True))
        factory = value.default_factory if type(value) is defaultdict else None
        return {
            TAG: "mapping",
            "home": origin,
            "class": class_name(type(value)),
            "values": items,
            "keys": self._each(value, f"{where}.keys()"),
            "factory": self._encode(factory, f"{where}.default_factory"),
        }

    def _tensor(self, value: torch.Tensor, origin: str | None) -> Any:
        is_parameter, learns = type(value) is torch.nn.Parameter, value.is_leaf and value.requires_grad
        if origin is None and value.is_cpu and not is_parameter and not learns:
            return value
        facts = {"device": str(value.device), "parameter": is_parameter, "learns": learns}
        return {TAG: "tensor", "home": origin, "data": value, "gradient": value.grad if learns else None, **facts}

    def _class(self, kind: type, where: str) -> str:
        if self.initial.find_class(class_name(kind)) is not kind:
            raise CheckpointError(
                f"Cannot save {where}: a resume would not find its class, {kind.__qualname__}. Define that at the "
                "top level of a module."
            )
        return class_name(kind)

    def _require_origin(self, origin: str | None, value: object, where: str) -> str:
        if origin is None:
            raise CheckpointError(
                f"Cannot save {where}: a resume could not rebuild this {type(value).__name__}. Create it before "
                "task.run(), in an attribute that `state` lists or in a key given to ctx.keep."
            )
        return origin
