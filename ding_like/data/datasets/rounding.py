"""Finding readings so large that float32, in which the networks compute, would erase their changes."""

from collections.abc import Iterator

import numpy as np

_LARGE = 16
"""Smaller values are kept to a millionth, and changes below that are a simulator's noise."""
_REAL_CHANGE, _FLOAT64_NOISE = 1e-4, 1e-14
_FEWEST_CHANGES = 2


def may_round(values: np.ndarray) -> bool:
    is_wide = values.dtype.kind in "iuf" and values.size > 0 and not np.can_cast(values.dtype, np.float32)
    return is_wide and bool(values.max() >= _LARGE or values.min() <= -_LARGE)


class Rounding:
    """Counts, for each entry of one column, its changes from step to step, and those that rounding distorts by half."""

    def __init__(self, width: int) -> None:
        self._changes, self._distorted = np.zeros((2, width), np.int64)
        self._examples: dict[int, tuple[int, float, float]] = {}

    def see(self, before: np.ndarray, after: np.ndarray, rows: np.ndarray) -> None:
        """Take pairs of successive values, [N, ...], and the row of each."""
        before, after = (side.reshape(len(rows), -1).astype(np.float64) for side in (before, after))
        change = np.abs(after - before)
        error = np.abs(after.astype(np.float32).astype(np.float64) - before.astype(np.float32) - (after - before))
        # A value that settles goes on changing by ever less, which is no loss.
        real = change > np.maximum(np.minimum(_REAL_CHANGE, 0.01 * change.mean(0)), _FLOAT64_NOISE * np.abs(after))
        distorted = real & (np.abs(after) >= _LARGE) & (error > change / 2)
        self._changes += real.sum(0)
        self._distorted += distorted.sum(0)
        for entry in np.flatnonzero(distorted.any(0)).tolist():
            index = distorted[:, entry].argmax()
            self._examples.setdefault(entry, (int(rows[index]), before[index, entry], after[index, entry]))

    def losses(self) -> Iterator[tuple[int, int, str]]:
        """Yield the entries that lose many of their changes, each with a row and a phrase about its value."""
        for entry in np.flatnonzero(self._distorted >= np.maximum(self._changes / 3, _FEWEST_CHANGES)).tolist():
            row, before, after = self._examples[entry]
            step = np.spacing(np.float32(abs(after)))
            yield entry, row, f"goes from {before:.15g} to {after:.15g}, but float32 has steps of {step:.3g} there"
