"""Facts about the machine."""

import os


def usable_cores() -> int:
    """Return the cores that this process may run on, which a scheduler or `taskset` may have limited."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
