"""From a ring to sequences: stretches of one episode, padded to a fixed length."""

from typing import NamedTuple

import numpy as np

from ding_like.data.buffer.columns import take
from ding_like.data.buffer.ring import Ring
from ding_like.data.buffer.walks import Predecessors, forward, walk
from ding_like.utils.tree import Columns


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
        self.ring, self._predecessors = ring, Predecessors(ring)

    def around(
        self, slots: np.ndarray, window: Window, sliced: bool, rng: np.random.Generator, columns: Columns
    ) -> Columns:
        """Return `window.steps` rows for each slot, sequence after sequence, with `valid`, `in_loss` and `index`."""
        ring, (length, burn_in, lookahead) = self.ring, window
        if not sliced:
            offset = rng.integers(length, size=len(slots))
        elif "episode_step" in ring.columns:
            offset = take(ring.columns["episode_step"], slots).astype(np.int64) % length
        else:
            offset = ring.ids_of(slots) % length
        past = walk(self._predecessors.backward(), slots, length - 1 + burn_in)
        before = np.take_along_axis(past, offset + np.arange(burn_in, -1, -1)[:, None], 0)
        path = np.concatenate([before[:-1], walk(forward(ring), before[-1], length + lookahead - 1)])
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
