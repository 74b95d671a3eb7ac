"""From a ring to training batches: uniform choice, and n-step windows."""

from typing import NamedTuple

import numpy as np

from ding_like.data.buffer.columns import take
from ding_like.data.buffer.ring import Ring
from ding_like.executor.eager import Rows
from ding_like.utils.tree import Columns

FROM_LAST_ROW = frozenset({"next_obs", "terminated", "truncated"})


def uniform_slots(ring: Ring, count: int, rng: np.random.Generator) -> np.ndarray:
    """Draw with replacement. Scaling floats costs half of what `rng.integers` does at this size."""
    if ring.holes > len(ring):
        return rng.choice(np.flatnonzero(~ring.deleted[: ring.filled]), count)
    slots = (rng.random(count) * ring.filled).astype(np.int64)
    while ring.holes and (again := np.flatnonzero(ring.deleted[slots])).size:
        slots[again] = rng.integers(ring.filled, size=again.size)
    return slots


def successive_draws(ring: Ring, draws: int, size: int, rng: np.random.Generator) -> np.ndarray:
    """Return the slots of so many calls of `uniform_slots`, one after another."""
    if not ring.holes:
        return uniform_slots(ring, draws * size, rng)
    return np.concatenate([uniform_slots(ring, size, rng) for _ in range(draws)])


class InPlace(NamedTuple):
    """A column for `transitions` that gives `Rows`, for a native loop to gather."""

    table: np.ndarray

    def take(self, slots: np.ndarray, axis: int) -> Rows:
        return Rows(self.table, slots)


def transitions(
    ring: Ring, slots: np.ndarray, nstep: int, gamma: float, ignore_done: bool, columns: Columns
) -> Columns:
    """Return the rows in `slots`, each stretched over up to `nstep` steps, with `discount` and `index`.

    `columns` are those of the ring, of which some may be copies on a device.
    """
    discount = np.empty(len(slots), np.float32)
    discount.fill(gamma)
    if nstep == 1:
        rows = take(columns, slots)
    else:
        last, reward = _follow(ring, slots, nstep, gamma, discount)
        rows = {
            name: reward if name == "reward" else take(column, last if name in FROM_LAST_ROW else slots)
            for name, column in columns.items()
        }
    if not ignore_done and "terminated" in rows:
        discount[rows["terminated"]] = 0.0
    rows["discount"], rows["index"] = discount, ring.ids_of(slots)
    return rows


def _follow(
    ring: Ring, slots: np.ndarray, nstep: int, gamma: float, discount: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return each window's last slot and its discounted reward, and lower `discount` for each step taken."""
    if "reward" not in ring.columns:
        raise ValueError(f"nstep={nstep} sums rewards, but the buffer has no column 'reward'. Push one, or use 1.")
    rewards, successor = ring.columns["reward"], ring.links.successor
    last, reward = slots, rewards.take(slots)
    for step in range(2, nstep + 1):
        following = successor.take(last).astype(np.int64)
        if ring.holes:
            following = np.where(ring.deleted[following], last, following)
        moved = following != last
        np.putmask(reward, moved, reward + discount * rewards.take(following))
        discount[moved] = gamma**step
        last = following
    return last, reward
