"""Following drawn rows along their episodes: to goals in hindsight, and through n-step windows."""

import numpy as np

from ding_like.data.buffer.columns import take
from ding_like.data.buffer.replay import Replay
from ding_like.data.buffer.ring import Ring
from ding_like.data.buffer.walks import Predecessors, forward, walk
from ding_like.utils.tree import ArrayTree

HORIZON = 1000
"""The most links between a row and its goal. Without it, an endless episode would be walked whole at each draw."""


def _slots_of(ring: Ring, index: np.ndarray) -> np.ndarray:
    slots, present = ring.locate(index)
    if not present.all():
        raise ValueError("Some of these rows have left the buffer. Follow a draw before the next push.")
    return slots


def windows(buffer: Replay, index: np.ndarray, nstep: int, gamma: float) -> tuple[ArrayTree, np.ndarray]:
    """Return every `next_obs` of the n-step windows of a draw's `index`, [B * nstep, ...], and their weights.

    The weights, [B, nstep], are those of the rewards in the window's sum: `gamma ** step`, and zero past its end.
    """
    ring = buffer._ring
    path = walk(forward(ring), _slots_of(ring, index), nstep - 1).T
    weights = np.ones(path.shape, np.float32)
    weights[:, 1:] = (path[:, 1:] != path[:, :-1]) * [gamma**step for step in range(1, nstep)]
    return take(ring.columns["next_obs"], path.ravel()), weights


class HindsightSampler:
    """Chooses, for drawn rows, a step of the same episode whose outcome may replace the goal.

    `future` is any step from the row's own on, `episode` any at all, and `final` the last. Only the steps that the
    buffer holds count, so an episode may be unfinished, or have lost its beginning. The choice depends on the buffer
    and the generator alone, so there is nothing for a snapshot to keep.
    """

    def __init__(self, buffer: Replay, strategy: str) -> None:
        self.buffer, self.strategy = buffer, strategy
        self._predecessors: Predecessors | None = None

    def outcomes(self, index: np.ndarray, rng: np.random.Generator) -> ArrayTree:
        """Return the `next_obs` of the chosen step, for each row of a draw's `index`."""
        ring, limit = self.buffer._ring, HORIZON
        slots = _slots_of(ring, index)
        if self.strategy == "episode":
            if self._predecessors is None or self._predecessors.ring is not ring:
                self._predecessors = Predecessors(ring)
            slots, limit = walk(self._predecessors.backward(), slots, HORIZON, stop_early=True)[-1], 2 * HORIZON
        path = walk(forward(ring), slots, limit, stop_early=True)
        if self.strategy == "final":
            return take(ring.columns["next_obs"], path[-1])
        lengths = 1 + (path != path[-1]).sum(0)
        chosen = (rng.random(len(slots)) * lengths).astype(np.int64)
        return take(ring.columns["next_obs"], path[chosen, np.arange(len(slots))])
