"""Steps envs in worker processes, several to each, through shared memory."""

import os
import time
import weakref
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from itertools import compress
from multiprocessing import util
from typing import Any

import cloudpickle
import numpy as np

from ding_like.envs.core.checks import as_mask, with_rows
from ding_like.envs.core.step import EnvStep
from ding_like.envs.core.watchdog import CLOSE_SECONDS
from ding_like.envs.faults import NonFiniteError, invalid_observation
from ding_like.envs.serial.ding_api import BaseEnvManagerV2
from ding_like.envs.single.description import EnvInfo
from ding_like.envs.single.env_state import Loaded
from ding_like.envs.single.orders import Order, Refusal
from ding_like.envs.workers.link import WorkerLink
from ding_like.envs.workers.shared import SharedColumns, create_file
from ding_like.utils.errors import ConfigError
from ding_like.utils.machine import usable_cores
from ding_like.utils.state import State
from ding_like.utils.tree import ArrayTree, tree_map


class RemoteHost:
    """One env of a worker, for the calls that are made env by env: the rare ones."""

    def __init__(self, link: WorkerLink, index: int, description: EnvInfo) -> None:
        self._link, self._index, self._description = link, index, description
        self.columns: SharedColumns

    def describe(self) -> EnvInfo:
        return self._description

    def reset(self, seed: int, options: dict[str, Any] | None) -> Any:
        self._call("reset", seed, options)
        return self._observation()

    def step(self, action: object) -> Any:
        columns, index = self.columns, self._index
        columns.action[index] = columns.pack_action(action)
        self._call("step", False)
        return self._observation(), columns.reward[index], columns.terminated[index], columns.truncated[index], None

    def went_on(self) -> bool:
        return self._call("forward", "went_on")

    def running_return(self) -> float | None:
        return self._call("forward", "running_return")

    def save(self) -> State:
        return self._call("save")

    def rewind(self, state: State, replay_passed: bool) -> bool:
        return self._call("forward", "rewind", state, replay_passed)

    def load(self, state: State) -> Loaded:
        return self._call("load", state)

    def _observation(self) -> ArrayTree:
        return tree_map(lambda leaf: leaf[self._index].copy(), self.columns.obs)

    def _call(self, method: str, *args: object) -> Any:
        self._link.post(method, {self._index: args})
        return self._link.receive().get(self._index)


class SubprocessEnvManagerV2(BaseEnvManagerV2):
    """Steps envs in worker processes. It needs Linux or macOS, and has the same methods as `BaseEnvManagerV2`.

    Each worker holds a block of neighbouring envs, and steps them in turn. Actions, observations, rewards and flags
    pass through shared memory, which leaves no file behind however the run ends. Only the `info` of an episode's last
    step is pickled. Entries that cannot be pickled are left out.

    **Reproducibility**

    - The transitions do not depend on `workers`, and a run may resume with a different number.
    - They equal those of `BaseEnvManagerV2` if the env draws from its own random generator.
    - In a worker, each env has its own global `random`, NumPy and torch generators, seeded for each episode. In the
      training process, an env shares those with the run.
    - The envs of one worker share all other state of the process.

    **Signals and failures**

    - Workers ignore SIGINT, SIGTERM and SIGHUP, so that the run can save its state first. They die with their parent.
    - Timeouts apply to each env separately. When one env hangs or crashes, the other envs of its worker end without
      `close`.

    With the start methods `spawn` and `forkserver`, a script needs `if __name__ == "__main__":`. A function that calls
    `gymnasium.make` must then also import the module that registers the id.

    Args:
        env_fn: A list of functions, each of which builds one env.
        cfg: The config's `env.manager` section.
    """

    in_process, manager_type = False, "subprocess"

    def __init__(self, env_fn: Sequence[Callable[[], object]], cfg: Mapping[str, object] | None = None) -> None:
        super().__init__(env_fn, cfg)
        if os.name != "posix":
            raise ConfigError("Workers need Linux or macOS. Set env.manager.type=base.")
        self._workers: list[WorkerLink] = []
        self._hosts: list[RemoteHost] = []
        self._close_file: Callable[[], object] = lambda: None
        # This runs when the manager is dropped, and at exit before multiprocessing would wait for the workers for ever.
        util.Finalize(self, _stop, (self._workers,), exitpriority=10)

    def held_envs(self) -> list[object]:
        return []  # A worker steps its own copy.

    def _describe(self) -> EnvInfo:
        """Build an env here and close it, which is far cheaper than a worker."""
        info = super()._describe()
        super()._close()
        self._watch.stop()
        return info

    def _open(self) -> None:
        # A fault costs the episodes of all envs in its worker.
        count = min(self.settings.workers or (self.env_num if self.faults.limit else usable_cores()), self.env_num)
        self._file = create_file(count)
        self._close_file = weakref.finalize(self, os.close, self._file)  # A worker that replaces another needs it.
        self._shares = [share.tolist() for share in np.array_split(np.arange(self.env_num), count)]
        super()._open()
        columns = SharedColumns(self._file, count, self.env_num, self.observation_layout, self.action_layout)
        for host in self._hosts:
            host.columns = columns
        self._call("attach", {share[0]: (count, self.env_num) for share in self._shares}, "constructor")

    def _start_hosts(self) -> list[RemoteHost]:
        ranks = range(len(self._shares))
        for rank in ranks:
            self._workers.append(self._start_worker(rank))
        for link in self._workers:
            self._post_build(link, 0)
        self._hosts = [host for rank in ranks for host in self._retrying(partial(self._await_hosts, rank))]
        return self._hosts

    def _start_worker(self, rank: int) -> WorkerLink:
        share = self._shares[rank]
        self._watch.call = share[0], "constructor"
        return WorkerLink({index: self._env_fn[index] for index in share}, rank, self._file, self.settings)

    def _post_build(self, link: WorkerLink, failures: int) -> None:
        self._watch.call = link.indices[0], "constructor"
        link.build({index: self.seeds.of_envs[index] + failures for index in link.indices})

    def _await_hosts(self, rank: int, failures: int, is_broken: bool = False) -> list[RemoteHost]:
        """Wait for a worker to build its envs. One that has failed is replaced first."""
        if failures or is_broken:
            _stop([self._workers[rank]])
            self._workers[rank] = self._start_worker(rank)
            self._post_build(self._workers[rank], failures)
        link = self._workers[rank]
        described = self._gather([link], "constructor")
        return [RemoteHost(link, index, described[index]) for index in link.indices]

    def _group_of(self, index: int) -> list[int]:
        return next(share for share in self._shares if index in share)

    def _rebuild(self, group: list[int]) -> None:
        """Start a new process, since the fault may have left anything behind in the old one."""
        hosts = self._retrying(partial(self._await_hosts, self._shares.index(group), is_broken=True))
        for index, host in zip(group, hosts, strict=True):
            host.columns = self._hosts[index].columns
            self._slots[index].host = self._hosts[index] = host
        self._call("attach", {group[0]: (len(self._shares), self.env_num)}, "constructor")

    def _replace_dead_workers(self) -> None:
        """One may have been killed since the last step, and only a step or a reset would outlast that."""
        if self.faults.limit and not self.closed and not self.faults.broken:
            self._gather([link for link in self._workers if not link.process.is_alive()], "reset", goes_on=True)
            self._mend([])

    def _save(self) -> State:
        self._replace_dead_workers()
        return super()._save()

    def _close(self) -> None:
        super()._close()
        _stop(self._workers)
        self._close_file()
        for slot in self._slots:
            with suppress(AttributeError):  # It has none before the launch.
                del slot.host  # The shared memory goes with the last view of it.
        self._hosts = []

    def _step(self, actions: list[object], active: np.ndarray | None) -> EnvStep:
        slots = self._slots if active is None else list(compress(self._slots, active.tolist()))
        columns, infos, lengths = self._hosts[0].columns, self._infos, self._lengths.tolist()
        for slot in slots:
            columns.action[slot.index] = columns.pack_action(action := actions[slot.index])
            if lengths[slot.index] < slot.log.limit:
                slot.log.record(action)
        if active is None and infos is None and self._meter is None:
            for link in self._workers:
                link.post_step()
            given = self._gather(self._workers, "step", goes_on=True)
        else:
            wanted = infos is not None or (self._meter is not None and self._meter.outer_keys)
            given = self._call("step", {slot.index: (wanted,) for slot in slots}, "step")
        if infos is not None:
            infos.update(given)
        next_obs, lost = tree_map(np.ndarray.copy, columns.obs), None
        if self.faults.limit:
            next_obs = self._without_broken(next_obs)
            if lost := sorted(self.faults.broken):
                active = ~as_mask(lost, self.env_num) & (True if active is None else active)
        flags = columns.terminated.copy(), columns.truncated.copy()
        step = self._count(self._checked(next_obs), columns.reward, *flags, active, given)
        if lost:
            step.lost = lost
        return step

    def _without_broken(self, next_obs: ArrayTree) -> ArrayTree:
        """Put the last good observations in place of those of broken envs, and of any that are not finite."""
        while True:
            if broken := list(self.faults.broken):
                next_obs = with_rows(next_obs, as_mask(broken, self.env_num), self._observations)
            if not (found := self.observation_layout.find_non_finite(next_obs)):
                return next_obs
            self._tolerate(invalid_observation(*found, NonFiniteError))

    def _reset_hosts(self, seeds: dict[int, int], observations: ArrayTree) -> None:
        calls = {index: (seed, self._slots[index].episode_options) for index, seed in seeds.items()}
        self._call("reset", calls, "reset")
        rows = list(seeds)
        tree_map(lambda leaf, shared: leaf.__setitem__(rows, shared[rows]), observations, self._hosts[0].columns.obs)

    def _deliver_order(self, order: Order, indices: list[int]) -> Mapping[int, object]:
        try:
            pickled = cloudpickle.dumps(order)
        except Exception as error:
            return dict.fromkeys(indices, Refusal(f"is in a worker, to which the arguments cannot be sent: {error}."))
        self._replace_dead_workers()
        replies = self._call("steer", dict.fromkeys(indices, (pickled,)), order.verb)
        return {index: cloudpickle.loads(reply) for index, reply in replies.items()}

    def _call(self, method: str, calls: Mapping[int, tuple[object, ...]], phase: str) -> dict[int, Any]:
        """Let all the workers that hold an env in `calls` work at once."""
        busy = []
        for link in self._workers:
            if own := {index: calls[index] for index in link.indices if index in calls}:
                self._watch.call = next(iter(own)), phase
                link.post(method, own)
                busy.append(link)
        return self._gather(busy, phase, goes_on=phase == "step")

    def _gather(self, links: Sequence[WorkerLink], phase: str, goes_on: bool = False) -> dict[int, Any]:
        """If it `goes_on`, a fault that may be survived only leaves out that worker's results."""
        results: dict[int, Any] = {}
        for place, link in enumerate(links):
            try:
                results |= link.receive()
            except Exception as error:
                if not goes_on and phase == "reset" and self.faults.limit:  # No reply may be left for a later call.
                    self._gather(links[place + 1 :], phase, goes_on=True)
                self._watch.call = link.progress[0], phase
                if not goes_on:
                    raise
                self._tolerate(error)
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
