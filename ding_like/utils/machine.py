"""The cores and memory that this process may use, which a container or a scheduler may have limited."""

import math
import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil

_MEMBERSHIP, _CGROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


def usable_cores() -> int:
    """Return the cores that this process may run on, or its CPU quota rounded up, whichever is less."""
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    quotas = [*_limits("cpu", "cpu.max"), *_limits("cpu", "cpu.cfs_quota_us", "cpu.cfs_period_us")]
    return min([cores, *(math.ceil(quota / period) for quota, period in quotas)])


def machine_memory() -> int:
    """Return the bytes of the machine, of its container or of `ulimit -v`, whichever is least."""
    limits = [limit for name in ("memory.max", "memory.limit_in_bytes") for (limit,) in _limits("memory", name)]
    if psutil.LINUX and (limit := psutil.Process().rlimit(psutil.RLIMIT_AS)[0]) > 0:
        limits.append(limit)
    return min([psutil.virtual_memory().total, *limits])


def _limits(controller: str, *names: str) -> Iterator[list[int]]:
    """Yield the numbers in these files, for each of our cgroups that sets the limit. "max" and -1 mean none."""
    for folder in _cgroup_folders(controller):
        with suppress(OSError, ValueError):
            numbers = [int(word) for name in names for word in (folder / name).read_text().split()]
            if numbers and numbers[0] > 0:
                yield numbers


def _cgroup_folders(controller: str) -> Iterator[Path]:
    """A parent's limit binds too, and a container often has its own group mounted as the root."""
    for line in _MEMBERSHIP.read_text().splitlines() if _MEMBERSHIP.exists() else ():
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):  # Version 2 has one tree, version 1 one for each.
            root, group = _CGROUPS / (controllers and controller), Path(path.lstrip("/"))
            yield from (root / each for each in (group, *group.parents))
