"""Times without a zone, in which one hour comes twice on the night that daylight saving ends."""

import numpy as np

from ding_like.data.datasets.source import Source, spans
from ding_like.utils.errors import DataError

_HOUR = 3600
_MONTHS = (2, 3, 4, 9, 10, 11)  # In either hemisphere.
_LONGEST_STEP = 1.75  # In usual steps. A doubled row at half-hourly steps would look like a step of 2.


def steady_times(times: np.ndarray, episode: np.ndarray | None, source: Source) -> np.ndarray:
    """Return the seconds as a clock would show them that was never set back. The rows' order tells the hours apart."""
    if not any(_may_repeat(times[span]).any() for span in spans(len(times))):
        return times
    episode = np.zeros(len(times), np.int64) if episode is None else episode
    order = episode.argsort(kind="stable")
    within = np.diff(episode[order]) == 0
    if not within.any():
        return times
    if np.median(np.diff(times[order])[within]) < 0:  # The newest row comes first.
        order, within = order[::-1], within[::-1]
    ids, seconds = episode[order], times[order]
    rises = np.diff(seconds)
    stride = float(np.median(np.abs(rises[within])))
    back = within & (rises <= 0)
    repeats = back & (np.diff(seconds // _HOUR) == 0) & _may_repeat(seconds[1:])
    repeats &= rises + _HOUR <= _LONGEST_STEP * stride
    repeats &= ~np.isin(ids[1:], ids[1:][back & ~repeats])  # Rows in no order tell nothing.
    hours = np.append(0, repeats.cumsum())
    hours -= np.maximum.accumulate(np.where(np.append(True, ~within), hours, 0))  # Each episode counts its own.
    steady = np.empty_like(times)
    steady[order] = seconds + _HOUR * hours
    _refuse_mixed_hours(steady, episode, source)
    return steady


def _may_repeat(seconds: np.ndarray) -> np.ndarray:
    """Clocks go back between 23:00 on a Saturday and 04:00 on the Sunday."""
    hour_of_week = (seconds // _HOUR - 3 * 24 + 1) % (7 * 24)  # 1970 began three days before a Sunday.
    month = seconds.astype("datetime64[s]").astype("datetime64[M]").astype(np.int64) % 12 + 1
    return (hour_of_week < 5) & np.isin(month, _MONTHS)


def _refuse_mixed_hours(times: np.ndarray, episode: np.ndarray, source: Source) -> None:
    """Rows that were sorted by their local time show the change only as an hour with twice as many."""
    order = np.lexsort((times, episode))
    within = np.diff(episode[order]) == 0
    stride = float(np.median(np.diff(times[order])[within]))
    if not 0 < stride <= _HOUR / 4:
        return
    night = np.flatnonzero(_may_repeat(times))
    hours = np.stack([episode[night], times[night] // _HOUR], 1)
    _, firsts, counts = np.unique(hours, return_index=True, return_counts=True, axis=0)
    if len(doubled := firsts[np.abs(counts * stride / _HOUR - 2) <= 0.25]):
        row = int(night[doubled[0]])
        raise DataError(
            f"The hour of {source.step_text(times[row])}, at {source.cell('step', row)}, has twice the usual rows, as "
            "when the clock goes back, and their order does not tell the two hours apart. Give data.columns.step "
            "times in UTC or with offsets, such as +01:00; or [] if the rows are in order."
        )
