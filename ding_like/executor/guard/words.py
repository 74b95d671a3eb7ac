"""A shortcut past most checks: the words of memory that must change if a check is to fail.

A step has hundreds of checks of 40 ns each, but their words can be compared at once, in about 1 ns each. A changed
word proves nothing, and only sends the guard through its checks. The layouts are those of CPython and torch, so each is
tried out on a sample first; a check whose layout is not as expected gets no words, and runs before every call.

No word may be read once it is freed. So a list has none: another thread could move its items at any moment.
"""

import ctypes
import functools
import sys
import sysconfig
import types
from collections import OrderedDict
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ding_like.executor.c import extension
from ding_like.executor.guard import checks
from ding_like.executor.guard.checks import MISSING, Check

_IS_USUAL = sys.implementation.name == "cpython" and sys.maxsize > 2**32 and object.__basicsize__ == 16
_IS_USUAL &= sys.version_info < (3, 15) and not sysconfig.get_config_var("Py_GIL_DISABLED")
_DICTS_HAVE_VERSIONS = sys.version_info < (3, 13)
"""As PEP 509 gave them. In later Pythons torch counts the writes, which takes a call for each dict."""
_TYPE, _DICT_VERSION = 1, 3
_STORAGE, _AUTOGRAD, _END_OF_TENSOR, _DATA, _END_OF_AUTOGRAD, _MOST_INLINE_AXES = 2, 3, 22, 2, 20, 5

_MEMORY: Any = ctypes.c_uint64 * (2**54 if _IS_USUAL else 0)
_read: Callable[[int | slice | np.ndarray], np.ndarray] = np.frombuffer(_MEMORY.from_address(8), np.uint64).__getitem__
"""Indexes all memory by word. Only words that are known to be in use may be read."""


class Words(NamedTuple):
    inner: Sequence[int] = ()
    """Within objects that the guard keeps alive."""
    outer: Sequence[int] = ()
    """Within memory that those point to, which may be read only while the inner ones are unchanged."""
    outermost: Sequence[int] = ()
    """The same again, while the outer ones are unchanged too."""
    dicts: Sequence[dict[Any, Any]] = ()
    """Each write changes a dict's version."""
    kept: Sequence[Any] = ()
    """What the words point to. If it were freed, something else could take its address and pass for it."""


class Snapshot:
    """`is_untouched()` says whether all the words are as they were."""

    def __init__(self, watched: Sequence[Words]) -> None:
        self._watched = watched
        self._dicts = list({id(each): each for words in watched for each in words.dicts}.values())
        versions = [_at(id(each)) + _DICT_VERSION for each in self._dicts] if _DICTS_HAVE_VERSIONS else []
        self._inner = np.array([*versions, *sorted({word for words in watched for word in words.inner})], np.intp)
        self._outer = np.array(sorted({word for words in watched for word in words.outer}), np.intp)
        self._outermost = np.array(sorted({word for words in watched for word in words.outermost}), np.intp)
        parts = self._read_inner(), _read(self._outer), _read(self._outermost)
        seen = np.concatenate(parts)
        self._inner_seen, self._rest_seen = seen[: len(parts[0])], [part.tobytes() for part in parts[1:]]
        self.is_untouched: Callable[[], bool] = self._is_untouched
        if extension.words_match and _DICTS_HAVE_VERSIONS:
            indices = np.concatenate((self._inner, self._outer, self._outermost))
            self.is_untouched = functools.partial(extension.words_match, indices, seen)

    def _is_untouched(self) -> bool:
        return self._read_inner().tobytes() == self._inner_seen.tobytes() and self._rest_is_untouched()

    def _rest_is_untouched(self) -> bool:
        outer, outermost = self._rest_seen
        return bool(_read(self._outer).tobytes() == outer and _read(self._outermost).tobytes() == outermost)

    def dicts_written(self) -> list[int] | None:
        """Return the ids of those, whose versions `accept` then takes as seen. None says that more has changed."""
        self._latest = self._read_inner()
        changed = np.flatnonzero(self._latest != self._inner_seen).tolist()
        if max(changed, default=0) >= len(self._dicts) or not self._rest_is_untouched():
            return None
        written = [self._dicts[index] for index in changed]
        return list(map(id, written)) if all(map(_shows_writes, written)) else None

    def accept(self) -> None:
        self._inner_seen[:] = self._latest

    def _read_inner(self) -> np.ndarray:
        if _DICTS_HAVE_VERSIONS:
            return _read(self._inner)
        versions = np.fromiter(map(checks.NATIVE_GUARDS.dict_version, self._dicts), np.uint64, len(self._dicts))
        return np.concatenate((versions, _read(self._inner)))


def _shows_writes(holder: dict[Any, Any]) -> bool:
    """Torch's count misses an `update` of an empty dict, whose own check is quicker anyway."""
    return _DICTS_HAVE_VERSIONS or dict.__len__(holder) > 0


@functools.cache
def _versions_work() -> bool:
    """An assignment to an attribute may bypass the dict, and does so in other ways once Python has seen it often."""
    sample: Any = type("Sample", (), {})()
    sample.count = -1
    for count in range(40):
        snapshot = Snapshot([Words(dicts=[vars(sample)])])
        sample.count = count
        if snapshot.is_untouched():
            return False
    return True


def words_of(check: Check) -> Words | None:
    holder, kind = check.holder, type(check)
    if not _IS_USUAL or check.takes_copies:
        return None
    if kind is checks.Kind:
        return Words([_at(id(holder)) + _TYPE])
    if kind is checks.Field:
        return _of_field(holder, check.key)
    if kind is checks.Tensors:
        return _of_tensors(holder)
    has_own_order = isinstance(holder, OrderedDict) and kind is checks.Contents and len(check.value) > 1
    if isinstance(holder, dict) and not has_own_order and _shows_writes(holder) and _versions_work():
        return Words(dicts=[holder])
    return None


def _at(address: int) -> int:
    return address // 8 - 1


def _of_field(holder: object, descriptor: Any) -> Words | None:
    value = checks.field_of(holder, descriptor)  # It may be an equal one, in place of the one that was traced.
    if descriptor.__name__ == "__dict__" and not isinstance(holder, type):
        find = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object)(("_PyObject_GetDictPtr", ctypes.pythonapi))
        address = find(holder)
        return Words([_at(address)], kept=[value]) if address and _read(_at(address)) == id(value) else None
    is_inline = type(descriptor) is types.MemberDescriptorType or descriptor is Tensor._backward_hooks
    if not is_inline and type(holder) not in (types.FunctionType, types.CellType):
        return None
    start, pointers = _at(id(holder)), (0, id(None)) if value is None or value is MISSING else (id(value),)
    fields = range(start + 2, start + descriptor.__objclass__.__basicsize__ // 8)
    found = [word for word in fields if int(_read(word)) in pointers]
    return Words(found, kept=[value]) if found else None


def _of_tensors(tensors: list[Tensor]) -> Words | None:
    """A tensor's native part holds its storage, shape, strides and type."""
    flag = _place_of_requires_grad()
    if flag is None or any(tensor.ndim > _MOST_INLINE_AXES for tensor in tensors):
        return None
    inner, outer, outermost = [], [], []
    for tensor in tensors:
        start = _at(tensor._cdata)
        inner.append(_at(id(tensor)) + 2)
        outer += [*range(start + _STORAGE, start + _END_OF_TENSOR), _at(int(_read(start + _STORAGE))) + _DATA]
        if autograd := int(_read(start + _AUTOGRAD)):
            outermost.append(_at(autograd) + flag)
    return Words(inner, outer, outermost, kept=[tensor.untyped_storage() for tensor in tensors])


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
