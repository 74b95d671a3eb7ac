"""From a ring to sequences: stretches of one episode, padded to a fixed length."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ding_like.data.buffer.columns import take
from ding_like.data.buffer.ring import Ring
from ding_like.utils.tree import Tree


class Window(NamedTuple):
    """The steps of a sequence: `burn_in` that only warm a state up, `length` in the loss, `lookahead` for targets."""

    length: int
    burn_in: int = 0
    lookahead: int = 0

    @property
    def steps(self) -> int:
        return self.burn_in + self.length + self.lookahead


class SequenceSampler:
    """Cuts a drawn row's episode into blocks, and gives the block that holds the row.

    A block is drawn as often as its rows are. So a loss that averages each block weighs all rows alike, the first
    and last of an episode included. Cuts fall at multiples of the length if `sliced`, and else at a random phase.
    """

    def __init__(self, ring: Ring) -> None:
        self.ring = ring
        # The ring links forwards only. These guesses are checked against its links at each use, and never saved.
        self._before = np.zeros_like(ring.links.successor)
        self._pushed, self._open = 0, np.zeros(0, np.int64)

    def around(
        self, slots: np.ndarray, window: Window, sliced: bool, rng: np.random.Generator, columns: dict[str, Tree]
    ) -> dict[str, Tree]:
        """Return `window.steps` rows for each slot, sequence after sequence, with `valid`, `in_loss` and `index`."""
        ring, (length, burn_in, lookahead) = self.ring, window
        self._catch_up()
        if not sliced:
            offset = rng.integers(length, size=len(slots))
        elif "episode_step" in ring.columns:
            offset = take(ring.columns["episode_step"], slots).astype(np.int64) % length
        else:
            offset = ring.ids_of(slots) % length
        past = _walk(self._back, slots, length - 1 + burn_in)
        before = np.take_along_axis(past, offset + np.arange(burn_in, -1, -1)[:, None], 0)
        path = np.concatenate([before[:-1], _walk(self._forward, before[-1], length + lookahead - 1)])
        moved = path[1:] != path[:-1]
        valid = np.concatenate([moved[:burn_in], np.ones((1, len(slots)), bool), moved[burn_in:]])
        # A block that would begin before the episode, or before the oldest row, is that much shorter.
        missing = np.maximum(offset - np.count_nonzero(past[1:] != past[:-1], axis=0), 0)
        place = np.arange(-burn_in, length + lookahead)[:, None]
        in_loss = valid & (place >= 0) & (place < length - missing)
        flat = path.T.ravel()
        return take(columns, flat) | {
            "valid": valid.T.ravel(),
            "in_loss": in_loss.T.ravel(),
            "index": ring.ids_of(flat),
        }

    def _catch_up(self) -> None:
        """Invert the links made since the last draw. They begin at new rows, or at those that were still open."""
        ring, links = self.ring, self.ring.links
        if self._pushed == ring.pushed:
            return
        new = np.arange(max(self._pushed, ring.pushed - ring.size), ring.pushed)
        sources = np.append(self._open, new) % ring.size
        sources = sources[links.successor[sources] != sources]
        self._before[links.successor[sources]] = sources
        self._pushed, self._open = ring.pushed, np.fromiter(links.waiting.values(), np.int64)

    def _back(self, slots: np.ndarray) -> np.ndarray:
        guess = self._before.take(slots)
        return self._unless_deleted(np.where(self.ring.links.successor.take(guess) == slots, guess, slots), slots)

    def _forward(self, slots: np.ndarray) -> np.ndarray:
        return self._unless_deleted(self.ring.links.successor.take(slots), slots)

    def _unless_deleted(self, targets: np.ndarray, slots: np.ndarray) -> np.ndarray:
        return np.where(self.ring.deleted[targets], slots, targets) if self.ring.holes else targets


def _walk(move: Callable[[np.ndarray], np.ndarray], slots: np.ndarray, steps: int) -> np.ndarray:
    """Return the slots passed, [steps + 1, B]. Where the links end, the last slot repeats."""
    path = np.empty((steps + 1, len(slots)), np.int64)
    path[0] = slots
    for step in range(steps):
        path[step + 1] = move(path[step])
    return path
