"""The states over which an estimate averages."""

import numpy as np

_ENOUGH_STARTS = 30
_LONGEST_TIME_LIMIT = 1000  # Of the usual tasks.


def is_continuous(lengths: np.ndarray, terminates: bool, discount: float, is_one_log: bool) -> bool:
    """Whether the data is a few stretches of a process that goes on, whose first rows are only where logging began."""
    if len(lengths) >= _ENOUGH_STARTS:
        return False
    if terminates:  # It is an episode in earnest if its end counts at its start.
        return is_one_log and bool(discount ** lengths.sum() < 0.01)
    return is_one_log or bool(lengths.mean() > _LONGEST_TIME_LIMIT)
