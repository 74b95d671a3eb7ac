"""One measure over the current episodes of N envs. NaN stands for a step that did not give it."""

import math

import numpy as np

from ding_like.config.schema.measures import Reduction
from ding_like.utils.state import State

_FOLDS: dict[Reduction, np.ufunc] = {"sum": np.add, "mean": np.add, "max": np.maximum, "min": np.minimum}
_EMPTY = {"sum": 0.0, "mean": 0.0, "max": -math.inf, "min": math.inf, "last": 0.0}
_UNKNOWN = -(2**62)
"""In place of a count, for an episode that began before the measuring did. Adding steps leaves it negative."""


class Tally:
    def __init__(self, reduction: Reduction, is_under_way: np.ndarray) -> None:
        self.reduction, self._fold, self._empty = reduction, _FOLDS.get(reduction), _EMPTY[reduction]
        self._totals, self._counts = np.full(len(is_under_way), self._empty), np.where(is_under_way, _UNKNOWN, 0)

    def add(self, values: np.ndarray, given: np.ndarray, is_complete: bool = False) -> None:
        """Count one step, [N]. It `is_complete` if all values are `given`."""
        self._counts += given
        where = is_complete or given
        if self._fold is None:
            np.copyto(self._totals, values, where=where)
        else:
            self._fold(self._totals, values, out=self._totals, where=where)

    def add_many(self, values: np.ndarray, time: np.ndarray, env: np.ndarray) -> list[float]:
        """Count T steps, [T, N], and return the results of the episodes that ended at these times and envs."""
        steps, count = values.shape
        # Each env's line holds its total so far, its steps, and an empty place, so that no episode is without one.
        totals, counts = np.full((count, steps + 2), self._empty), np.zeros((count, steps + 2), np.int64)
        totals[:, 0], counts[:, 0], counts[:, 1:-1] = self._totals, self._counts, ~np.isnan(values.T)
        np.copyto(totals[:, 1:-1], values.T, where=counts[:, 1:-1] > 0)
        lines, ends = np.arange(count + 1) * (steps + 2), env * (steps + 2) + time + 2
        starts = np.sort(np.concatenate([lines[:-1], ends]))
        if self._fold is None:
            totals = totals.take(np.maximum.reduceat(np.arange(counts.size) * (counts.ravel() > 0), starts))
        else:
            totals = self._fold.reduceat(totals.ravel(), starts)
        counts = np.add.reduceat(counts.ravel(), starts)
        ended, current = starts.searchsorted(ends) - 1, starts.searchsorted(lines[1:]) - 1
        self._totals, self._counts = totals[current], counts[current]
        return list(map(self._result, totals[ended].tolist(), counts[ended].tolist()))

    def finish(self, row: int) -> float:
        """Return the result of an env's episode, and begin the next."""
        result = self._result(self._totals.item(row), self._counts.item(row))
        self.clear(row)
        return result

    def clear(self, rows: int | list[int]) -> None:
        self._totals[rows], self._counts[rows] = self._empty, 0

    def _result(self, total: float, count: int) -> float:
        if count < (self.reduction != "sum"):  # Of no values, only the sum is known.
            return math.nan
        return total / count if self.reduction == "mean" else total

    def state_dict(self) -> State:
        return {"reduction": self.reduction, "totals": self._totals.copy(), "counts": self._counts.copy()}

    def load_state_dict(self, state: State) -> None:
        self._totals, self._counts = np.array(state["totals"]), np.array(state["counts"])
