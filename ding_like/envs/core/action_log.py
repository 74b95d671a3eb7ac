"""The actions that a resume replays."""

from array import array
from collections.abc import Callable
from typing import Any

import numpy as np

from ding_like.spaces import ActionSpec, DiscreteSpec

ACTION_LOG_BYTES = 16 * 2**20
"""The most that one env's log of its current episode may take. A longer episode cannot be replayed."""


def log_dtype(spec: ActionSpec) -> np.dtype:
    """Return the type in which actions are logged: for single choices, the smallest integer that holds them all."""
    if not isinstance(spec, DiscreteSpec):
        return spec.dtype
    reach = abs(spec.start) + spec.size
    return np.dtype("b" if reach <= 2**7 else "h" if reach <= 2**15 else "q")


class ActionLog:
    """The actions of one episode as the env got them, packed as bytes. Record no more than `limit` of them."""

    def __init__(self, spec: ActionSpec) -> None:
        self._spec, self._dtype = spec, log_dtype(spec)
        # `array.append` takes a Python integer as it is, and `bytearray.extend` the buffer of an array.
        self._data = data = array(self._dtype.char) if isinstance(spec, DiscreteSpec) else bytearray()
        self.record: Callable[[Any], None] = data.extend if isinstance(data, bytearray) else data.append
        if spec.space.shape is None:  # The env of a space with parts, such as a Dict, gets no array.
            self.record = lambda action: data.extend(spec.pack(action))
        self.limit = ACTION_LOG_BYTES // (self._dtype.itemsize * max(spec.entries, 1))

    def clear(self) -> None:
        del self._data[:]

    def to_array(self) -> np.ndarray:
        """Return a copy, [T, ...]."""
        return np.frombuffer(bytearray(self._data), self._dtype).reshape(-1, *self._spec.shape)

    def load(self, actions: np.ndarray) -> None:
        """Undo `to_array`."""
        self.clear()
        for action in self._spec.unstack(np.array(actions)):
            self.record(action)
