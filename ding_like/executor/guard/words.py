"""A shortcut past most checks: the words of memory that must change if a check is to fail.

A step has hundreds of checks of 40 ns each, but their words can be compared at once, in about 1 ns each. A changed
word proves nothing, and only sends the guard through its checks. The layouts are those of CPython and torch, so each is
tried out on a sample first; a check whose layout is not as expected gets no words, and runs before every call.
"""

import ctypes
import functools
import sys
import sysconfig
import types
from collections import OrderedDict
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ding_like.executor.guard import checks
from ding_like.executor.guard.checks import MISSING, Check

_IS_USUAL = sys.implementation.name == "cpython" and sys.maxsize > 2**32 and object.__basicsize__ == 16
_IS_USUAL &= not sysconfig.get_config_var("Py_GIL_DISABLED")
_TYPE, _LENGTH, _DICT_VERSION, _LIST_ITEMS = 1, 2, 3, 3
_STORAGE, _AUTOGRAD, _END_OF_TENSOR, _DATA, _END_OF_AUTOGRAD, _MOST_INLINE_AXES = 2, 3, 22, 2, 20, 5

_read: Any = np.frombuffer((ctypes.c_uint64 * (2**54 if _IS_USUAL else 0)).from_address(8), np.uint64).__getitem__
"""Indexes all memory by word. Only words that are known to be in use may be read."""


class Words(NamedTuple):
    inner: Sequence[int] = ()
    """Within objects that the guard keeps alive."""
    outer: Sequence[int] = ()
    """Within memory that those point to, which may be read only while the inner ones are unchanged."""
    versions: Sequence[int] = ()
    """Of dicts. Each write changes a dict's version (PEP 509)."""
    kept: Sequence[Any] = ()
    """What must stay alive for these to be read."""


class Snapshot:
    def __init__(self, watched: Sequence[Words]) -> None:
        inner, outer, versions = (sorted({word for words in watched for word in words[part]}) for part in range(3))
        self._watched, self._version_count = watched, len(versions)
        self._inner, self._outer = np.array(versions + inner, np.intp), np.array(outer, np.intp)
        self._inner_seen, self._outer_seen = _read(self._inner).tobytes(), _read(self._outer).tobytes()

    def is_untouched(self) -> bool:
        return _read(self._inner).tobytes() == self._inner_seen and _read(self._outer).tobytes() == self._outer_seen

    def dicts_written(self) -> list[int] | None:
        """Return the versions that have changed, which `accept` then takes as seen. None says that more has."""
        self._latest = _read(self._inner)
        changed = np.flatnonzero(self._latest != np.frombuffer(self._inner_seen, np.uint64))
        if changed.max(initial=0) >= self._version_count or _read(self._outer).tobytes() != self._outer_seen:
            return None
        return self._inner[changed].tolist()  # type: ignore[no-any-return]

    def accept(self) -> None:
        self._inner_seen = self._latest.tobytes()


def words_of(check: Check) -> Words | None:
    holder, kind = check.holder, type(check)
    if not _IS_USUAL or check.takes_copies:
        return None
    if kind is checks.Kind:
        return Words([_at(id(holder)) + _TYPE])
    if kind is checks.Field:
        return _of_field(holder, check.key, check.value)
    if kind is checks.Tensors:
        return _of_tensors(holder)
    if type(holder) is list:
        start, items = _at(id(holder)), _at(int(_read(_at(id(holder)) + _LIST_ITEMS)))
        indices = range(len(holder)) if kind is checks.Contents else []
        indices = [check.key % len(holder)] if kind is checks.Item and holder else indices
        return Words([start + _LENGTH, start + _LIST_ITEMS], [items + index for index in indices])
    has_own_order = isinstance(holder, OrderedDict) and kind is checks.Contents and len(check.value) > 1
    if isinstance(holder, dict) and not has_own_order and sys.version_info < (3, 14):  # That has dropped the version.
        return Words(versions=[_at(id(holder)) + _DICT_VERSION])
    return None


def _at(address: int) -> int:
    return address // 8 - 1


def _of_field(holder: Any, descriptor: Any, value: Any) -> Words | None:
    if descriptor.__name__ == "__dict__" and not isinstance(holder, type):
        find = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object)(("_PyObject_GetDictPtr", ctypes.pythonapi))
        address = find(holder)
        return Words([_at(address)]) if address and _read(_at(address)) == id(value) else None
    is_inline = type(descriptor) is types.MemberDescriptorType or descriptor is Tensor._backward_hooks
    if not is_inline and type(holder) not in (types.FunctionType, types.CellType):
        return None
    start, pointers = _at(id(holder)), (0, id(None)) if value is None or value is MISSING else (id(value),)
    fields = range(start + 2, start + descriptor.__objclass__.__basicsize__ // 8)
    found = [word for word in fields if int(_read(word)) in pointers]
    return Words(found) if found else None


def _of_tensors(tensors: list[Tensor]) -> Words | None:
    """A tensor's native part holds its storage, shape, strides and type."""
    flag = _place_of_requires_grad()
    if flag is None or any(tensor.ndim > _MOST_INLINE_AXES for tensor in tensors):
        return None
    inner, outer = [], []
    for tensor in tensors:
        start = _at(tensor._cdata)
        inner.append(_at(id(tensor)) + 2)
        outer += [*range(start + _STORAGE, start + _END_OF_TENSOR), _at(int(_read(start + _STORAGE))) + _DATA]
        if autograd := int(_read(start + _AUTOGRAD)):
            outer.append(_at(autograd) + flag)
    return Words(inner, outer, kept=[tensor.untyped_storage() for tensor in tensors])


@functools.cache
def _place_of_requires_grad() -> int | None:
    """Return its word in what autograd keeps of a tensor, or None if torch lays its tensors out differently."""
    with torch.inference_mode(False):
        sample = torch.zeros(4, 4, dtype=torch.float32, device="cpu")
        whole, start, storage = sample.data, _at(sample._cdata), sample.untyped_storage()._cdata
        own = _read(slice(start + _STORAGE, start + _END_OF_TENSOR))
        if (_read(_at(id(sample)) + 2), own[0], own[1]) != (sample._cdata, storage, 0):
            return None
        seen = set()
        for view in (whole[:2], whole[2:], whole, whole.t(), whole.view(torch.int32), whole.view(2, 8)):
            sample.data = view
            seen.add(own.tobytes())
        sample.requires_grad_()
        if len(seen) < 6 or _read(_at(storage) + _DATA) != whole.data_ptr() or not own[1]:
            return None
        autograd = _read(slice(first := _at(int(own[1])), first + _END_OF_AUTOGRAD))
        before = autograd.copy()
        sample.requires_grad_(False)
        changed = np.flatnonzero(autograd != before)
        return int(changed[0]) if len(changed) == 1 else None
