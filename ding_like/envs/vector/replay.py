"""Brings a vector env back to a saved point by stepping it with the same actions."""

from collections.abc import Iterable, Sequence

import numpy as np

from ding_like.envs.core import action_log
from ding_like.envs.vector.driver import VectorDriver
from ding_like.spaces import ActionSpec

MAX_RUN_REPLAY = 1_000_000
"""The most transitions that a resume repeats for an env that can only be replayed from its first reset."""


class BatchLog:
    """The latest batches of actions, packed as bytes. It starts afresh when it is full."""

    def __init__(self, layout: ActionSpec, count: int, whole_run: bool) -> None:
        self._given, self._shape = layout.dtype, (count, *layout.shape)
        self._dtype = action_log.log_dtype(layout)
        self._row_bytes = max(self._dtype.itemsize * int(np.prod(self._shape)), 1)
        self._limit = action_log.ACTION_LOG_BYTES * count
        if whole_run:
            self._limit = min(self._limit, MAX_RUN_REPLAY // count * self._row_bytes)
        self._data = bytearray()

    def record(self, actions: np.ndarray) -> None:
        if len(self._data) >= self._limit:
            self._data.clear()
        self._data += actions.astype(self._dtype, copy=False).tobytes()

    def keep(self, steps: int) -> None:
        """Forget all but the last `steps` batches."""
        del self._data[: max(len(self._data) - steps * self._row_bytes, 0)]

    def last(self, steps: int) -> np.ndarray | None:
        """Return a copy of the last batches, [steps, N, ...], if they are all here."""
        if (start := len(self._data) - steps * self._row_bytes) < 0:
            return None
        return np.frombuffer(self._data[start:], self._dtype).reshape(steps, *self._shape)

    def load(self, actions: np.ndarray) -> np.ndarray:
        """Undo `last`, and return the actions in the space's dtype."""
        self._data = bytearray(actions.tobytes())
        return actions.astype(self._given)


def replay(
    driver: VectorDriver, actions: Iterable[np.ndarray], steps: int, lengths: np.ndarray, seeds: Sequence[int] | None
) -> tuple[np.ndarray, np.ndarray]:
    """Take `steps` steps from a full reset, and return the current episodes' returns and lengths.

    With `seeds`, each env begins its saved episode at the time that makes it `lengths` steps old at the end. What it
    does until then only keeps it in step with the others.
    """
    returns, ages = np.zeros(driver.count), np.zeros(driver.count, np.int32)
    for time, batch in enumerate(actions, start=1):
        step = driver.step(batch)
        if (begun := step.done).any():
            driver.reset_ended(step, None)
        if seeds is not None and (due := lengths == steps - time).any():
            driver.reset_some(due, seeds)
            begun = begun | due
        returns, ages = np.where(begun, 0.0, returns + step.reward), np.where(begun, 0, ages + 1)
    return returns, ages
