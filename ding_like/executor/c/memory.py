"""Giving each temporary buffer a place in one block of memory, which buffers share when their lives do not overlap."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from ding_like.executor.c.fusion import Kernel
from ding_like.executor.c.ir import Buffer, flattened

ALIGNMENT = 64


class Arena(NamedTuple):
    size: int
    starts: dict[Buffer, int]
    """In bytes."""


def plan(kernels: Sequence[Kernel]) -> Arena:
    uses = [
        list(dict.fromkeys(view.buffer for view in (*kernel.reads(), *kernel.writes()) if view.buffer.is_temporary))
        for kernel in flattened(kernels)
    ]
    last_use = {buffer: time for time, buffers in enumerate(uses) for buffer in buffers}
    free: dict[int, list[int]] = defaultdict(list)
    size, starts = 0, {}
    for time, buffers in enumerate(uses):
        for buffer in buffers:
            if buffer not in starts:
                if places := free[_room(buffer)]:
                    starts[buffer] = places.pop()  # The one that was freed last is the likeliest to be in the cache.
                else:
                    starts[buffer], size = size, size + _room(buffer)
        for buffer in buffers:
            if last_use[buffer] == time:
                free[_room(buffer)].append(starts[buffer])
    return Arena(size, starts)


def _room(buffer: Buffer) -> int:
    """An odd number of cache lines, so that large buffers do not begin in the same sets of the cache."""
    return (-(-buffer.size // ALIGNMENT) | 1) * ALIGNMENT
