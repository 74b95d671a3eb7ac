"""A trace's checks, as one function."""

import zlib
from collections import Counter, deque
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from ding_like.executor.guard.checks import Check, Contents
from ding_like.executor.guard.words import Snapshot, words_of

# A dict's version is no use as a shortcut if it changed before most of so many rechecks, at one call in so many.
_RECHECKS, _OFTEN = 8, 16


class TraceGuard:
    """Says whether all that a trace has read is as it was. It keeps those objects alive."""

    def __init__(self, checks: Sequence[Check]) -> None:
        self.checks = checks
        self._names: dict[str, Any] = {}
        self._sources = [check.source(self._refer) for check in checks]
        self.all_hold = self._function_of(self._sources)
        """The same as `holds`, without its shortcut."""
        self._snapshot: Snapshot | None = None
        self._is_untouched: Callable[[], bool] = bool
        self._others_hold: Callable[[], bool] = bool
        self._restless: set[int] = set()
        self._changes: list[list[int]] = []
        self._calls = 0

    def holds(self) -> bool:
        self._calls += 1
        return self._others_hold() if self._is_untouched() else self._recheck()

    def broken(self) -> Iterator[Check]:
        """Yield the checks that fail. It takes milliseconds."""
        pairs = zip(self.checks, self._sources, strict=True)
        return (check for check, source in pairs if not self._function_of([source])())

    def reads(self, attribute: str) -> bool:
        tables = (check.value for check in self.checks if type(check) is Contents and isinstance(check.value, dict))
        return any(check.key == attribute for check in self.checks) or any(attribute in table for table in tables)

    def numbers(self) -> str:
        """Describe the numbers and strings that were read, alike in every process."""
        certain = (check for check in self.checks if not check.is_incidental)
        found = (_numbers_in(check.value, is_read=type(check) is Contents) for check in certain)
        return repr([each for each in found if each is not None])

    def _recheck(self) -> bool:
        """Words are read before the checks run, so that no change by another thread falls between the two."""
        if self._snapshot is not None and (written := self._snapshot.dicts_written()) is not None:
            if not self.all_hold():
                return False
            self._snapshot.accept()
            if not self._finds_restless(written):
                return True
        return self.all_hold() and self._take_snapshot()

    def _finds_restless(self, written: list[int]) -> bool:
        """Such as the dict of a policy, which holds its count of updates beside what the step reads."""
        self._changes.append(written)
        if len(self._changes) < _RECHECKS:
            return False
        counts = Counter(each for written in self._changes for each in written if self._calls < _RECHECKS * _OFTEN)
        restless = {each for each, count in counts.items() if count > _RECHECKS // 2}
        self._restless |= restless
        self._changes, self._calls = [], 0
        return bool(restless)

    def _take_snapshot(self) -> bool:
        watched, others = [], []
        for check, source in zip(self.checks, self._sources, strict=True):
            if (words := words_of(check)) is None or not self._restless.isdisjoint(map(id, words.dicts)):
                others.append(source)
            else:
                watched.append(words)
        snapshot = Snapshot(watched)
        if not self.all_hold():
            return False
        self._others_hold, self._snapshot = self._function_of(others), snapshot
        self._is_untouched = snapshot.is_untouched
        return True

    def _refer(self, value: object) -> str:
        self._names[name := f"_{id(value):x}"] = value
        return name

    def _function_of(self, sources: Sequence[str]) -> Callable[[], bool]:
        """Straight-line code takes a fraction of the time of a loop over the checks."""
        test = " and ".join(dict.fromkeys(sources)) or "True"
        exec(f"def holds():\n try: return {test}\n except Exception: return False", self._names)
        return self._names.pop("holds")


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
