"""Holding SIGINT, SIGTERM and SIGHUP back until the iteration ends, where a snapshot is consistent."""

import os
import signal
import sys
import threading
from contextlib import ExitStack, suppress
from typing import Any, ClassVar, Self

from ding_like.utils.router import router
from ding_like.utils.terminal import forgiving_output

_HANG_UP = None if sys.platform == "win32" else signal.SIGHUP


class DeferredSignals:
    """Notes the first signal and raises it on leaving the block. A second one is raised at once.

    A hang-up never counts towards those two: a closing terminal sends several, and a logout adds SIGTERM. As the
    signal often ends the reader of our output too, failed writes to it are dropped. A block within another leaves the
    signals to the outer one.
    """

    _replaced: ClassVar[dict[int, Any]] = {}
    """The handlers that ours have replaced."""

    def __init__(self) -> None:
        self._own: int | None = None
        self.was_repeated = False
        self._is_inner, self._leaving = False, ExitStack()

    @property
    def received(self) -> int | None:
        """A signal to this process, or to the driver that started it."""
        return None if self._is_inner else self._own or router.signal

    def __enter__(self) -> Self:
        if threading.current_thread() is not threading.main_thread():
            return self
        self._is_inner = bool(self._replaced)
        if not self._is_inner:
            self._leaving.enter_context(forgiving_output())
            self._leaving.callback(_restore_handlers)
            numbers = [signal.SIGINT, signal.SIGTERM]
            if _HANG_UP and signal.getsignal(_HANG_UP) == signal.SIG_DFL:  # Under nohup it is ignored, and stays so.
                numbers.append(_HANG_UP)
            for number in numbers:
                self._replaced[number] = signal.signal(number, self._note)
        return self

    def __exit__(self, kind: type | None, *_: object) -> None:
        if self._is_inner:
            return
        self._leaving.close()
        received, router.signal = self.received, None
        if kind is None and received is not None:
            raise exception_for(received)

    def _note(self, number: int, _frame: object) -> None:
        earlier = self.received
        if earlier is not None and number == _HANG_UP:
            return
        if earlier not in (None, _HANG_UP):
            self.was_repeated = True
            raise exception_for(number)
        self._own = number
        # print() is not safe here: the signal may have arrived inside it.
        if sys.__stderr__ is not None:  # Else descriptor 2 was closed at the start, and may be one of the run's files.
            with suppress(OSError):
                os.write(2, b"\nStopping after this iteration. Interrupt again to stop at once.\n")


def exception_for(number: int) -> BaseException:
    return KeyboardInterrupt() if number == signal.SIGINT else SystemExit(128 + number)


def _restore_handlers() -> None:
    while DeferredSignals._replaced:
        number, handler = DeferredSignals._replaced.popitem()
        signal.signal(number, signal.SIG_DFL if handler is None else handler)


class _Fork(threading.local):
    """A forked child has no iteration to end. Signals wait during the fork, or one sent at once would be lost."""

    def before(self) -> None:
        self.mask = signal.pthread_sigmask(signal.SIG_BLOCK, list(DeferredSignals._replaced))

    def in_parent(self) -> None:
        signal.pthread_sigmask(signal.SIG_SETMASK, self.mask)

    def in_child(self) -> None:
        _restore_handlers()
        signal.pthread_sigmask(signal.SIG_SETMASK, self.mask)


if sys.platform != "win32":
    _fork = _Fork()
    os.register_at_fork(before=_fork.before, after_in_parent=_fork.in_parent, after_in_child=_fork.in_child)
