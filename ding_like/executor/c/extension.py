"""A C extension for the copies and comparisons around each step. In Python they cost as much as a small network.

The functions of extension.c take the place of these once a run has compiled anything. Until then callers do the same
work in Python, so no result depends on which is in use. Call them through this module.
"""

import ctypes
import functools
import sys
from collections.abc import Callable
from pathlib import Path

import numpy as np

from ding_like.executor.eager import leaves_of
from ding_like.utils.tree import Tree

SOURCE = Path(__file__).with_name("extension.c").read_text(encoding="utf-8")
_API = (
    *("PyObject_Size", "PyTuple_GetItem", "PyList_GetItem", "PyDict_GetItem", "PyDict_Next"),
    *("PyObject_SetItem", "PyObject_SetAttr"),
    *("PyObject_CallFunctionObjArgs", "PyTuple_Pack", "PyLong_FromSsize_t", "PyBool_FromLong"),
    *("PyLong_AsSsize_t", "PyFloat_AsDouble"),
    *("Py_DecRef", "PyEval_SaveThread", "PyEval_RestoreThread", "PyType_IsSubtype"),
)
_OBJECTS = (np.ndarray, tuple, dict, float, np.float64, False, np.False_, ..., "call", "step", np.dtype(np.float64))
_FUNCTIONS = ("address", "call", "assign", "put_rows", "words_match", "step_envs")
_FASTCALL = 0x80
_definitions: list[object] = []  # Python keeps a bare pointer to each.


def address(array: np.ndarray, /) -> int:
    return array.ctypes.data


def call(function: int, first: int, second: int, /) -> int:
    """Call the native function at an address, with two integers or addresses."""
    return int(ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_int64, ctypes.c_int64)(function)(first, second))


def assign(arrays: list[np.ndarray], trees: tuple[Tree, ...], /) -> object:
    for array, leaf in zip(arrays, leaves_of(trees), strict=True):
        array[...] = leaf
    return True


def put_rows(columns: object, rows: object, start: int, stride: int, count: int, /) -> bool:
    """Copy `count` rows to `start`, `start + stride` and so on, in each column of a tree of dicts and tuples.

    Returns False, with nothing written, unless they are dense arrays that fit exactly; the caller then copies them.
    """
    return False


words_match: Callable[[np.ndarray, np.ndarray], bool] | None = None
step_envs: Callable[..., bool] | None = None


@functools.cache
def install(library: ctypes.CDLL) -> None:
    """Take the functions from a library that holds `SOURCE`, if objects are laid out as that expects."""
    is_usual = sys.implementation.name == "cpython" and object.__basicsize__ == 16 and sys.maxsize > 2**32
    if not is_usual or not np.__version__.startswith("2."):
        return
    addresses = [*(entry_point(getattr(ctypes.pythonapi, name)) for name in _API), *map(id, _OBJECTS)]
    np.ctypeslib.as_array((ctypes.c_size_t * len(addresses)).in_dll(library, "py"))[:] = addresses
    globals().update({name: _builtin(library, name) for name in _FUNCTIONS})


def entry_point(function: "ctypes._CFunctionType | ctypes._NamedFuncPointer") -> int:
    return ctypes.cast(function, ctypes.c_void_p).value or 0


class _MethodDef(ctypes.Structure):
    _fields_ = (("name", ctypes.c_char_p), ("code", ctypes.c_void_p), ("flags", ctypes.c_int), ("doc", ctypes.c_char_p))


def _builtin(library: ctypes.CDLL, name: str) -> object:
    """A call through ctypes would cost more than these functions do."""
    _definitions.append(definition := _MethodDef(name.encode(), entry_point(library[name]), _FASTCALL))
    new = ctypes.PYFUNCTYPE(ctypes.py_object, *[ctypes.c_void_p] * 3)(("PyCFunction_NewEx", ctypes.pythonapi))
    return new(ctypes.addressof(definition), None, None)
