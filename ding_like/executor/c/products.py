"""Our matrix products: their library, which products it is given, and the time that they take."""

import ctypes
import time
from pathlib import Path

from ding_like.executor.c import toolchain
from ding_like.executor.c.flags import this_machine

PRELUDE = Path(__file__).with_name("prelude.h").read_text(encoding="utf-8")
SOURCE = PRELUDE + Path(__file__).with_name("matmul.c").read_text(encoding="utf-8")


def library() -> ctypes.CDLL:
    """Return the library that exports `matmul`. Raises NotCompilableError."""
    loaded = toolchain.load(SOURCE)
    TIMER.watch(loaded)
    return loaded


def is_ours(m: int, n: int, k: int) -> bool:
    """Return whether to use `matmul`, and not torch's BLAS, for a float32 product of m x k and k x n."""
    machine = this_machine()
    if machine.system == "linux" and machine.vectors:  # Ours is ahead until the matrices outgrow the caches.
        return sorted((m, n, k))[1] <= 512
    # Elsewhere it has one thread or is not tuned, so it takes only what costs little more than a call of torch.
    return m * n * k < 1 << 22


class Timer:
    """Adds up the time in `matmul`, which reads the processor's clock only between `start` and `stop`."""

    def __init__(self) -> None:
        self._running = False
        self._first_seen: dict[ctypes.CDLL, tuple[float, int]] = {}

    def watch(self, loaded: ctypes.CDLL) -> None:
        if loaded not in self._first_seen:
            loaded.ticks.restype = ctypes.c_int64
            self._first_seen[loaded] = time.perf_counter(), loaded.ticks()
        ctypes.c_int.in_dll(loaded, "matmul_timing").value = self._running

    def start(self) -> None:
        self._running = True
        for loaded in self._first_seen:
            ctypes.c_int64.in_dll(loaded, "matmul_ticks").value = 0
            self.watch(loaded)

    def stop(self) -> float:
        """Return the seconds since `start`."""
        self._running, seconds = False, 0.0
        for loaded, (then, ticks_then) in self._first_seen.items():
            self.watch(loaded)
            tick = (time.perf_counter() - then) / max(loaded.ticks() - ticks_then, 1)
            seconds += ctypes.c_int64.in_dll(loaded, "matmul_ticks").value * tick
        return seconds


TIMER = Timer()
