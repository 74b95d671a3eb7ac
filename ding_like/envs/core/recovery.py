"""What a manager does about an env's fault: it rebuilds the env while `max_faults` allows, and else stops."""

import itertools
import logging
import time
from abc import abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import ClassVar, NoReturn, TypeVar

import numpy as np

from ding_like.envs.core.fault_log import IN_RESET, MOST_IN_A_ROW, FaultLog
from ding_like.envs.core.seeds import Seeds
from ding_like.envs.core.steering import Steerable
from ding_like.envs.core.step import EnvStep
from ding_like.envs.core.watchdog import Watchdog
from ding_like.envs.faults import Fault, describe_fault, is_survivable, raise_fault
from ding_like.envs.single.returns import CONTINUES, UNDECIDED
from ding_like.utils.tree import ArrayTree, tree_map

T = TypeVar("T")
FIRST_WAIT = 0.25
"""Seconds before the third attempt to start an env. They double, so that a server has a minute to come back."""
logger = logging.getLogger("ding_like")


class Recovering(Steerable):
    """The part of `VecEnv` that handles faults. Unless a subclass can rebuild single envs, all are rebuilt together."""

    kind: ClassVar[str]
    in_process: ClassVar[bool]
    survives_faults: ClassVar[bool] = True
    """False refuses `env.manager.max_faults`."""
    seeds: Seeds
    faults: FaultLog
    _failed: bool
    _steps: int
    _observations: ArrayTree
    _watch: Watchdog

    @abstractmethod
    def close(self) -> None: ...
    @abstractmethod
    def _close(self) -> None: ...
    @abstractmethod
    def _drop_episodes(self, indices: list[int]) -> None: ...
    @abstractmethod
    def _reset_again(self, indices: list[int]) -> ArrayTree:
        """Reset these envs after a fault, and return the checked observations of all."""

    # What a subclass may replace.

    def _rebuild(self, group: list[int]) -> None:
        """Replace these envs by new ones, which are reset next."""
        self._watch.close(self._close, self._name(None))
        self._watch.begin(None, "constructor")
        self._open()

    def _group_of(self, index: int) -> list[int]:
        """Return the envs that are lost with this one, itself included."""
        return list(range(self.env_num))

    def _decide_parts(self, step: EnvStep) -> None:
        """After the resets, put `CONTINUES` in place of `UNDECIDED` in the infos of the episodes that ended."""

    # Saying where a fault happened, and stopping.

    def _name(self, index: int | None) -> str:
        return f"The {self.kind} env" if index is None else f"Env {index}"

    def _when(self, index: int | None, phase: str) -> str:
        if phase == "step":
            within = "" if index is None else f" (step {self._lengths[index] + 1} of its episode)"
            return f"at step {self._steps}{within}"
        if phase == "constructor":
            return "in its constructor"
        return f"in {phase} {f'after step {self._steps}' if self._steps else 'before step 1'}"

    def _blame(self, error: BaseException, call: tuple[int | None, str]) -> tuple[int | None, str]:
        """Return the env at fault, if one is known, and the beginning of a sentence about it."""
        index = error.row if isinstance(error, Fault) and error.row is not None else call[0]
        return index, f"{self._name(index)}, {self._when(index, call[1])},"

    @contextmanager
    def _guard(self, phase: str, index: int | None = None) -> Iterator[None]:
        """Blame whatever the block raises, and a hang, on the env. The block may name other calls in `_watch.call`."""
        watch, outer = self._watch, self._watch.call
        if self.in_process:
            watch.start()
        watch.begin(index, phase)
        try:
            yield
            watch.call = outer
        except BaseException as error:
            self._fail(error)

    def _fail(self, error: BaseException) -> NoReturn:
        """Close the envs, since some have stepped and others have not, and blame the call that the watchdog names."""
        call, self._watch.call, self._failed = self._watch.call, None, True
        self.close()
        if call is None:
            raise error
        faults, phase = self.faults, call[1]
        # An env that cannot even be built is seldom flaky.
        could_go_on = phase in ("step", "reset") or (phase == "constructor" and faults.limit > 0)
        advice = faults.advice() if self.survives_faults and could_go_on and is_survivable(error) else ""
        faults.broken.clear()
        faults.has_given_up = False
        raise_fault(error, self._blame(error, call)[1], phase, self._watch.timeouts[phase], advice)

    # Going on.

    def _tolerate(self, error: BaseException, of_all: bool = False) -> None:
        """Count a fault and mark its envs as broken, or all envs. Raise it again if the run must stop."""
        faults, call = self.faults, self._watch.call
        if call is None or faults.count >= faults.limit or faults.has_given_up or not is_survivable(error):
            raise error
        phase = call[1]
        self._watch.begin(None, phase)  # After a hang, the old call would still be overdue.
        index, subject = self._blame(error, call)
        faults.add(text := f"{subject} {describe_fault(error, phase, self._watch.timeouts[phase])}")
        where = " in evaluations" if faults.repeats else ""
        logger.warning("%s Rebuilding it: fault %d of at most %d%s.", text, faults.count, faults.limit, where)
        if not self.closed and phase != "constructor":
            for each in range(self.env_num) if index is None or of_all else self._group_of(index):
                faults.broken[each] = faults.broken.get(each, False) or index in (None, each)

    def _retrying(self, attempt: Callable[[int], T]) -> T:
        """Call `attempt`, with the number of its failures so far, until it starts an env or the run must stop."""
        for failures in itertools.count():
            try:
                return attempt(failures)
            except BaseException as error:
                self.faults.has_given_up |= failures + 1 >= MOST_IN_A_ROW
                self._tolerate(error)
            if failures:
                call, self._watch.call = self._watch.call, None
                time.sleep(FIRST_WAIT * 2 ** (failures - 1))
                self._watch.call = call
        raise AssertionError

    def _reset_after(self, step: EnvStep, reset: Callable[[], ArrayTree]) -> None:
        """Call `reset`, which resets the envs that a step has ended, and note in the step what faults have cost."""
        due = [episode.env for episode in step.episodes]
        parts = [episode for episode in step.episodes if episode.info.get(UNDECIDED) or episode.info.get(CONTINUES)]
        self.faults.rebuilt.clear()
        # If a joint reset fails, the healthy envs are reset again, which would end an episode that goes on in parts.
        is_one_by_one = parts and len(self._group_of(0)) < self.env_num
        if abandoned := self._mend(due) if is_one_by_one else self._reset_or_mend(due, reset):
            step.abandoned, step.truncated[abandoned] = abandoned, True
        if lost := [episode for episode in parts if episode.env in self.faults.rebuilt]:
            for episode in lost:  # The rest is never played, so no return is reported.
                episode.info.pop(UNDECIDED, None)
                episode.info[CONTINUES] = True
            self._drop_episodes([episode.env for episode in lost])
        self._decide_parts(step)

    def _reset_or_mend(self, due: list[int], reset: Callable[[], ArrayTree]) -> list[int]:
        """Call `reset`, which resets the envs that are `due`. Returns the others whose episodes a fault has ended."""
        if not self.faults.broken:
            try:
                self._reset_with(reset)
                return []
            except BaseException as error:
                self._tolerate(error)
        return self._mend(due)

    def _reset_with(self, reset: Callable[[], ArrayTree]) -> None:
        """A reset that fails uses up no seeds."""
        begun = self.seeds.begun.copy()
        self._watch.begin(None, "reset")
        try:
            self._observations = reset()
        except BaseException:
            self.seeds.begun[:] = begun
            raise

    def _mend(self, due: list[int]) -> list[int]:
        """Go on group by group, so that among many flaky envs each success is kept."""
        if isinstance(self._observations, dict) and not self._observations:  # This is the first reset.
            self._observations = tree_map(np.zeros_like, self.observation_layout.empty(self.env_num))
        waiting, abandoned = set(due), list[int]()
        while left := waiting | self.faults.broken.keys():
            group = self._group_of(min(left))
            self._retrying(partial(self._start_group, group, waiting, abandoned))
            waiting.difference_update(group)
        return sorted(abandoned)

    def _start_group(self, group: list[int], waiting: set[int], abandoned: list[int], failures: int) -> None:
        """Reset those of a group that are `waiting` for an episode. If it is broken, rebuild it, and they all are."""
        faults = self.faults
        if group[0] in faults.broken:
            for index in group:
                if index not in waiting:
                    self._abandon(index)
                    abandoned.append(index)
                elif faults.broken[index]:
                    faults.blame_seed(self.seeds, index, IN_RESET)
                faults.broken[index] = False
            waiting.update(group)
            self._rebuild(group)
            self._steer_again(group)
            faults.rebuilt.update(group)
            for index in group:
                del faults.broken[index]
        self._reset_with(partial(self._reset_again, sorted(waiting.intersection(group))))

    def _abandon(self, index: int) -> None:
        faults, seeds, length = self.faults, self.seeds, self._lengths.item(index)
        self._drop_episodes([index])
        if faults.repeats and seeds.begun[index]:
            seeds.begun[index] -= 1
            if faults.broken[index]:
                faults.blame_seed(seeds, index, length)
        elif faults.repeats:
            faults.unseeded += 1
