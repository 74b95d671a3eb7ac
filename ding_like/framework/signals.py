"""Holding SIGINT and SIGTERM back until the iteration ends, where a snapshot is consistent."""

import os
import signal
import threading
from typing import Any, Self

from ding_like.utils.router import router


class DeferredSignals:
    """Notes the first signal and raises it on leaving the block. A second one is raised at once."""

    def __init__(self) -> None:
        self._own: int | None = None
        self._earlier: dict[int, Any] = {}

    @property
    def received(self) -> int | None:
        """A signal to this process, or to the driver that started it."""
        return self._own or router.signal

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            self._earlier = {number: signal.signal(number, self._note) for number in (signal.SIGINT, signal.SIGTERM)}
        return self

    def __exit__(self, kind: type | None, *_: Any) -> None:
        for number, handler in self._earlier.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)
        received, router.signal = self.received, None
        if kind is None and received is not None:
            raise exception_for(received)

    def _note(self, number: int, _frame: Any) -> None:
        if self.received is not None:
            raise exception_for(number)
        self._own = number
        # print() is not safe here: the signal may have arrived inside it.
        os.write(2, b"\nStopping after this iteration. Interrupt again to stop at once, without saving.\n")


def exception_for(number: int) -> BaseException:
    return KeyboardInterrupt() if number == signal.SIGINT else SystemExit(128 + number)
