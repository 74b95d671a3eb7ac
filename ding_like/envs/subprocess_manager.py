"""Steps each env in a worker process."""

import multiprocessing
import os
import pickle
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from multiprocessing import resource_tracker, util
from typing import Any

import cloudpickle

from ding_like.config.schema import ManagerConfig
from ding_like.envs.ding_managers import BaseEnvManagerV2
from ding_like.envs.faults import Fault, Lost, timed_out
from ding_like.envs.host import Description
from ding_like.envs.runner import CLOSE_SECONDS
from ding_like.envs.slot import Slot
from ding_like.envs.worker import IGNORED_SIGNALS, serve
from ding_like.utils.errors import ConfigError

_POLL_SECONDS = 0.1
_START_SECONDS = 120.0  # A new interpreter imports torch before it answers, which is no fault of the env's.
_THREAD_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")


class RemoteTraceback(Exception):
    """The traceback of an error in a worker."""


class RemoteHost:
    """A worker's env. `post` starts a call early; the method of the same name then only waits for the result."""

    def __init__(self, env_fn: Callable[[], Any], settings: ManagerConfig) -> None:
        self._settings = settings
        self._method = settings.context or ("fork" if sys.platform == "linux" else "spawn")
        if self._method not in multiprocessing.get_all_start_methods():
            raise ConfigError(f"This system cannot start workers by {self._method}. Set env.manager.context=spawn.")
        forked = self._method == "fork"
        self._pickled_fn = None if forked else _pickle_factory(env_fn, self._method)
        self.busy, self._started = True, False  # A worker's first message says that it has started.
        context: Any = multiprocessing.get_context(self._method)
        self._pipe, theirs = context.Pipe()
        # The kernel ties a worker to the thread that started it, and only the main one lasts as long as the process.
        tie = self._method != "forkserver" and threading.current_thread() is threading.main_thread()
        self.process = context.Process(target=serve, args=(theirs, env_fn if forked else None, os.getpid(), tie))
        with theirs, _worker_environment(self._method):
            self.process.start()

    def build(self, seed: int) -> None:
        self._receive("reset_timeout")
        self._started = True
        self.post("describe", self._pickled_fn, seed)

    def post(self, method: str, *args: Any) -> None:
        message = pickle.dumps((method, args), pickle.HIGHEST_PROTOCOL)
        self.busy = True
        with suppress(OSError):  # A dead worker is reported when its reply is due.
            self._pipe.send_bytes(message)

    def describe(self) -> Description:
        try:
            return self._call("describe")
        except Fault as fault:
            if self._method == "fork" or not any(name in str(fault) for name in ("NotFound", "UnregisteredEnv")):
                raise
            raise Fault(
                f"{fault} Workers started by {self._method} do not inherit what this process has registered or "
                "imported: do that inside the env's factory, or set env.manager.context=fork."
            ) from fault.__cause__

    def reset(self, seed: int, options: dict[str, Any] | None) -> Any:
        return self._call("reset", seed, options)

    def step(self, action: Any) -> Any:
        return self._call("step", action, False)

    def save(self) -> dict[str, Any]:
        return self._call("save")

    def load(self, state: Mapping[str, Any]) -> None:
        self._call("load", state)

    def close(self) -> None:
        """Ask the worker to close its env and exit."""
        self.post("close")

    def reap(self, deadline: float) -> None:
        """Wait for the worker until `deadline`, and then kill it."""
        try:
            while self.process.is_alive() and time.monotonic() < deadline:
                with suppress(OSError):
                    # A large reply that nobody reads would block the worker. Waiting for all of it could block us.
                    if self._pipe.poll():
                        os.read(self._pipe.fileno(), 2**20)
                self.process.join(0.02)
        finally:
            self.kill()
            self.process.join(CLOSE_SECONDS)
            self._pipe.close()

    def kill(self) -> None:
        if self.process.is_alive():
            with suppress(AttributeError, OSError):  # Its group holds any programs that the env started.
                os.killpg(self.process.pid, signal.SIGKILL)
            self.process.kill()

    def _call(self, method: str, *args: Any) -> Any:
        if not self.busy:
            self.post(method, *args)
        return self._receive("step_timeout" if method == "step" else "reset_timeout")

    def _receive(self, timeout_key: str) -> Any:
        timeout = getattr(self._settings, timeout_key)
        if timeout and not self._started:
            timeout = max(timeout, _START_SECONDS)
        waited = 0.0  # Counted, not read from a clock, so that a suspended process does not wake up to a timeout.
        try:
            while not self._pipe.poll(_POLL_SECONDS):
                waited += _POLL_SECONDS
                if not self.process.is_alive() and not self._pipe.poll():
                    raise EOFError
                if timeout and waited >= timeout:
                    self.kill()
                    raise Lost(timed_out(timeout_key, timeout))
            message = self._pipe.recv_bytes()
        except (EOFError, OSError):
            raise Lost(self._obituary()) from None
        self.busy = False
        kind, value = pickle.loads(message)
        if kind == "ok":
            return value
        raise (ConfigError if kind == "config" else Fault)(value[0]) from RemoteTraceback(f"\n{value[1]}")

    def _obituary(self) -> str:
        self.process.join(CLOSE_SECONDS)
        code = self.process.exitcode
        name = f" ({signal.Signals(-code).name})" if code and -code in set(signal.Signals) else ""
        if self._started or self._method == "fork":
            advice = "Look for a crash in native code, a call that exits, or a lack of memory."
        else:
            advice = (
                f"A worker started by {self._method} imports the main script, so put that script's work under "
                '`if __name__ == "__main__":`.'
            )
        return f"died: its worker ended with exit code {code}{name}. {advice}"


class SubprocessEnvManagerV2(BaseEnvManagerV2):
    """`BaseEnvManagerV2` with each env in a worker process. The transitions are the same."""

    def __init__(self, env_fn: Sequence[Callable[[], Any]], cfg: Mapping[str, Any] | None = None) -> None:
        super().__init__(env_fn, cfg)
        self._workers: list[RemoteHost] = []
        # This runs when the manager is dropped, and at exit before multiprocessing would wait for the workers for ever.
        util.Finalize(self, _stop, (self._workers,), exitpriority=10)

    def close(self) -> None:
        super().close()
        _stop(self._workers)

    def _probe(self) -> None:
        """Build an env here and close it, which is far cheaper than a worker."""
        with self._guard():
            host = self._build(self._slots[0])
            self._description = self._description or host.describe()
        self._close_local()

    def _start_hosts(self) -> None:
        for slot in self._slots:
            self._watch.call = slot, "constructor"
            self._workers.append(RemoteHost(self._env_fn[slot.index], self._settings))
            slot.host = self._workers[-1]
        for slot, worker in zip(self._slots, self._workers, strict=True):
            self._watch.call = slot, "constructor"
            worker.build(slot.seed)

    def _announce_steps(self, slots: Sequence[Slot], actions: list[Any], every_info: bool) -> None:
        for slot in slots:
            self._workers[slot.index].post("step", actions[slot.index], every_info)

    def _announce_resets(self, slots: Sequence[Slot]) -> None:
        for slot in slots:
            self._workers[slot.index].post("reset", slot.episode_seed, slot.episode_options)


def _stop(workers: list[RemoteHost]) -> None:
    deadline = time.monotonic() + CLOSE_SECONDS
    try:
        for worker in workers:
            worker.close()
        for worker in workers:
            worker.reap(deadline)
    finally:  # Ctrl-C may cut the wait short.
        while workers:
            workers.pop().reap(0.0)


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
        if os.name == "posix" and method != "forkserver":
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
