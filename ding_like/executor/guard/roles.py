"""What an object is to a guard, judged by the native type under its Python classes. The unknown is opaque."""

import array
import collections
import enum
import functools
import operator
import os
import sys
import threading
import types
import weakref
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
from torch import Tensor

from ding_like.utils.objects import module_of, own_name


class Role(enum.Enum):
    CONSTANT = enum.auto()
    """It never changes, and leads to nothing that does."""
    WRAPPER = enum.auto()
    """It never changes, but what it holds may: a tuple, a bound method, a `partial`."""
    CONTAINER = enum.auto()
    TENSOR = enum.auto()
    OBJECT = enum.auto()
    """All its state is in attributes: an instance, a class, a module, a function."""
    OPAQUE = enum.auto()


CACHED_FUNCTION = type(functools.cache(abs))
NATIVE_METHODS = (types.MethodDescriptorType, types.WrapperDescriptorType, types.ClassMethodDescriptorType)
NATIVE_FIELDS = (types.MemberDescriptorType, types.GetSetDescriptorType)
NATIVE_FUNCTIONS = (types.BuiltinFunctionType, types.MethodWrapperType)

_TYPES: dict[Role, tuple[Any, ...]] = {
    Role.CONSTANT: (
        *(types.NoneType, int, float, complex, str, bytes, range, slice, types.EllipsisType, types.NotImplementedType),
        *(types.CodeType, types.GenericAlias, types.UnionType, *NATIVE_METHODS, *NATIVE_FIELDS),
        *(type(threading.Lock()), type(threading.RLock())),
    ),
    Role.WRAPPER: (
        *(tuple, frozenset, types.MethodType, *NATIVE_FUNCTIONS, property, staticmethod, classmethod, weakref.ref),
        *(functools.partial, CACHED_FUNCTION, operator.itemgetter, operator.attrgetter, operator.methodcaller),
        *(types.MappingProxyType, type({}.keys()), type({}.values()), type({}.items())),
    ),
    Role.CONTAINER: (dict, list, set, collections.deque, np.ndarray, bytearray, array.array),
    Role.TENSOR: (Tensor.__base__,),
    Role.OBJECT: (type, types.ModuleType, types.FunctionType, types.SimpleNamespace, threading.local, BaseException),
}

# Native code in these computes from its arguments alone. Elsewhere it may read a clock, a file or a generator.
_PURE = frozenset(
    {"builtins", "math", "cmath", "operator", "itertools", "functools", "collections", "heapq", "bisect", "struct"}
    | {"json", "re", "sre", "abc", "types", "typing", "decimal", "weakref", "warnings", "codecs", "string", "thread"}
    | {"array", "statistics", "numpy", "torch", "pydantic_core"}
)
_IMPURE = frozenset({"print", "input", "open", "eval", "exec", "breakpoint", "locals", "fromfile", "from_file"})
_IMPURE |= {"start_new_thread", "start_joinable_thread"}
# But for iterators and `_STATEFUL`, instances of these packages' other types are dtypes, functions and the like.
_PACKAGES_OF_CONSTANTS = {"numpy", "torch", "re", "decimal", "typing", "functools", "collections", "pydantic_core"}
_STATEFUL = frozenset({"Generator", "ScriptModule", "ScriptMethod", "ScriptObject", "StorageBase", "Future", "void"})
_LIBRARIES = frozenset({"ding_like", "numpy", "torch", *sys.stdlib_module_names})
_NOT_FOLLOWED = frozenset(
    {"abc", "typing", "typing_extensions", "torch.overrides", "torch._ops", "torch.autograd", "torch.autograd.graph"}
    | {"torch.autograd.grad_mode", "torch.utils._python_dispatch", "torch.utils.hooks"}
)
_HEAP_TYPE, _IMMUTABLE_TYPE = 1 << 9, 1 << 8
_T = TypeVar("_T")


def _cached(function: Callable[[Any], _T]) -> Callable[[Any], _T]:
    """Hides the type of `lru_cache`, for which mypy takes a class to be unhashable."""
    return functools.lru_cache(maxsize=1024)(function)


def is_fixed(kind: type) -> bool:
    """Whether a class refuses new attributes, as built-in ones do."""
    return kind.__flags__ & (_HEAP_TYPE | _IMMUTABLE_TYPE) != _HEAP_TYPE


def is_followed(module: object) -> bool:
    """The others only pass a call on, or are the tracer itself. What they call is followed again."""
    return module not in _NOT_FOLLOWED and not str(module).startswith("ding_like.executor.")


def is_library(module: object) -> bool:
    return str(module).partition(".")[0] in _LIBRARIES


@_cached
def native_base(kind: type) -> Any:
    """Return the nearest base whose instances have fields that Python did not lay out."""
    while (base := kind.__base__) is not None:
        declared = not is_fixed(kind) and not {"__dict__", "__slots__", "__weakref__"}.isdisjoint(vars(kind))
        if (kind.__basicsize__ > base.__basicsize__ and not declared) or base.__name__ == "pybind11_object":
            break
        kind = base
    return kind


@_cached
def role_of(kind: type) -> Role:
    base = native_base(kind)
    if base is object:
        return Role.OBJECT
    for role, kinds in _TYPES.items():
        if issubclass(base, kinds):
            return role
    if base.__name__ == "instancemethod" or base.__name__.startswith("pybind11_detail_function"):
        return Role.WRAPPER  # Parts of the functions that pybind11 makes.
    module = str(base.__module__)
    package, has_state = _package(module), base.__name__ in _STATEFUL or hasattr(base, "__next__")
    is_constant = package in _PACKAGES_OF_CONSTANTS and not has_state and "random" not in module
    return Role.CONSTANT if is_constant else Role.OPAQUE


def is_pure(native: Any) -> bool:
    """Whether a native function or class gives the same for the same arguments, and changes nothing but those."""
    module = str(native.__module__)
    return native in (os.fspath, sys.intern) or (
        _package(module) in _PURE and "numpy.random" not in module and native.__name__ not in _IMPURE
    )


def _package(module: str) -> str:
    return module.partition(".")[0].lstrip("_")


def why_unguarded(value: object, name: str) -> str:
    """Complete "because ..." for a value that is opaque or impure."""
    modules = [str(type(value).__module__), str(module_of(value))]
    if any("random" in module for module in modules) or own_name(value) in ("urandom", "getrandom"):
        return "the model draws random numbers from Python or NumPy; torch's own can be compiled"
    if callable(value) and own_name(value):
        return f"the model calls {own_name(value)}, which a traced step would not call again"
    return f"the model uses {name}, a {type(value).__name__}, which cannot be checked for changes"
