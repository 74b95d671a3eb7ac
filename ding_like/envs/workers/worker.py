"""What runs in a worker process, which holds one or more envs."""

import ctypes
import multiprocessing
import os
import pickle
import signal
import socket
import sys
import threading
import traceback
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import cloudpickle
import gymnasium
import torch

from ding_like.envs.faults import LARGEST_REWARD, MultiPlayerError, as_number, error_class, explain
from ding_like.envs.single.description import EnvInfo
from ding_like.envs.single.env_state import Loaded
from ding_like.envs.single.host import LocalHost
from ding_like.envs.single.orders import Refusal, carry_out, layers_to_steer
from ding_like.envs.workers.global_streams import GlobalStreams
from ding_like.envs.workers.shared import EMPTY_FRAME, SharedColumns, frame, progress_cell, read_frame
from ding_like.spaces import ObservationLayout, action_spec
from ding_like.utils.errors import ConfigError
from ding_like.utils.state import State
from ding_like.utils.streams import derive_seed, global_random_state, set_global_random_state, set_pkg_seed
from ding_like.utils.terminal import forgiving_output

IGNORED_SIGNALS = tuple(each for each in signal.Signals if each.name in ("SIGINT", "SIGTERM", "SIGHUP"))
_PR_SET_PDEATHSIG = 1


class Failure(NamedTuple):
    """An error in a worker. Unless `kind` is a `ConfigError`, `text` is the end of a sentence about the env."""

    kind: type[Exception]
    text: str
    traceback: str
    is_unknown_id: bool


class _Service:
    """The calls that a worker answers. Each takes an env's index in the manager."""

    def __init__(self, env_fns: Mapping[int, Callable[[], Any]], file: int, rank: int) -> None:
        self._env_fns, self._file, self._progress = env_fns, file, progress_cell(file, rank)
        self._hosts: dict[int, LocalHost] = {}
        self._streams: dict[int, GlobalStreams] = {}

    def answer(self, request: bytes) -> bytes:
        """Return the frame of a reply: empty, the results by env, or a `Failure`."""
        method, results = "step", {}
        try:
            method, calls = pickle.loads(request) if request else (method, self._all_steps)
            call = getattr(self, method)
            for index, args in calls.items():
                self._progress[0] = index
                if (result := call(index, *args)) is not None:
                    results[index] = result
            return frame(pickle.dumps(results, pickle.HIGHEST_PROTOCOL)) if results else EMPTY_FRAME
        except BaseException as error:
            kind: type[Exception]
            if method == "build" and isinstance(error, ConfigError):  # A subclass of the user's may not be picklable.
                kind, text = MultiPlayerError if isinstance(error, MultiPlayerError) else ConfigError, str(error)
            else:
                kind, text = error_class(error), explain(error)
            unknown_id = isinstance(error, gymnasium.error.UnregisteredEnv)
            return frame(pickle.dumps(Failure(kind, text, traceback.format_exc(), unknown_id)))

    def build(self, index: int, pickled_fn: bytes | None, seed: int) -> EnvInfo:
        host = LocalHost(pickle.loads(pickled_fn) if pickled_fn else self._env_fns[index], seed, self._hosts)
        self._hosts[index], self._streams[index] = host, GlobalStreams()
        return host.describe()

    def attach(self, index: int, workers: int, count: int) -> None:
        env = self._hosts[index].env
        observations, actions = ObservationLayout(env.observation_space), action_spec(env.action_space)
        self._columns = SharedColumns(self._file, workers, count, observations, actions)
        self._all_steps = dict.fromkeys(self._hosts, (False,))
        self._write, self._unstack = observations.write, actions.unstack

    def reset(self, index: int, seed: int, options: dict[str, Any] | None) -> None:
        self._streams[index].use()
        # Forked workers would share the global streams. Seeding them for each episode also lets them be replayed.
        set_pkg_seed(derive_seed(seed, "env", "globals"), use_cuda=False)
        self._write(self._columns.obs, index, self._hosts[index].reset(seed, options))
        self._streams[index].settle()

    def step(self, index: int, wanted: bool | tuple[str, ...]) -> dict[str, Any] | None:
        """Return the whole `info` if the episode ends. Else `wanted` says whether to, or which of its entries."""
        columns = self._columns
        (action,) = self._unstack(columns.action[index : index + 1].copy())
        self._streams[index].use()
        obs, reward, terminated, truncated, info = self._hosts[index].step(action)
        self._write(columns.obs, index, obs)
        if not isinstance(reward, float) or not -LARGEST_REWARD <= reward <= LARGEST_REWARD:
            reward = as_number(reward, "reward")
        columns.reward[index] = reward
        columns.terminated[index], columns.truncated[index] = bool(terminated), bool(truncated)
        if terminated or truncated:
            return _sendable(self._hosts[index].finish(info, terminated) or {})
        if not wanted:
            return None
        info = info or {}
        return _sendable(info if wanted is True else {key: info[key] for key in wanted if key in info})

    def forward(self, index: int, method: str, *arguments: object) -> object:
        """Call a method of the env's host that draws nothing."""
        return getattr(self._hosts[index], method)(*arguments)

    def steer(self, index: int, order: bytes) -> bytes:
        self._streams[index].use()
        result = carry_out(pickle.loads(order), layers_to_steer(self._hosts[index].env))
        try:
            return cloudpickle.dumps(result)
        except Exception as error:
            return pickle.dumps(Refusal(f"is in a worker, from which the result cannot be sent: {error}."))

    def save(self, index: int) -> State:
        self._streams[index].use()
        return {**self._hosts[index].save(), "globals": global_random_state()}

    def load(self, index: int, state: State) -> Loaded:
        self._streams[index].use()
        loaded = self._hosts[index].load(state)
        if "globals" in state:
            set_global_random_state(state["globals"])
        self._streams[index].settle()
        return loaded

    def close(self) -> None:
        for index, host in self._hosts.items():
            self._progress[0] = index
            try:
                host.close()
            except Exception as error:
                print(f"Env {index}, in close, {explain(error)}", file=sys.stderr)


@forgiving_output()
def serve(
    channel: socket.socket, env_fns: Mapping[int, Callable[[], Any]], rank: int, parent: int, tie_to_parent: bool
) -> None:
    """Answer calls until the parent hangs up.

    A forked worker inherits `env_fns`. Otherwise they come pickled in the first call, which can report a failure.
    """
    _detach_from_terminal()
    _die_with_parent(parent, tie_to_parent)
    torch.set_num_threads(1)
    channel.setblocking(True)
    service = None
    with suppress(EOFError, OSError):
        channel.sendall(EMPTY_FRAME)
        if files := socket.recv_fds(channel, 1, 1)[1]:
            os.set_inheritable(files[0], False)
            service = _Service(env_fns, files[0], rank)
            while True:
                channel.sendall(service.answer(read_frame(channel.recv)))
    if service is not None:
        service.close()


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
