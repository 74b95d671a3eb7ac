"""Events, whose listeners run in order on one background thread."""

import fnmatch
import math
import queue
import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

Listener = Callable[..., Any]


class Events:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._listeners: dict[str, list[tuple[Listener, bool]]] = {}
        self._waiters: dict[str, list[queue.SimpleQueue[Any]]] = {}
        self._errors: deque[BaseException] = deque(maxlen=1)
        self._thread = ThreadPoolExecutor(1, "ding_like-events")

    def listen(self, event: str, fn: Listener, once: bool) -> None:
        with self._lock:
            self._listeners.setdefault(event, []).append((fn, once))

    def off(self, pattern: str, fn: Listener | None) -> None:
        with self._lock:
            for event, listeners in self._listeners.items():
                if event == pattern or fnmatch.fnmatchcase(event, pattern):
                    listeners[:] = [entry for entry in listeners if fn is not None and entry[0] != fn]

    def emit(self, event: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self.raise_listener_error()
        self.receive(event, args, kwargs)

    def receive(self, event: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        """The same, for an event from another process, whose sender cannot be told of a listener's error."""
        with self._lock:
            listeners = self._listeners.pop(event, [])
            if lasting := [entry for entry in listeners if not entry[1]]:
                self._listeners[event] = lasting
            # Waiters are woken directly, so that a listener may wait for another event.
            for waiter in self._waiters.get(event, ()):
                waiter.put((args, kwargs))
        for fn, _ in listeners:
            self._thread.submit(self._deliver, fn, args, kwargs)

    def wait_for(self, event: str, timeout: float) -> tuple[tuple[Any, ...], dict[str, Any]] | None:
        waiter: queue.SimpleQueue[Any] = queue.SimpleQueue()
        with self._lock:
            self._waiters.setdefault(event, []).append(waiter)
        try:
            return waiter.get(timeout=None if timeout == math.inf else max(timeout, 0))
        except queue.Empty:
            return None
        finally:
            with self._lock:
                self._waiters[event].remove(waiter)

    def close(self) -> None:
        """Release the waiters, and let the listeners of events already emitted finish."""
        with self._lock:
            self._listeners.clear()
            for waiters in self._waiters.values():
                for waiter in waiters:
                    waiter.put(None)
        self._thread.shutdown(wait=not threading.current_thread().name.startswith("ding_like-events"))
        self.raise_listener_error()

    def _deliver(self, fn: Listener, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        try:
            fn(*args, **kwargs)
        except BaseException as error:
            if not self._errors:
                self._errors.append(error)

    def raise_listener_error(self) -> None:
        if self._errors:
            raise self._errors.pop()
