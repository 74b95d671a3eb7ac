"""A column of step counts or times: where it begins again, and where rows are missing."""

import numpy as np

from ding_like.config.schema.data import DataConfig
from ding_like.data.datasets.source import CHUNK_ROWS, Rows, Source
from ding_like.utils.errors import DataError

_GAP = 1.5  # In usual steps.
_JITTER = 6  # In median deviations from the usual step: about four standard deviations.
_GAPS_IN_A_ROW, _MOST_GAPS = 10, 1 / 3


class Steps:
    """A rise of more than `longest` is a gap. Unless `max_gap` gives that, it follows from the first rows."""

    def __init__(self, rows: Rows, source: Source, settings: DataConfig) -> None:
        self.rows, self.source, self.column, max_gap = rows, source, rows.columns["step"], settings.max_gap
        self.first, sample = self.column.min(), slice(0, CHUNK_ROWS)
        rises = np.diff(rows.read(self.column, sample))
        if settings.reader_version == 1 and not max_gap:
            max_gap = _GAP * _first_readers_stride(rises[rises > 0], source)
        self.guesses = max_gap is None
        if "episode" in rows.columns:
            rises = rises[np.diff(rows.read(rows.columns["episode"], sample)) == 0]
        rises = rises[rises > 0]
        # Among counts, rises of one stay common even where most rows are missing.
        counts_steps = not len(rises) or (self.first <= 1 and rises.min() == 1 and np.mean(rises == 1) >= 0.25)
        self.stride, jitter = 1.0, 0.0
        if source.format != "memory" and not counts_steps:
            self.stride = _median(rises)
            jitter = _median(np.abs(rises - self.stride))
        self.longest = max_gap or max(_GAP * self.stride, self.stride + _JITTER * jitter)

    def breaks(self, span: slice, ends: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return masks of the rows, other than `ends`, after which the steps begin again, and after which they skip."""
        around = self.column[self.rows.at(np.arange(span.start - 1, span.stop + 2).clip(0, self.rows.count - 1))]
        rises = np.diff(around)
        steps, rise = around[1:-1], rises[1:-1]
        restarts = (rise <= 0) & ~ends
        disordered = restarts & (steps[1:] >= self.first + self.stride / 2)
        if "next_obs" not in self.rows.columns and disordered.any():
            index = int(disordered.argmax())
            before, row = self.rows.at(np.arange(2) + span.start + index).tolist()
            raise DataError(
                f"The step at {self.source.cell('step', row)} is {self.source.step_text(steps[index + 1])}, after "
                f"{self.source.step_text(steps[index])} at {self.source.place(before)}. Remove a repeated row, or name "
                "the column that tells episodes apart in data.columns.episode. If the clock was set back, and the rows "
                "are in order, set data.columns.step=[]."
            )
        if self.guesses:  # A row that was logged early or late lengthens one rise by what it takes from the other.
            taken = np.where(rises > 0, self.stride - rises, 0).clip(0)
            rise = rise - np.maximum(taken[:-2], taken[2:])
        return restarts, (rise > self.longest) & ~ends

    def refuse_shredding(self, gaps: np.ndarray) -> None:
        """`gaps` are the positions that follow one. So many are a slower rate, whose rows would all be left out."""
        if not self.guesses or "next_obs" in self.rows.columns or len(gaps) < _GAPS_IN_A_ROW:
            return
        runs = gaps[_GAPS_IN_A_ROW - 1 :] - gaps[: len(gaps) - _GAPS_IN_A_ROW + 1] == _GAPS_IN_A_ROW - 1
        if runs.any() or len(gaps) > _MOST_GAPS * self.rows.count:
            before, row = self.rows.at(gaps[runs.argmax()] + np.array([-1, 0])).tolist()
            unit = " s" if self.source.clock else ""
            raise DataError(
                f"The rows come at more than one rate: usually {self.stride:g}{unit} apart, but "
                f"{self.column[row] - self.column[before]:g}{unit} at {self.source.cell('step', row)}, and "
                f"{len(gaps):,} times over {self.longest:g}{unit}. Set data.max_gap to the longest interval that is "
                "still one step."
            )


def _first_readers_stride(rises: np.ndarray, source: Source) -> float:
    in_ticks = source.format == "parquet" and source.clock is not None
    return 1.0 if not len(rises) or (rises.min() == 1 and not in_ticks) else _median(rises)


def _median(values: np.ndarray) -> float:
    return float(np.quantile(values, 0.5, method="lower"))
