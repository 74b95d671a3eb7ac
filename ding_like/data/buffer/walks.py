"""Moving along a ring's links, in either direction, for many rows at once."""

from collections.abc import Callable

import numpy as np

from ding_like.data.buffer.ring import Ring

_MOVES_BETWEEN_LOOKS = 8

Move = Callable[[np.ndarray], np.ndarray]
"""From slots to their neighbours in time. A slot that has none stays. It is good until the ring next changes."""


def walk(move: Move, slots: np.ndarray, moves: int, stop_early: bool = False) -> np.ndarray:
    """Return the slots after 0, 1, ... moves, [moves + 1, B]; with `stop_early`, only until all stand still."""
    path = np.empty((moves + 1, len(slots)), np.int64)
    path[0] = slots
    for count in range(1, moves + 1):
        path[count] = move(path[count - 1])
        if stop_early and count % _MOVES_BETWEEN_LOOKS == 0 and (path[count] == path[count - 1]).all():
            return path[: count + 1]
    return path


def forward(ring: Ring) -> Move:
    return _avoiding_holes(ring, ring.links.successor.take)


class Predecessors:
    """A ring's links in reverse. An entry counts only while its forward link confirms it, so none is ever saved."""

    def __init__(self, ring: Ring) -> None:
        self.ring, self._before = ring, np.zeros_like(ring.links.successor)
        self._pushed, self._open = 0, np.zeros(0, np.int64)

    def backward(self) -> Move:
        if self._pushed != self.ring.pushed:
            self._catch_up()
        successor = self.ring.links.successor

        def move(slots: np.ndarray) -> np.ndarray:
            guess = self._before.take(slots)
            return np.where(successor.take(guess) == slots, guess, slots)

        return _avoiding_holes(self.ring, move)

    def _catch_up(self) -> None:
        """Invert the links made since the last use. They begin at new rows, or at those that were still open."""
        ring, links = self.ring, self.ring.links
        new = np.arange(max(self._pushed, ring.pushed - ring.size), ring.pushed)
        sources = np.append(self._open, new) % ring.size
        sources = sources[links.successor[sources] != sources]
        self._before[links.successor[sources]] = sources
        self._pushed, self._open = ring.pushed, np.fromiter(links.waiting.values(), np.int64)


def _avoiding_holes(ring: Ring, move: Move) -> Move:
    def careful(slots: np.ndarray) -> np.ndarray:
        targets = move(slots)
        return np.where(ring.deleted[targets], slots, targets)

    return careful if ring.holes else move
