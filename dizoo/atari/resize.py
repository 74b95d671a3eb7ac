"""Shrinking a screen by averaging over areas, in whole numbers so that every machine gives the same bytes."""

import numpy as np


class AreaResize:
    def __init__(self, height: int, width: int, side: int) -> None:
        self._rows, self._columns, self._area = _taps(height, side), _taps(width, side), height * width

    def __call__(self, screen: np.ndarray) -> np.ndarray:
        for sources, weights in (self._rows, self._columns):
            screen = np.einsum("st,stw->sw", weights, screen.take(sources, 0).astype(np.int32, copy=False)).T
        return ((screen + self._area // 2) // self._area).astype(np.uint8)


def _taps(length: int, side: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the pixels that each new one covers, [side, taps], and how much of each, a whole pixel being `side`."""
    starts = np.arange(side)[:, None] * length
    sources = starts // side + np.arange(-(-length // side) + 1)
    overlap = np.minimum(starts + length, (sources + 1) * side) - np.maximum(starts, sources * side)
    return sources.clip(max=length - 1), overlap.clip(0).astype(np.int32)
