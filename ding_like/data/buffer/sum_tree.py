"""Draws in proportion to a mass, in few NumPy calls."""

import numpy as np

from ding_like.data.buffer.memory import reserve

_BITS = 5
_FAN_OUT = 1 << _BITS  # A level costs a few calls whatever its width, so the tree is wide and shallow.
_MAX_TOP = 1024


class SumTree:
    """A float32 mass for each slot, zero where it is empty, under levels of float64 sums.

    A sum is always recomputed from its children. So it never drifts, and the masses alone decide every draw.
    """

    def __init__(self, size: int) -> None:
        depth = 1
        while size > _MAX_TOP * _FAN_OUT**depth:
            depth += 1
        self._top_shift = _BITS * depth
        top = -(-size >> self._top_shift)
        self.masses = reserve((top << self._top_shift,), np.float32)
        sums = [reserve((top * _FAN_OUT**level,), np.float64) for level in reversed(range(depth))]
        self._levels = [self.masses, *sums]
        # No positive mass under a top node is below its bound. Only `lowest` tightens them, and only as needed.
        self._bounds = np.full(top, np.inf, np.float32)
        self._lowest_slot = 0

    @property
    def nbytes(self) -> int:
        return sum(level.nbytes for level in self._levels) + self._bounds.nbytes

    def total(self) -> float:
        return float(self._levels[-1].sum())

    def set(self, slots: np.ndarray, masses: np.ndarray) -> None:
        """Give slots float32 masses. Of a slot's duplicates, the last counts."""
        self.masses[slots] = masses
        np.minimum.at(self._bounds, slots >> self._top_shift, masses)
        nodes, below = slots, self.masses
        for level in self._levels[1:]:
            nodes = nodes >> _BITS
            level[nodes] = _sum_rows(below.reshape(-1, _FAN_OUT).take(nodes, 0))
            below = level

    def fill(self, span: slice, masses: float | np.ndarray) -> None:
        """Like `set`, for a range of slots."""
        self.masses[span] = masses
        first, last, below = span.start, span.stop - 1, self.masses
        for level in self._levels[1:]:
            first, last = first >> _BITS, last >> _BITS
            level[first : last + 1] = _sum_rows(below.reshape(-1, _FAN_OUT)[first : last + 1])
            below = level
        bounds = self._bounds[first : last + 1]
        np.minimum(bounds, masses.min() if isinstance(masses, np.ndarray) else masses, out=bounds)

    def draw(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Return slots, with replacement. The total must be positive."""
        # Each level takes its own fraction in [0, 1) of its own running sum, and picks the first entry beyond it.
        # That entry has mass however the sums round, which does not hold for a remainder handed down.
        fractions = rng.random((len(self._levels), count))
        running = self._levels[-1].cumsum()
        nodes = running.searchsorted(fractions[-1] * running[-1], "right")
        for depth in reversed(range(len(self._levels) - 1)):
            children = self._levels[depth].reshape(-1, _FAN_OUT).take(nodes, 0)
            running = children.astype(np.float64, copy=False).cumsum(1)
            nodes = (nodes << _BITS) + (running > (fractions[depth] * running[:, -1])[:, None]).argmax(1)
        return nodes

    def locate(self, fractions: np.ndarray) -> np.ndarray:
        """Return the slots at these fractions of the total mass, which must be positive."""
        running = self._levels[-1].cumsum()
        left = np.minimum(fractions * running[-1], np.nextafter(running[-1], 0))
        nodes = running.searchsorted(left, "right")
        left = left - np.append(0, running)[nodes]
        for level in reversed(self._levels[:-1]):
            running = level.reshape(-1, _FAN_OUT).take(nodes, 0).cumsum(1, np.float64)
            # Rounding may hand down a remainder that reaches past the last child with mass.
            left = np.minimum(left, np.nextafter(running[:, -1], 0))
            passed = running <= left[:, None]
            nodes, left = (nodes << _BITS) + passed.sum(1), left - (running * passed).max(1)
        return nodes

    def lowest(self) -> float:
        """Return the least positive mass. There must be one."""
        while True:
            node = int(self._bounds.argmin())
            if 0 < self._bounds[node] == self.masses[self._lowest_slot]:
                return float(self._bounds[node])
            start = node << self._top_shift
            block = self.masses[start : start + (1 << self._top_shift)]
            block = np.where(block > 0, block, np.inf)
            self._bounds[node], self._lowest_slot = block.min(), start + int(block.argmin())


def _sum_rows(children: np.ndarray) -> np.ndarray:
    return np.add.reduce(children.astype(np.float64, copy=False), 1)
