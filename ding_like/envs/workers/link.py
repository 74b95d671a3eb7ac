"""The manager's end of one worker: starting it, calling it, and finding out that it has hung or died."""

import multiprocessing
import os
import pickle
import signal
import socket
import sys
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from multiprocessing import resource_tracker
from typing import Any, TypeVar

import cloudpickle

from ding_like.config.schema import ManagerConfig
from ding_like.envs.faults import Fault, Lost, timed_out
from ding_like.envs.workers.shared import EMPTY_FRAME, frame, progress_cell, read_frame
from ding_like.envs.workers.worker import IGNORED_SIGNALS, Failure, serve
from ding_like.utils.errors import ConfigError, EnvError

T = TypeVar("T")
R = TypeVar("R")
_POLL_SECONDS = 0.1
_EXIT_SECONDS = 3.0
_START_SECONDS = 120.0  # A new interpreter imports torch before it answers, which is no fault of the env's.
_THREAD_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")


class RemoteTraceback(Exception):
    """The traceback of an error in a worker."""


class WorkerLink:
    """A process that holds the envs in `env_fns`. Each `post` must be followed by one `receive`.

    When `receive` raises, `progress[0]` is the env at fault.
    """

    def __init__(self, env_fns: Mapping[int, Callable[[], Any]], rank: int, file: int, settings: ManagerConfig) -> None:
        self.indices, self._settings, self._file = list(env_fns), settings, file
        self.progress = progress_cell(file, rank)
        self.progress[0] = self._progress_seen = self.indices[0]
        self._method = settings.context or ("fork" if sys.platform == "linux" else "spawn")
        forked = self._method == "fork"
        self._pickled = {index: None if forked else _pickle_factory(fn, self._method) for index, fn in env_fns.items()}
        self._started, self._timeout_key = False, "reset_timeout"
        context: Any = multiprocessing.get_context(self._method)
        self._socket, theirs = socket.socketpair()
        self._socket.settimeout(_POLL_SECONDS)
        # The kernel ties a worker to the thread that started it, and only the main one lasts as long as the process.
        tie = self._method != "forkserver" and threading.current_thread() is threading.main_thread()
        arguments = (theirs, dict(env_fns) if forked else {}, rank, os.getpid(), tie)
        self.process = context.Process(target=serve, args=arguments)
        with theirs, _worker_environment(self._method):
            self.process.start()

    def build(self, seeds: Mapping[int, int]) -> None:
        """Wait for the worker to start, and post the building of its envs."""
        self.receive()
        self._started = True
        with suppress(OSError):
            socket.send_fds(self._socket, [b"f"], [self._file])
        self.post("build", {index: (pickled, seeds[index]) for index, pickled in self._pickled.items()})

    def post(self, method: str, calls: Mapping[int, tuple[Any, ...]]) -> None:
        """Ask for `method` to be called for each env in `calls`, with its arguments."""
        self.progress[0] = next(iter(calls))
        self._timeout_key = "step_timeout" if method == "step" else "reset_timeout"
        self._send(frame(pickle.dumps((method, calls), pickle.HIGHEST_PROTOCOL)))

    def post_step(self) -> None:
        """Ask for a step of all its envs. The actions and results are in shared memory."""
        self.progress[0], self._timeout_key = self.indices[0], "step_timeout"
        self._send(EMPTY_FRAME)

    def receive(self) -> dict[int, Any]:
        """Return the results by env, leaving out those that are None."""
        try:
            if not (payload := read_frame(self._receive_bytes)):
                return {}
        except (EOFError, OSError):
            raise Lost(self._explain_exit()) from None
        if not isinstance(reply := pickle.loads(payload), Failure):
            return reply
        kind, text, traceback, is_unknown_id = reply
        if is_unknown_id and self._method != "fork":
            text += (
                f" Workers started by {self._method} do not inherit what this process has registered or "
                "imported: do that inside the env's factory, or set env.manager.context=fork."
            )
        error = Fault(text, raised_as=kind) if issubclass(kind, EnvError) else kind(text)
        raise error from RemoteTraceback(f"\n{traceback}")

    def close(self) -> None:
        """Ask the worker to close its envs and exit."""
        self._progress_seen = self.progress[0]
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_WR)

    def reap(self, since: float, patience: float) -> None:
        """Wait for the worker while it moves on to another env every `patience` seconds, and then kill it."""
        try:
            while patience and self.process.is_alive():
                if self.progress[0] != self._progress_seen:
                    self._progress_seen, since = self.progress[0], time.monotonic()
                if time.monotonic() > since + patience:
                    break
                with suppress(OSError):  # A large reply that nobody reads would block the worker.
                    self._socket.recv(2**20)
                self.process.join(0.01)
        finally:
            self._kill()
            self.process.join(_EXIT_SECONDS)
            self._socket.close()

    def _kill(self) -> None:
        if self.process.is_alive():
            with suppress(OSError):  # Its group holds any programs that the envs started.
                os.killpg(self.process.pid, signal.SIGKILL)
            self.process.kill()

    def _send(self, data: bytes) -> None:
        try:
            while data:
                data = data[self._retry(self._socket.send, data) :]
        except (EOFError, OSError):
            pass  # A dead worker is reported when its reply is due.

    def _receive_bytes(self, size: int) -> bytes:
        return self._retry(self._socket.recv, size)

    def _retry(self, operation: Callable[[T], R], argument: T) -> R:
        """Repeat an operation on the socket until it works, the worker dies, or one env overruns its timeout."""
        seen, waited, dead = -1, 0.0, False
        while True:
            try:
                return operation(argument)
            except TimeoutError:
                if dead:  # One more try, since a reply may have come just before the end.
                    raise EOFError from None
            dead = not self.process.is_alive()
            # Counted, not read from a clock, so that a suspended process does not wake up to a timeout.
            seen, waited = self.progress[0], waited + _POLL_SECONDS if self.progress[0] == seen else 0.0
            if timeout := getattr(self._settings, self._timeout_key):
                timeout = timeout if self._started else max(timeout, _START_SECONDS)
                if waited >= timeout and not dead:
                    self._kill()
                    raise Lost(timed_out(self._timeout_key, timeout))

    def _explain_exit(self) -> str:
        self.process.join(_EXIT_SECONDS)
        code = self.process.exitcode
        with suppress(OSError):  # Nothing else would end the programs that its envs started.
            os.killpg(self.process.pid, signal.SIGKILL)
        name = f" ({signal.Signals(-code).name})" if code and -code in set(signal.Signals) else ""
        if self._started or self._method == "fork":
            advice = "Look for a crash in native code, a call that exits, or a lack of memory."
            if len(self.indices) > 1:
                advice += f" The worker held envs {self.indices[0]} to {self.indices[-1]}; see env.manager.workers."
        else:
            advice = (
                f"A worker started by {self._method} imports the main script, so put that script's work under "
                '`if __name__ == "__main__":`.'
            )
        return f"died: its worker ended with exit code {code}{name}. {advice}"


def _pickle_factory(env_fn: Callable[[], Any], method: str) -> bytes:
    try:
        return cloudpickle.dumps(env_fn)
    except Exception as error:
        raise ConfigError(
            f"An env's factory cannot be sent to a worker started by {method}: {error}. "
            "Create such objects inside the factory, or set env.manager.context=fork."
        ) from error


@contextmanager
def _worker_environment(method: str) -> Iterator[None]:
    """Give a starting worker one thread for its maths, and hold back stop signals until it can ignore them."""
    variables = {name: os.environ.get(name) for name in _THREAD_VARIABLES}
    os.environ.update(dict.fromkeys(variables, "1"))
    mask = None
    try:
        # A fork server would keep the signals blocked, and pass that on to children that are not ours.
        if method != "forkserver":
            if method == "spawn":
                resource_tracker.ensure_running()  # Starting it unblocks the signals.
            mask = signal.pthread_sigmask(signal.SIG_BLOCK, IGNORED_SIGNALS)
        yield
    finally:
        for name, value in variables.items():
            if value is None:
                del os.environ[name]
            else:
                os.environ[name] = value
        if mask is not None:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
