"""Seconds spent in the parts of an iteration, for the profile. Always on, as it costs next to nothing."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from time import perf_counter

SECONDS: dict[str, float] = defaultdict(float)


def clock() -> float:
    """Return seconds on a clock that stands still while steps are traced and compiled."""
    return perf_counter() - SECONDS["compiling"]


@contextmanager
def compiling() -> Iterator[None]:
    """Count the block as compiling and as nothing else, though it runs steps to try them."""
    before, start = dict(SECONDS), perf_counter()
    try:
        yield
    finally:
        SECONDS.clear()
        SECONDS.update(before)
        SECONDS["compiling"] += perf_counter() - start
