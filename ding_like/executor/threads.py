"""How many threads torch should use."""

from ding_like.utils.machine import usable_cores

# Measured by benchmarks/threads.py: below this, waking a thread costs more than it saves.
_MULTIPLICATIONS_PER_THREAD = 6_000_000
_MOST_THREADS = 8


def fastest_threads(multiplications: int) -> int:
    """Return the thread count for updates whose forward pass takes this many multiplications."""
    return max(1, min(multiplications // _MULTIPLICATIONS_PER_THREAD, usable_cores(), _MOST_THREADS))
