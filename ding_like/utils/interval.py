"""When a periodic action is due."""


def is_due(now: int, last: int, every: int) -> bool:
    """Whether a counter has reached a multiple of `every` since it stood at `last`; always, if `last` is negative.

    Counters move in strides, so a remainder test would miss most multiples and a difference test would drift.
    """
    return now // every > last // every


def next_due(last: int, every: int) -> int:
    """Return the first count at which `is_due` holds."""
    return (last // every + 1) * every
