"""The facts that a trace relies on. Each can spell itself as a Python expression, and make itself true again."""

import array
import dataclasses
import operator
import types
from collections import OrderedDict
from collections.abc import Callable, Collection, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ding_like.executor.guard.roles import native_base
from ding_like.utils.objects import own_name

MISSING: Any = type("Missing", (), {"__slots__": ()})()
NATIVE_GUARDS: Any = torch._C._dynamo.guards
"""Compiled into torch, and no part of the Python package of Dynamo, which takes seconds to import."""
Refer = Callable[[Any], str]
"""Gives the name by which an expression may refer to an object."""

_PLAIN_VALUES = (int, float, complex, str, bytes, np.generic, range, torch.device, types.MethodType)
_BUFFERS = (np.ndarray, bytearray, array.array)
_MOST_SPELT_OUT = 64


def same(now: Any, then: Any) -> bool:
    """Whether a new object can stand for an old one. Unlike `==`, this tells 1 from 1.0 and 0.0 from -0.0."""
    if now is then:
        return True
    if type(now) is not type(then) or not _may_be_rebuilt(then):
        return False
    if isinstance(then, float | complex | np.inexact):
        return repr(now) == repr(then)
    if isinstance(then, _PLAIN_VALUES):
        return bool(now == then)
    if isinstance(then, np.ndarray):
        return (now.shape, now.dtype, now.tobytes()) == (then.shape, then.dtype, then.tobytes())
    if isinstance(then, list | tuple):
        return same_items(now, then)
    now, then = (now, then) if isinstance(then, dict) else (vars(now), vars(then))
    return same_items(now, then) and same_items(now.values(), then.values())


def same_items(now: Collection[object], then: Collection[object]) -> bool:
    return len(now) == len(then) and (all(map(operator.is_, now, then)) or all(map(same, now, then)))


def _may_be_rebuilt(value: object) -> bool:
    kind = type(value)
    is_record = kind is types.SimpleNamespace or (dataclasses.is_dataclass(kind) and not callable(value))
    return is_record or kind in (list, tuple, dict, np.ndarray) or issubclass(kind, _PLAIN_VALUES)


def _may_be_copied(value: object) -> bool:
    """Whether something that stands for it could go on to change."""
    if type(value) is tuple:
        return any(map(_may_be_copied, value))
    return _may_be_rebuilt(value) and not issubclass(type(value), _PLAIN_VALUES)


@dataclasses.dataclass(eq=False)
class Check:
    name: str
    """What a user would call the value."""
    holder: Any
    key: Any = None
    value: Any = None
    is_incidental: bool = False
    """Whether it may be there only because of what else the process has run."""

    @property
    def takes_copies(self) -> bool:
        """Whether an equal list, dict or the like may replace the value. Private ones, as torch's, are not rebuilt."""
        key = own_name(self.key) or self.key
        return not (type(key) is str and key.startswith("_")) and _may_be_copied(self.value)

    def source(self, refer: Refer) -> str:
        raise NotImplementedError

    def _is(self, expression: str, value: object, refer: Refer) -> str:
        test = f"{expression} is {refer(value)}"
        if _may_be_rebuilt(value) and (self.takes_copies or not _may_be_copied(value)):
            return f"({test} or {refer(same)}({expression}, {refer(value)}))"
        return test

    def restore(self) -> None:
        """Undo a change that the traced step has made."""


class Entry(Check):
    """A dict has this value under this key, or none. Globals and most attributes are such entries."""

    def source(self, refer: Refer) -> str:
        holder, key = refer(self.holder), refer(self.key)
        if type(self.holder) not in (dict, OrderedDict):  # Its own methods may do anything.
            return self._is(f"dict.get({holder}, {key}, {refer(MISSING)})", self.value, refer)
        return f"{key} not in {holder}" if self.value is MISSING else self._is(f"{holder}[{key}]", self.value, refer)

    def restore(self) -> None:
        base = native_base(type(self.holder))
        if self.value is MISSING:
            base.pop(self.holder, self.key, None)
        else:
            base.__setitem__(self.holder, self.key, self.value)


@dataclasses.dataclass(eq=False)
class ClassEntry(Entry):
    kind: Any = None

    def restore(self) -> None:
        if self.value is MISSING:
            type.__delattr__(self.kind, self.key)
        else:
            type.__setattr__(self.kind, self.key, self.value)


class Presence(Check):
    def source(self, refer: Refer) -> str:
        holder, key = refer(self.holder), refer(self.key)
        return f"{key} in {holder}" if type(self.holder) is dict else f"dict.__contains__({holder}, {key})"


class Item(Check):
    """A list has this value at this index. Whatever changes the list has let it escape, so `Contents` undoes that."""

    def source(self, refer: Refer) -> str:
        return self._is(f"{refer(self.holder)}[{self.key}]", self.value, refer)


class Field(Check):
    """A slot, a closure's cell or the like has this value. The key is its descriptor."""

    def source(self, refer: Refer) -> str:
        if self.value is MISSING:
            return f"{refer(field_of)}({refer(self.holder)}, {refer(self.key)}) is {refer(MISSING)}"
        expression, name = f"{refer(self.key.__get__)}({refer(self.holder)})", self.key.__name__
        if getattr(type(self.holder), name, None) is self.key:
            expression = f"{refer(self.holder)}.{name}"
        return self._is(expression, self.value, refer)

    def restore(self) -> None:
        if self.value is MISSING:
            self.key.__delete__(self.holder)
        else:
            self.key.__set__(self.holder, self.value)


def field_of(holder: object, descriptor: Any) -> Any:
    try:
        return descriptor.__get__(holder, type(holder))
    except (AttributeError, ValueError):  # The second is an empty cell's.
        return MISSING


class Kind(Check):
    """An object is of this class."""

    def source(self, refer: Refer) -> str:
        return f"type({refer(self.holder)}) is {refer(self.value)}"

    def restore(self) -> None:
        object.__setattr__(self.holder, "__class__", self.value)


class Length(Check):
    def source(self, refer: Refer) -> str:
        return f"len({refer(self.holder)}) == {self.value}" if self.value else f"not {refer(self.holder)}"


class Contents(Check):
    """A container holds the same, in the same order. The value is a copy of it, of its native type."""

    @property
    def takes_copies(self) -> bool:
        return any(map(_may_be_copied, items_of(self.value)))

    def source(self, refer: Refer) -> str:
        holder, then, base = refer(self.holder), self.value, type(self.value)
        if isinstance(then, np.ndarray):
            form = f"{holder}.shape == {then.shape} and {holder}.dtype == {refer(then.dtype)}"
            return f"{refer(base.tobytes)}({holder}) == {refer(then.tobytes())} and {form}"
        if isinstance(then, (*_BUFFERS, set)):
            return f"{refer(base.__eq__)}({holder}, {refer(then)})"
        if type(self.holder) is base and not then:
            return f"not {holder}"
        if type(self.holder) is not base or len(then) > _MOST_SPELT_OUT:
            return f"{refer(same_items)}({refer(items_of)}({holder}), {refer(items_of(then))})"
        keys = list(then) if isinstance(then, dict) else range(len(then))
        outline = f"[*{holder}] == {refer(keys)}" if isinstance(then, dict) else f"len({holder}) == {len(then)}"
        return " and ".join([outline, *(self._is(f"{holder}[{refer(key)}]", then[key], refer) for key in keys)])

    def restore(self) -> None:
        base = type(self.value)
        if base in _BUFFERS:
            base.__setitem__(self.holder, ... if base is np.ndarray else slice(None), self.value)
            return
        base.clear(self.holder)
        if issubclass(base, dict):
            for key, value in self.value.items():
                base.__setitem__(self.holder, key, value)
        else:
            (base.update if base is set else base.extend)(self.holder, self.value)


def copy_of_contents(container: Any) -> Any:
    base = native_base(type(container))
    if base is np.ndarray:
        return np.array(container)
    if base is array.array:
        return base.__copy__(container)
    if issubclass(base, dict):
        return (OrderedDict if base is OrderedDict else dict)(base.items(container))
    return base(base.__iter__(container))


def items_of(container: Any) -> Sequence[Any]:
    """Return the objects that a container holds, keys included, without calling a subclass's methods."""
    base = native_base(type(container))
    if issubclass(base, dict):
        return [*base.keys(container), *base.values(container)]
    if base in _BUFFERS:
        return list(container.flat) if base is np.ndarray and container.dtype.hasobject else ()
    return list(base.__iter__(container))


class Cache(Contents):
    """A cached function still holds these results. It may gain others, as einops's does for each batch size."""

    def source(self, refer: Refer) -> str:
        now = f"map({refer(self.holder.get)}, {refer(list(self.value))})"
        return f"all(map({refer(operator.is_)}, {now}, {refer(list(self.value.values()))}))"

    def has_grown(self) -> bool:
        return len(self.holder) > len(self.value)

    def restore(self) -> None:
        """What it gained need not be taken back."""


class Tensors(Check):
    """These tensors lie where they did, with the same types, shapes, strides and `requires_grad`.

    A step reads their values from that memory, so those may change freely.
    """

    def source(self, refer: Refer) -> str:
        check = NATIVE_GUARDS.TensorGuards(*self.holder, dynamic_dims_sizes=None, dynamic_dims_strides=None).check
        places = [f"{refer(tensor.data_ptr)}() == {tensor.data_ptr()}" for tensor in self.holder]
        return " and ".join([f"{refer(check)}(*{refer(tuple(self.holder))})", *places])


class Setting(Check):
    """One of torch's global settings, which the holder returns, has this value."""

    def source(self, refer: Refer) -> str:
        return f"{refer(self.holder)}() is {refer(self.value)}"


class SavedTensor:
    """A tensor as it was before a step ran on trial."""

    def __init__(self, tensor: Tensor) -> None:
        # The trace, which may be under way, must not record this.
        with torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch():
            self.tensor, self.alias, self.values = tensor, tensor.data, tensor.data.clone()
            self.requires_grad, self.device = tensor.requires_grad, tensor.device.type

    def has_changed(self) -> bool:
        return not are_equal(self.alias, self.values)

    def has_moved(self) -> bool:
        return _layout(self.tensor) != _layout(self.alias) or self.tensor.requires_grad != self.requires_grad

    def restore(self) -> None:
        if self.has_moved():
            self.tensor.data = self.alias
            self.tensor.requires_grad_(self.requires_grad)
        if self.has_changed():
            self.alias.copy_(self.values)


def are_equal(a: Tensor, b: Tensor) -> bool:
    """NaN equals NaN here."""
    return (a.shape, a.dtype) == (b.shape, b.dtype) and (torch.equal(a, b) or torch.allclose(a, b, 0, 0, True))


def _layout(tensor: Tensor) -> tuple[Any, ...]:
    return tensor.data_ptr(), tensor.dtype, tensor.shape, tensor.stride()
