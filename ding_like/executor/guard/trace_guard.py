"""A trace's checks, as one function."""

import zlib
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from ding_like.executor.guard.checks import Check, Contents


class TraceGuard:
    """Says whether all that a trace has read is as it was. It keeps those objects alive."""

    def __init__(self, checks: Sequence[Check]) -> None:
        self.checks = checks
        self._names: dict[str, Any] = {}
        self._sources = [check.source(self._refer) for check in checks]
        self.holds = self._function_of(self._sources)

    def broken(self) -> Iterator[Check]:
        """Yield the checks that fail. It takes milliseconds."""
        pairs = zip(self.checks, self._sources, strict=True)
        return (check for check, source in pairs if not self._function_of([source])())

    def reads(self, attribute: str) -> bool:
        tables = (check.value for check in self.checks if type(check) is Contents and isinstance(check.value, dict))
        return any(check.key == attribute for check in self.checks) or any(attribute in table for table in tables)

    def numbers(self) -> str:
        """Describe the numbers and strings that were read, alike in every process."""
        found = (_numbers_in(check.value, is_read=type(check) is Contents) for check in self.checks)
        return repr([each for each in found if each is not None])

    def _refer(self, value: Any) -> str:
        self._names[name := f"_{id(value):x}"] = value
        return name

    def _function_of(self, sources: Sequence[str]) -> Callable[[], bool]:
        """Straight-line code takes a fraction of the time of a loop over the checks."""
        test = " and ".join(sources) or "True"
        exec(f"def holds():\n try: return {test}\n except Exception: return False", self._names)
        return self._names.pop("holds")  # type: ignore[no-any-return]


def _numbers_in(value: Any, is_read: bool = False) -> Any:
    """Those of a container count only if the step has read it whole."""
    kind = type(value)
    if issubclass(kind, int | float | str | bytes | np.generic):
        return value
    if kind is np.ndarray and is_read and not value.dtype.hasobject:
        return zlib.crc32(value.tobytes())
    if kind is tuple or (kind in (list, dict, deque) and is_read):
        return list(map(_numbers_in, value.values() if kind is dict else value))
    return None
