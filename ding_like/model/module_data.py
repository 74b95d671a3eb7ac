"""A module as plain data, tensors and import paths, so that a file can hold it without pickle."""

import enum
import sys
from collections import OrderedDict
from functools import reduce
from types import BuiltinFunctionType, FunctionType
from typing import Any

import numpy as np
import torch
from gymnasium import Space
from torch import Tensor, nn

from ding_like.spaces import space_from_dict, space_to_dict
from ding_like.utils.errors import ConfigError
from ding_like.utils.objects import instance_dict
from ding_like.utils.registry import RUN_AS_A_FILE, import_object

_SCALARS = (type(None), bool, int, float, str)
_SEQUENCES: dict[str, type] = {kind.__name__: kind for kind in (list, tuple, set, frozenset, torch.Size)}
_MAPPINGS: dict[str, type] = {kind.__name__: kind for kind in (dict, OrderedDict)}
_HEAP_TYPE = 1 << 9  # Of a class's flags: it is not built in, so its instances hide no state from Python.


class NotStorableError(ValueError):
    """Names the part of a module that plain data cannot describe."""


def import_path(value: object) -> str | None:
    """Return the `module:name` that leads to a class or a function. A lambda or a local class has none."""
    if not isinstance(value, type | FunctionType | BuiltinFunctionType) or "<" in value.__qualname__:
        return None
    module = value.__module__
    if module in RUN_AS_A_FILE:  # A notebook may have defined the name again, and a .py config is gone by now.
        return f"{module}:{value.__qualname__}"
    for name in (value.__qualname__, value.__name__):
        if reduce(lambda owner, part: getattr(owner, part, None), name.split("."), sys.modules.get(module)) is value:
            return f"{module}:{name}"
    return None


def module_to_data(module: nn.Module) -> list[Any]:
    """The result shares the module's tensors."""
    return _Writer().write(module, type(module).__name__)


def module_from_data(data: list[Any]) -> nn.Module:
    """This imports the module's classes, so `data` must be trusted as a config is."""
    return _Reader().read(data)


class _Writer:
    """Writes each value but a scalar as [kind, ...]. Tensors and objects are numbered, so that shared ones stay so."""

    def __init__(self) -> None:
        self._numbers: dict[int, int] = {}
        self._alive: list[object] = []  # An id is unique only while its object lives.

    def write(self, value: object, where: str) -> Any:
        kind = type(value)
        if kind in _SCALARS:
            return value
        if id(value) in self._numbers:
            return ["same", self._numbers[id(value)]]
        if isinstance(value, list | tuple | set | frozenset) and kind in _SEQUENCES.values():
            return [kind.__name__, [self.write(item, where) for item in value]]
        if isinstance(value, dict) and kind in _MAPPINGS.values():
            # torch's own tables, such as `_modules`, are no part of an attribute's name.
            places = {key: where if str(key).startswith("_") else f"{where}.{key}" for key in value}
            return [kind.__name__, [[self.write(each, places[key]) for each in (key, value[key])] for key in value]]
        if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biufc":
            return ["array", value]
        if isinstance(value, slice):
            return ["slice", self.write([value.start, value.stop, value.step], where)]
        if isinstance(value, torch.dtype):
            return ["import", str(value).replace(".", ":")]
        if isinstance(value, torch.device):
            return ["device", str(value)]
        if isinstance(value, Space):
            try:
                return ["space", space_to_dict(value)]
            except ConfigError:
                raise NotStorableError(f"{where} holds a {kind.__name__} space") from None
        if isinstance(value, enum.Enum) and (path := import_path(kind)):
            return ["import", f"{path}.{value.name}"]
        if path := import_path(value):
            return ["import", path]
        return self._numbered(value, where)

    def _numbered(self, value: object, where: str) -> list[Any]:
        kind, self._numbers[id(value)] = type(value), len(self._alive)
        self._alive.append(value)
        if isinstance(value, Tensor) and kind in (Tensor, nn.Parameter):
            return ["tensor", value.detach(), kind is nn.Parameter, value.requires_grad]
        is_python = all(base.__flags__ & _HEAP_TYPE for base in kind.__mro__[:-1])
        is_plain = is_python and kind.__reduce__ is object.__reduce__ and kind.__reduce_ex__ is object.__reduce_ex__
        if not is_plain or not (path := import_path(kind)):
            if "<locals>" in kind.__qualname__:
                raise NotStorableError(f"the class {kind.__name__} is defined inside a function")
            raise NotStorableError(f"{where} holds a {kind.__name__}")
        try:
            state = value.__getstate__() or {}
        except (RuntimeError, TypeError):  # Scripted and parametrised modules refuse.
            state = None
        if not isinstance(state, dict):
            raise NotStorableError(f"{where} is a {kind.__name__}, which does not give its state as a dict")
        return ["object", path, self.write(dict(state), where)]


class _Reader:
    def __init__(self) -> None:
        self._numbered: list[object] = []

    def read(self, data: Any) -> Any:
        match data:
            case ["same", number]:
                return self._numbered[number]
            case [kind, items] if kind in _SEQUENCES:
                return _SEQUENCES[kind]([self.read(item) for item in items])
            case [kind, pairs] if kind in _MAPPINGS:
                return _MAPPINGS[kind]((self.read(key), self.read(item)) for key, item in pairs)
            case ["array", array]:
                return array
            case ["slice", ends]:
                return slice(*self.read(ends))
            case ["device", name]:
                return torch.device(name)
            case ["space", space]:
                return space_from_dict(space)
            case ["import", path]:
                return import_object(path)
            case ["tensor", tensor, is_parameter, is_trained]:
                self._numbered.append(nn.Parameter(tensor, is_trained) if is_parameter else tensor)
                return self._numbered[-1]
            case ["object", path, state]:
                return self._object(import_object(path), state)
        return data

    def _object(self, kind: type, state: object) -> object:
        value: object = object.__new__(kind)
        self._numbered.append(value)
        if isinstance(value, nn.Module):
            nn.Module.__init__(value)  # A later torch may have tables that the stored state lacks.
        if hasattr(value, "__setstate__"):
            value.__setstate__(self.read(state))
        else:
            instance_dict(value).update(self.read(state))
        return value
