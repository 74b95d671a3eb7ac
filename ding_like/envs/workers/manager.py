"""Steps envs in worker processes, several to each, through shared memory."""

import os
import time
from collections.abc import Callable, Mapping, Sequence
from multiprocessing import util
from typing import Any

import numpy as np

from ding_like.envs.core.step import EnvStep
from ding_like.envs.serial.ding_api import BaseEnvManagerV2
from ding_like.envs.serial.runner import CLOSE_SECONDS
from ding_like.envs.serial.slot import Slot
from ding_like.envs.single.env_state import Loaded
from ding_like.envs.single.host import Description
from ding_like.envs.workers.link import WorkerLink
from ding_like.envs.workers.shared import Columns, create_file
from ding_like.utils.errors import ConfigError
from ding_like.utils.machine import usable_cores
from ding_like.utils.tree import Tree, tree_map


class RemoteHost:
    """One env of a worker, for the calls that are made env by env: the rare ones."""

    def __init__(self, link: WorkerLink, index: int, description: Description) -> None:
        self._link, self._index, self._description = link, index, description
        self.columns: Columns

    def describe(self) -> Description:
        return self._description

    def reset(self, seed: int, options: dict[str, Any] | None) -> Any:
        self._call("reset", seed, options)
        return self._observation()

    def step(self, action: Any) -> Any:
        columns, index = self.columns, self._index
        columns.action[index] = action
        self._call("step", False)
        return self._observation(), columns.reward[index], columns.terminated[index], columns.truncated[index], None

    def went_on(self) -> bool:
        return self._call("went_on")

    def running_return(self) -> float | None:
        return self._call("running_return")

    def save(self) -> dict[str, Any]:
        return self._call("save")

    def rewind(self, state: Mapping[str, Any], replay_passed: bool) -> bool:
        return self._call("rewind", state, replay_passed)

    def load(self, state: Mapping[str, Any]) -> Loaded:
        return self._call("load", state)

    def _observation(self) -> Tree:
        return tree_map(lambda leaf: leaf[self._index].copy(), self.columns.obs)

    def _call(self, method: str, *args: Any) -> Any:
        self._link.post(method, {self._index: args})
        return self._link.receive().get(self._index)


class SubprocessEnvManagerV2(BaseEnvManagerV2):
    """`BaseEnvManagerV2` with the envs shared out among `workers` processes. The transitions are the same."""

    def __init__(self, env_fn: Sequence[Callable[[], Any]], cfg: Mapping[str, Any] | None = None) -> None:
        super().__init__(env_fn, cfg)
        if os.name != "posix":
            raise ConfigError("Workers need Linux or macOS. Set env.manager.type=base.")
        self._workers: list[WorkerLink] = []
        self._hosts: list[RemoteHost] = []
        self._columns: Any = None
        # This runs when the manager is dropped, and at exit before multiprocessing would wait for the workers for ever.
        util.Finalize(self, _stop, (self._workers,), exitpriority=10)

    def close(self) -> None:
        super().close()
        _stop(self._workers)
        self._columns, self._hosts = None, []  # The memory goes with the last view of it.
        for slot in self._slots:
            if hasattr(slot, "host"):
                del slot.host

    def held_envs(self) -> list[Any]:
        return []  # A worker steps its own copy.

    def _probe(self) -> None:
        """Build an env here and close it, which is far cheaper than a worker."""
        with self._guard():
            host = self._build(self._slots[0])
            self._description = self._description or host.describe()
        self._close_local()

    def _open(self) -> None:
        count = min(self.settings.workers or usable_cores(), self.env_num)
        self._file = create_file(count)
        self._shares = [share.tolist() for share in np.array_split(np.arange(self.env_num), count)]
        try:
            super()._open()
            with self._guard():
                self._columns = Columns(self._file, count, self.env_num, self.observation_layout, self.action_layout)
                for host in self._hosts:
                    host.columns = self._columns
                self._call("attach", {share[0]: (count, self.env_num) for share in self._shares}, "constructor")
        finally:
            os.close(self._file)

    def _start_hosts(self) -> None:
        for rank, share in enumerate(self._shares):
            self._watch.call = self._slots[share[0]], "constructor"
            env_fns = {index: self._env_fn[index] for index in share}
            self._workers.append(WorkerLink(env_fns, rank, self._file, self.settings))
        for link in self._workers:
            self._watch.call = self._slots[link.indices[0]], "constructor"
            link.build({index: self._slots[index].seed for index in link.indices})
        described = self._gather(self._workers, "constructor")
        self._hosts = [RemoteHost(link, index, described[index]) for link in self._workers for index in link.indices]
        for slot, host in zip(self._slots, self._hosts, strict=True):
            slot.host = host

    def _step(self, actions: list[Any], active: np.ndarray | None, infos: dict[int, Any] | None = None) -> EnvStep:
        slots = self._moving_slots(actions, active)
        columns, links = self._columns, self._workers
        try:
            shared_actions = columns.action
            for slot in slots:
                action, log = actions[slot.index], slot.log
                shared_actions[slot.index] = action
                slot.length += 1
                if slot.length <= log.limit:
                    log.record(action)
            if len(slots) == self.env_num and infos is None:
                for link in links:
                    link.post_step()
                given = self._gather(links, "step")
            else:
                given = self._call("step", {slot.index: (infos is not None,) for slot in slots}, "step")
            step = self._read_step(slots, active)
            rewards = columns.reward.tolist()
            for slot in slots:
                slot.return_ += rewards[slot.index]
            for index, info in given.items():
                if step.terminated[index] or step.truncated[index]:
                    self._watch.call = self._slots[index], "step"
                    step.episodes.append(self._slots[index].ended(info))
            if infos is not None:
                infos.update({index: dict(info) for index, info in given.items()})
            self._finish_step(step.next_obs, step.episodes)
        except BaseException as error:
            self._fail(error)
        return step

    def _read_step(self, slots: Sequence[Slot], active: np.ndarray | None) -> EnvStep:
        columns = self._columns
        reward = columns.reward.astype(np.float32)
        terminated, truncated = columns.terminated.copy(), columns.truncated.copy()
        if active is None:
            return EnvStep(tree_map(np.ndarray.copy, columns.obs), reward, terminated, truncated, [])
        next_obs, moved = tree_map(np.ndarray.copy, self._observations), np.asarray(active, bool)
        self._copy_rows(next_obs, slots)
        return EnvStep(next_obs, np.where(moved, reward, 0), terminated & moved, truncated & moved, [])

    def _reset_envs(self, slots: Sequence[Slot], observations: Tree) -> None:
        self._call("reset", {slot.index: (slot.episode_seed, slot.episode_options) for slot in slots}, "reset")
        self._copy_rows(observations, slots)

    def _copy_rows(self, observations: Tree, slots: Sequence[Slot]) -> None:
        rows = [slot.index for slot in slots]
        tree_map(lambda leaf, shared: leaf.__setitem__(rows, shared[rows]), observations, self._columns.obs)

    def _call(self, method: str, calls: Mapping[int, tuple[Any, ...]], phase: str) -> dict[int, Any]:
        """Let all the workers that hold an env in `calls` work at once."""
        busy = []
        for link in self._workers:
            if own := {index: calls[index] for index in link.indices if index in calls}:
                self._watch.call = self._slots[next(iter(own))], phase
                link.post(method, own)
                busy.append(link)
        return self._gather(busy, phase)

    def _gather(self, links: Sequence[WorkerLink], phase: str) -> dict[int, Any]:
        results: dict[int, Any] = {}
        for link in links:
            try:
                results |= link.receive()
            except Exception:
                self._watch.call = self._slots[link.progress[0]], phase
                raise
        return results


def _stop(workers: list[WorkerLink]) -> None:
    since = time.monotonic()
    try:
        for worker in workers:
            worker.close()
        for worker in workers:
            worker.reap(since, CLOSE_SECONDS)
    finally:  # Ctrl-C may cut the wait short.
        while workers:
            workers.pop().reap(since, 0.0)
