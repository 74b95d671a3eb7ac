"""The actions that a resume replays."""

from array import array
from collections.abc import Callable
from typing import Any

import numpy as np

from ding_like.spaces import ActionSpec

ACTION_LOG_BYTES = 16 * 2**20
"""The most that one env's log of its current episode may take. A longer episode cannot be replayed."""


class ActionLog:
    """The actions of one episode as the env got them, packed as bytes. Record no more than `limit` of them."""

    def __init__(self, layout: ActionSpec) -> None:
        self._space, self._discrete = layout.space, layout.discrete
        self._data: Any
        if layout.discrete:
            reach = abs(int(layout.space.start)) + layout.size
            self._data = array("b" if reach <= 2**7 else "h" if reach <= 2**15 else "q")
            self.record: Callable[[Any], None] = self._data.append
            self._dtype = np.dtype(self._data.typecode)
        else:
            self._data = bytearray()
            self.record = self._data.extend
            self._dtype = layout.space.dtype
        self.limit = ACTION_LOG_BYTES // (self._dtype.itemsize * max(layout.entries, 1))

    def clear(self) -> None:
        del self._data[:]

    def to_array(self) -> np.ndarray:
        """Return a copy, [T, ...]."""
        return np.frombuffer(bytearray(self._data), self._dtype).reshape(-1, *self._space.shape)

    def load(self, actions: np.ndarray) -> list[Any]:
        """Undo `to_array`, and return the actions one by one."""
        self.clear()
        rows = actions.tolist() if self._discrete else [np.array(row) for row in actions]
        for row in rows:
            self.record(row)
        return rows
