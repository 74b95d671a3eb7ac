"""Arrays that take memory only as they fill."""

import logging
import math
import mmap
import sys
from contextlib import suppress

import numpy as np
from numpy.typing import DTypeLike

from ding_like.utils.errors import ConfigError
from ding_like.utils.machine import machine_memory

logger = logging.getLogger("ding_like")
_MAP_NORESERVE = getattr(mmap, "MAP_NORESERVE", 0x4000)  # Python names Linux's flag only from 3.13 on.


def reserve(shape: tuple[int, ...], dtype: DTypeLike) -> np.ndarray:
    """Return zeros whose pages are mapped when they are first written."""
    with suppress(MemoryError, ValueError):
        return np.zeros(shape, dtype)
    nbytes = math.prod(shape) * np.dtype(dtype).itemsize
    if sys.platform == "linux":
        # Linux refuses a block larger than its memory unless told that it need not back all of it.
        with suppress(OSError, OverflowError):
            block = mmap.mmap(-1, nbytes, flags=mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | _MAP_NORESERVE)
            return np.frombuffer(block, dtype).reshape(shape)
    raise ConfigError(
        f"Cannot reserve {nbytes / 1e9:,.1f} GB for one column of the replay buffer. "
        "Lower policy.other.replay_buffer.replay_buffer_size."
    )


def require_room(rows: int, row_bytes: int) -> None:
    if rows * row_bytes > (memory := machine_memory()):
        raise ConfigError(
            f"This run will hold {rows:,} transitions in replay, which take {rows * row_bytes / 1e9:,.1f} GB, but this "
            f"machine has {memory / 1e9:,.1f} GB. Lower policy.other.replay_buffer.replay_buffer_size to well under "
            f"{memory // row_bytes:,}."
        )


def warn_if_too_large(size: int, row_bytes: int) -> bool:
    if too_large := size * row_bytes > (memory := machine_memory()):
        logger.warning(
            f"A full replay buffer of {size:,} transitions takes {size * row_bytes / 1e9:,.1f} GB, but this machine "
            f"has {memory / 1e9:,.1f} GB, enough for {memory // row_bytes:,} at most. If the run collects that "
            "many, lower policy.other.replay_buffer.replay_buffer_size."
        )
    return too_large
