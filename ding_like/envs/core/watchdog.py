"""Interrupts an env that hangs in this process. Watching a call costs one assignment."""

import ctypes
import logging
import os
import signal
import threading
import weakref
from collections.abc import Callable
from types import FrameType

from ding_like.config.schema import ManagerConfig
from ding_like.envs.faults import Hung, explain
from ding_like.utils.router import router

CLOSE_SECONDS = 3.0
# A real signal also ends a sleep or a blocking read. This one is seldom used, and harmless without a handler.
_SIGNAL = getattr(signal, "SIGURG", None)
_running: "weakref.WeakSet[Watchdog]" = weakref.WeakSet()
logger = logging.getLogger(__name__)


class Watchdog:
    """Raises `Hung` in `thread` once `call` has been the same object for longer than its timeout.

    Set `call` to a new tuple (env index or None, phase) before each call, and to None afterwards.
    """

    def __init__(self, settings: ManagerConfig) -> None:
        phases = ("constructor", "reset", "state_dict", "load_state_dict", "call", "get_attr", "set_attr")
        slow = dict.fromkeys(phases, settings.reset_timeout)
        self.timeouts = {**slow, "step": settings.step_timeout, "close": CLOSE_SECONDS}
        """For each phase, seconds, or None for no limit."""
        self.call: tuple[int | None, str] | None = None
        self.thread = threading.get_ident()
        self._overdue: object = None
        self._stop: threading.Event | None = None

    def start(self) -> None:
        if self._stop is not None:
            return
        on_main_thread = threading.current_thread() is threading.main_thread()
        if _SIGNAL and on_main_thread and signal.getsignal(_SIGNAL) == signal.SIG_DFL:
            signal.signal(_SIGNAL, _raise_if_overdue)
        _running.add(self)
        self._stop = threading.Event()
        period = min([1.0, *(seconds / 4 for seconds in self.timeouts.values() if seconds)])
        arguments = (weakref.ref(self), self._stop, period)
        threading.Thread(target=_watch, args=arguments, name="env-watchdog", daemon=True).start()

    def stop(self) -> None:
        if self._stop is not None:
            self._stop.set()
        self._stop = None
        _running.discard(self)

    def begin(self, index: int | None, phase: str) -> None:
        """Time a call in this thread. A literal `(None, phase)` would be the same object each time."""
        self.thread, self.call = threading.get_ident(), (index, phase)

    def close(self, close: Callable[[], object], name: str, index: int | None = None) -> None:
        """Call an env's `close`. A fault is only logged: others must close too, and an earlier error matters more."""
        try:
            self.begin(index, "close")
            close()
        except (Exception, Hung) as error:
            logger.warning("%s, in close, %s", name, "hung." if isinstance(error, Hung) else explain(error))
        finally:
            self.call = None

    def interrupt(self, call: object) -> None:
        if call is self._overdue:
            if router.is_worker:
                logger.error("A hung env cannot be interrupted, so its process ends, and the learner replaces it.")
                os._exit(1)
            logger.error("A hung env cannot be interrupted. Set env.manager.type=subprocess, which can kill it.")
        self._overdue = call
        if _SIGNAL and self.thread == threading.main_thread().ident and signal.getsignal(_SIGNAL) is _raise_if_overdue:
            signal.pthread_kill(self.thread, _SIGNAL)
        elif self.call is call:  # This takes effect at the thread's next line of Python.
            ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(self.thread), ctypes.py_object(Hung))


def _raise_if_overdue(signum: int, frame: FrameType | None) -> None:
    for watchdog in list(_running):
        # The call may have returned while the signal was on its way.
        if watchdog.call is not None and watchdog.call is watchdog._overdue:
            raise Hung


def _watch(reference: "weakref.ref[Watchdog]", stop: threading.Event, period: float) -> None:
    seen, waited = None, 0.0
    while not stop.wait(period) and (watchdog := reference()):
        call = watchdog.call
        # Count periods instead of reading a clock, so that a suspended process does not wake up to a timeout.
        seen, waited = call, waited + period if call is seen else 0.0
        if call and (timeout := watchdog.timeouts[call[1]]) and waited >= timeout:
            watchdog.interrupt(call)
            waited = 0.0
        del watchdog  # A manager that was dropped unclosed must not be kept alive from here.
