"""Which stored row follows which."""

import heapq
from collections.abc import Iterable
from operator import itemgetter

import numpy as np

from ding_like.data.buffer.memory import reserve
from ding_like.utils.tree import Columns

_MAX_WAITING = 4096  # Abandoned episodes look like paused ones, so only the newest can be remembered.
FEW_ROWS = 48  # Up to here, a Python loop beats NumPy's cost per call.
LINKED_BY = ("env_data_id", "episode_step", "terminated", "truncated")


class Links:
    """Each slot's successor, which is the slot itself where there is none.

    A row's position counts the rows before it, and its slot is `position % size`. Links only lead to later
    positions, which the ring overwrites later, so no link outlives its target.
    """

    def __init__(self, size: int) -> None:
        self.size = size
        self.successor = reserve((size,), np.int32 if size < 2**31 else np.int64)
        # From the (episode, step) that has yet to arrive, to the position of the row before it.
        self.waiting: dict[tuple[int, int], int] = {}

    def add(self, rows: Columns, start: int, count: int) -> None:
        """Link `count` new rows, at most `size`, whose positions begin at `start`."""
        size, successor, waiting, stop = self.size, self.successor, self.waiting, start + count
        episodes, steps, ended = _describe(rows, start, count)
        firsts: Iterable[int] = range(start, stop)
        lasts, last_steps = firsts, steps
        if count > FEW_ROWS:
            # Link each episode's neighbours at once, so that the loop below sees a run of them as one row.
            order = episodes.argsort(kind="stable")
            episodes, steps, ended, positions = episodes[order], steps[order], ended[order], order + start
            slots = positions % size
            successor[slots[:-1]] = slots[1:]
            breaks = (episodes[1:] != episodes[:-1]) | (np.diff(steps.astype(np.int64)) != 1) | (ended[:-1] != 0)
            tails = np.append(np.flatnonzero(breaks), count - 1)
            heads = np.append(0, tails[:-1] + 1)
            episodes, steps, last_steps, ended = episodes[heads], steps[heads], steps[tails], ended[tails]
            firsts, lasts = positions[heads].tolist(), positions[tails].tolist()
        oldest = max(stop - size, 0)
        runs = zip(firsts, lasts, episodes.tolist(), steps.tolist(), last_steps.tolist(), ended.tolist(), strict=True)
        for first, last, episode, step, last_step, is_end in runs:
            successor[last % size] = last % size
            before = waiting.pop((episode, step), -1)
            if before >= oldest:
                successor[before % size] = first % size
            if not is_end:
                waiting[episode, last_step + 1] = last
        keep = min(size, max(_MAX_WAITING, count))
        if len(waiting) > 2 * keep:
            self.waiting = dict(heapq.nlargest(keep, waiting.items(), key=itemgetter(1)))

    def cut_after(self, slot: int) -> None:
        self.successor[slot] = slot
        self.waiting = {key: position for key, position in self.waiting.items() if position % self.size != slot}

    def cut_before(self, slot: int, filled: int) -> None:
        before = np.flatnonzero(self.successor[:filled] == slot)
        self.successor[before] = before


def _describe(rows: Columns, start: int, count: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each row's episode, its step, and whether it ends the episode. Without steps, positions serve."""
    episodes, steps = rows.get("env_data_id"), rows.get("episode_step")
    if episodes is None or steps is None:
        steps = np.arange(start, start + count)
    if episodes is None:
        episodes = np.zeros(count, np.int64)
    terminated, truncated = rows.get("terminated"), rows.get("truncated")
    if terminated is None:
        terminated = np.zeros(count, bool)
    return episodes, steps, terminated if truncated is None else np.logical_or(terminated, truncated)
