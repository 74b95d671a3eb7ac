"""What a manager and its workers share: one file in memory, and framed messages on a socket."""

import mmap
import os
import tempfile
from collections.abc import Callable

import numpy as np

from ding_like.spaces import ActionSpec, ObservationLayout
from ding_like.utils.tree import tree_map

_LINE = 64  # Bytes in a cache line.
_HEADER = 8
EMPTY_FRAME = bytes(_HEADER)


def create_file(workers: int) -> int:
    """Return the descriptor of a file with no name, which therefore cannot outlive its processes."""
    if hasattr(os, "memfd_create"):
        descriptor = os.memfd_create("ding_like_envs")
    else:
        with tempfile.TemporaryFile() as file:
            descriptor = os.dup(file.fileno())
    os.ftruncate(descriptor, workers * _LINE)
    return descriptor


def progress_cell(descriptor: int, rank: int) -> memoryview:
    """Return one integer: the env that this worker is busy with, and so the one to blame if it hangs or dies."""
    start = rank * _LINE
    return memoryview(mmap.mmap(descriptor, start + _LINE))[start : start + 8].cast("q")


class SharedColumns:
    """One step of all envs, [N, ...], placed after the progress cells. The first to map them sizes the file."""

    def __init__(
        self, descriptor: int, workers: int, count: int, observations: ObservationLayout, actions: ActionSpec
    ) -> None:
        shapes = {
            "obs": observations.empty(0),
            "action": np.empty((0, *actions.shape), actions.dtype),
            "reward": np.empty(0, np.float64),
            **{name: np.empty(0, bool) for name in ("terminated", "truncated")},
        }
        end = workers * _LINE

        def place(like: np.ndarray) -> int:
            nonlocal end
            start, size = end, count * like.itemsize * int(np.prod(like.shape[1:]))
            end += -(-size // _LINE) * _LINE
            return start

        offsets = tree_map(place, shapes)
        if os.fstat(descriptor).st_size < end:
            os.ftruncate(descriptor, end)
        memory = mmap.mmap(descriptor, end)
        arrays = tree_map(lambda x, at: np.ndarray((count, *x.shape[1:]), x.dtype, memory, at), shapes, offsets)
        self.pack_action = actions.pack
        self.obs, self.action, self.reward = arrays["obs"], arrays["action"], arrays["reward"]
        self.terminated, self.truncated = arrays["terminated"], arrays["truncated"]


def frame(payload: bytes) -> bytes:
    return len(payload).to_bytes(_HEADER, "little") + payload


def read_frame(receive: Callable[[int], bytes]) -> bytes:
    """Return the next payload. The usual step has none, either way: its frame is only the wake-up."""
    if (header := receive(_HEADER)) == EMPTY_FRAME:
        return b""
    return _read(receive, int.from_bytes(header + _read(receive, _HEADER - len(header)), "little"))


def _read(receive: Callable[[int], bytes], size: int) -> bytes:
    parts = []
    while size:
        parts.append(receive(min(size, 2**20)))
        if not parts[-1]:
            raise EOFError
        size -= len(parts[-1])
    return b"".join(parts)
