"""What runs in an env's worker process."""

import ctypes
import multiprocessing
import os
import pickle
import signal
import sys
import threading
import traceback
from collections.abc import Callable, Mapping
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any

import numpy as np
import torch

from ding_like.envs.faults import explain
from ding_like.envs.host import Description, LocalHost
from ding_like.utils.errors import ConfigError
from ding_like.utils.streams import derive_seed, global_random_state, set_global_random_state, set_pkg_seed

IGNORED_SIGNALS = (signal.SIGINT, signal.SIGTERM)
_PR_SET_PDEATHSIG = 1


class _Service:
    """The calls that a worker answers."""

    def __init__(self, env_fn: Callable[[], Any] | bytes, seed: int) -> None:
        self.host = LocalHost(pickle.loads(env_fn) if isinstance(env_fn, bytes) else env_fn, seed)

    def describe(self) -> Description:
        return self.host.describe()

    def reset(self, seed: int, options: dict[str, Any] | None) -> Any:
        # Forked workers would share the global streams. Seeding them for each episode also lets them be replayed.
        set_pkg_seed(derive_seed(seed, "env", "globals"), use_cuda=False)
        return self.host.reset(seed, options)

    def step(self, action: Any, every_info: bool) -> tuple[Any, ...]:
        if isinstance(action, np.ndarray):
            action = action.copy()  # Unpickling may give a read-only view.
        obs, reward, terminated, truncated, info = self.host.step(action)
        wanted = every_info or terminated or truncated
        return obs, reward, terminated, truncated, _sendable(info or {}) if wanted else None

    def save(self) -> dict[str, Any]:
        return {**self.host.save(), "globals": global_random_state()}

    def load(self, state: Mapping[str, Any]) -> None:
        self.host.load(state)
        if "globals" in state:
            set_global_random_state(state["globals"])


def serve(pipe: Connection, env_fn: Callable[[], Any] | None, parent: int, tie_to_parent: bool) -> None:
    """Answer calls until told to close. Replies are (kind, value), where kind is "ok", "config" or "fault".

    A forked worker inherits `env_fn`. Otherwise it comes pickled with the first call, where a failure can be reported.
    """
    _detach_from_terminal()
    _die_with_parent(parent, tie_to_parent)
    torch.set_num_threads(1)
    service = None
    with suppress(EOFError, OSError):  # The parent has gone.
        pipe.send_bytes(pickle.dumps(("ok", None)))
        while (request := pickle.loads(pipe.recv_bytes()))[0] != "close":
            method, args = request
            try:
                if service is None:
                    service, method, args = _Service(env_fn or args[0], args[1]), "describe", ()
                reply = pickle.dumps(("ok", getattr(service, method)(*args)), pickle.HIGHEST_PROTOCOL)
            except BaseException as error:
                refused = service is None and isinstance(error, ConfigError)
                kind, text = ("config", str(error)) if refused else ("fault", explain(error))
                reply = pickle.dumps((kind, (text, traceback.format_exc())))
            pipe.send_bytes(reply)
    if service is not None:
        try:
            service.host.close()
        except Exception as error:
            print(f"An env, in close, {explain(error)}", file=sys.stderr)


def _sendable(info: Mapping[str, Any]) -> dict[str, Any]:
    """Leave out the entries that cannot be pickled, such as handles of the simulator."""
    kept = {}
    for key, value in info.items():
        with suppress(Exception):
            pickle.dumps(value)
            kept[key] = value
    return kept


def _detach_from_terminal() -> None:
    """Leave stopping to the parent, which first needs the env for a snapshot."""
    for number in IGNORED_SIGNALS:
        signal.signal(number, lambda *_: None)  # SIG_IGN would pass on to the programs that the env starts.
    if os.name == "posix":
        os.setpgid(0, 0)  # Shields those programs from Ctrl-C, and lets the parent kill them with a stuck worker.
        signal.pthread_sigmask(signal.SIG_UNBLOCK, IGNORED_SIGNALS)


def _die_with_parent(parent: int, tie_to_parent: bool) -> None:
    # The kernel's way works even while native code holds the GIL.
    if tie_to_parent and sys.platform == "linux" and ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL) == 0:
        if os.getppid() != parent:
            os._exit(1)
        return

    def watch(first_ppid: int) -> None:
        process = multiprocessing.parent_process()
        while process is not None and process.is_alive() and os.getppid() == first_ppid:
            process.join(0.5)
        os._exit(1)

    threading.Thread(target=watch, args=(os.getppid(),), name="parent-watch", daemon=True).start()
