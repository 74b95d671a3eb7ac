"""Whether episodes pay something special on their last row, as a batch pays its yield or a game its result."""

import math

import numpy as np

from ding_like.data.datasets.source import Rows, spans

_TIMES_THE_USUAL, _STANDARD_ERRORS = 2, 5
_TIMES_THE_PREVIOUS = 1.5  # A reward that changes ever faster, as the cost of a drift does, is not paid at the end.


class LastRewards:
    """Compares how far the reward jumps into each last row with how far it jumps between the other rows."""

    def __init__(self, rows: Rows, stops: np.ndarray) -> None:
        reward = rows.columns["reward"]
        count, level, total, squares = 0, 0.0, 0.0, 0.0
        for span in spans(rows.count - 1):
            values = rows.read(reward, slice(span.start, span.stop + 1)).astype(np.float64)
            positions = np.arange(span.start, span.stop)
            inner = stops[stops.searchsorted(positions, "right")] - positions > 2
            jumps = np.abs(np.diff(values))[inner]
            count, level = count + len(jumps), level + values[1:][inner].sum()
            total, squares = total + jumps.sum(), squares + np.square(jumps).sum()
        self.usual = total / max(count, 1)
        self._deviation = math.sqrt(max(squares / max(count, 1) - self.usual**2, 0))
        lengths = np.diff(stops, prepend=0)
        self._has_two_rows = lengths > 1
        last, before, third = (reward[rows.at((stops - back).clip(0))].astype(np.float64) for back in (1, 2, 3))
        self._jumps = np.abs(last - before)
        self._previous = np.where(lengths > 2, (np.sign(last - before) * (before - third)).clip(0), 0)
        if count:  # A fall back to the ordinary level is nothing special.
            self._jumps = np.minimum(self._jumps, np.abs(last - level / count))

    def stand_out(self, episodes: np.ndarray) -> bool:
        """Whether those of a mask jump by far more, and by more than chance would."""
        episodes = episodes & self._has_two_rows
        if not len(jumps := self._jumps[episodes]):
            return False
        by_chance = self.usual + _STANDARD_ERRORS * self._deviation / math.sqrt(len(jumps))
        by_trend = _TIMES_THE_PREVIOUS * self._previous[episodes].mean()
        return bool(jumps.mean() > max(_TIMES_THE_USUAL * self.usual, by_chance, by_trend))
