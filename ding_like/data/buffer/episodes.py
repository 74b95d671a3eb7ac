"""Following drawn rows along their episodes: to goals in hindsight, and through n-step windows."""

from collections.abc import Callable

import numpy as np

from ding_like.data.buffer.columns import take
from ding_like.data.buffer.replay import Replay
from ding_like.data.buffer.ring import Ring
from ding_like.utils.tree import Tree

HORIZON = 1000
"""The most links between a row and its goal. Without it, an endless episode would be walked whole at each draw."""
_LINKS_BETWEEN_LOOKS = 8

Move = Callable[[np.ndarray], np.ndarray]
"""From slots to their neighbours in time. A slot that has none stays."""


def _forward(ring: Ring) -> Move:
    successor = ring.links.successor
    if not ring.holes:
        return successor.take

    def move(slots: np.ndarray) -> np.ndarray:
        following = successor.take(slots)
        return np.where(ring.deleted[following], slots, following)

    return move


def _walk(move: Move, slots: np.ndarray, limit: int) -> np.ndarray:
    """Return the slots after 0, 1, ... moves, [moves + 1, B], until all stand still or `limit` moves are made."""
    path = [slots]
    for count in range(1, limit + 1):
        path.append(move(path[-1]))
        if count % _LINKS_BETWEEN_LOOKS == 0 and (path[-1] == path[-2]).all():
            break
    return np.array(path)


def _slots_of(ring: Ring, index: np.ndarray) -> np.ndarray:
    slots, present = ring.locate(index)
    if not present.all():
        raise ValueError("Some of these rows have left the buffer. Follow a draw before the next push.")
    return slots


def windows(buffer: Replay, index: np.ndarray, nstep: int, gamma: float) -> tuple[Tree, np.ndarray]:
    """Return every `next_obs` of the n-step windows of a draw's `index`, [B * nstep, ...], and their weights.

    The weights, [B, nstep], are those of the rewards in the window's sum: `gamma ** step`, and zero past its end.
    """
    ring = buffer._ring
    move, path = _forward(ring), np.empty((len(index), nstep), np.int64)
    weights = np.ones(path.shape, np.float32)
    path[:, 0] = _slots_of(ring, index)
    for step in range(1, nstep):
        path[:, step] = move(path[:, step - 1])
        weights[:, step] = (path[:, step] != path[:, step - 1]) * gamma**step
    return take(ring.columns["next_obs"], path.ravel()), weights


class HindsightSampler:
    """Chooses, for drawn rows, a step of the same episode whose outcome may stand in for the goal.

    `future` is any step from the row's own on, `episode` any at all, and `final` the last. Only the steps that the
    buffer holds count, so an episode may be unfinished, or have lost its beginning. The choice depends on the buffer
    and the generator alone, so there is nothing for a snapshot to keep.
    """

    def __init__(self, buffer: Replay, strategy: str) -> None:
        self.buffer, self.strategy = buffer, strategy
        self._predecessors: _Predecessors | None = None

    def outcomes(self, index: np.ndarray, rng: np.random.Generator) -> Tree:
        """Return the `next_obs` of the chosen step, for each row of a draw's `index`."""
        ring, limit = self.buffer._ring, HORIZON
        slots = _slots_of(ring, index)
        if self.strategy == "episode":
            if self._predecessors is None or self._predecessors.ring is not ring:
                self._predecessors = _Predecessors(ring)
            slots, limit = _walk(self._predecessors.backward(), slots, HORIZON)[-1], 2 * HORIZON
        path = _walk(_forward(ring), slots, limit)
        if self.strategy == "final":
            return take(ring.columns["next_obs"], path[-1])
        lengths = 1 + (path != path[-1]).sum(0)
        chosen = (rng.random(len(slots)) * lengths).astype(np.int64)
        return take(ring.columns["next_obs"], path[chosen, np.arange(len(slots))])


class _Predecessors:
    """A ring's links in reverse, caught up at each use. An entry counts only while its forward link confirms it."""

    def __init__(self, ring: Ring) -> None:
        self.ring, self.before = ring, np.zeros_like(ring.links.successor)
        self._seen, self._open = 0, np.zeros(0, np.int64)

    def _catch_up(self) -> None:
        ring, links = self.ring, self.ring.links
        # A new link starts at a new row, or at one whose episode was open.
        fresh = np.arange(max(self._seen, ring.pushed - ring.filled), ring.pushed)
        slots = np.concatenate([self._open, fresh]) % ring.size
        following = links.successor[slots]
        linked = following != slots
        self.before[following[linked]] = slots[linked]
        self._seen, self._open = ring.pushed, np.fromiter(links.waiting.values(), np.int64)

    def backward(self) -> Move:
        ring = self.ring
        if self._seen != ring.pushed:
            self._catch_up()
        successor = ring.links.successor

        def move(slots: np.ndarray) -> np.ndarray:
            before = self.before.take(slots)
            confirmed = successor.take(before) == slots
            return np.where(confirmed & ~ring.deleted[before] if ring.holes else confirmed, before, slots)

        return move
