"""How a manager brings each of its envs back to the point that a snapshot holds."""

import logging
from abc import abstractmethod
from collections.abc import Callable, Sequence
from functools import partial
from typing import TypeVar

from ding_like.envs.core.loan import AsItIs, Loan
from ding_like.envs.core.recovery import Recovering
from ding_like.envs.core.restore import Replayed, ReplayError, Restorable, restore
from ding_like.envs.faults import Lost, describe_fault, is_survivable
from ding_like.envs.single.env_state import LOST_HINT, same_layers
from ding_like.utils.errors import CheckpointError
from ding_like.utils.state import State
from ding_like.utils.tree import tree_map

T = TypeVar("T")
_MOST_REPLAYS = 3


class Restoring(Recovering):
    """The part of `VecEnv` that a subclass's `_load` calls."""

    loan: Loan | None
    _lives_on: bool
    _next_id: int
    _failed_replays = 0

    @abstractmethod
    def _begin_episodes(self, indices: list[int]) -> None: ...

    def _restore(
        self, index: int | None, env: Restorable, saved: State, replay: Callable[[], Replayed] | None
    ) -> str | None:
        """Bring back one env, or all for None, and return why that failed. `replay` is None if none is needed."""
        if self.loan and self._lives_on:
            if self.loan.is_untouched(index, self._point()):
                return None
            if replay is None:
                return "it cannot be replayed"
            env = AsItIs()
        if replay is None:  # Now, so that the saved state has the last word.
            self._give_withheld(range(self.env_num) if index is None else [index])
        elif self.faults.limit:
            replay = partial(self._flaky_replay, replay)
        rows = slice(None) if index is None else [index]
        expected = tree_map(lambda leaf: leaf[rows], self._observations)
        why_reset, lost = restore(env, saved, replay, expected, self._watch, index)
        if lost:
            self.lost_state.append(f"{self._name(index)} {lost}. {LOST_HINT}")
            self.inexact.append(self.lost_state[-1])
        return why_reset

    def _refuse_new_hazards(self, saved_layers: Sequence[str], layers: Sequence[str]) -> None:
        """A run may go on under the wrappers that it began with, but not take up one that a new run would refuse."""
        if self.hazards and not same_layers(saved_layers, layers):
            self._watch.call = None  # The envs are not at fault.
            raise CheckpointError(str(self.hazards[0]))

    def _restoring(self, group: list[int], attempt: Callable[[], T]) -> T:
        """Call `attempt`, which restores a group of envs. Under `max_faults`, rebuild them if a replay fails.

        Such faults are not counted, since a run that was never stopped would not have had them.
        """
        for failures in range(_MOST_REPLAYS if self.faults.limit else 0):
            self._failed_replays = failures
            try:
                return attempt()
            except Lost as error:
                name = self._name((self._watch.call or (None,))[0])
                self._watch.begin(None, "constructor")
                logging.getLogger("ding_like").warning("%s, in a replay of its episode, %s Rebuilding it.", name, error)
            self._rebuild(group)
            self._steer_again(group)
        self._failed_replays = _MOST_REPLAYS
        return attempt()

    def _flaky_replay(self, replay: Callable[[], Replayed]) -> Replayed:
        if self._failed_replays == _MOST_REPLAYS:
            raise ReplayError(f"it failed in each of {_MOST_REPLAYS} replays")
        try:
            return replay()
        except BaseException as error:
            if isinstance(error, ReplayError) or not is_survivable(error) or self._watch.call is None:
                raise
            phase = self._watch.call[1]
            raise Lost(describe_fault(error, phase, self._watch.timeouts[phase])) from error

    def _begin_anew(self, reasons: str | dict[int, str]) -> None:
        """Reset the envs that a snapshot did not bring back. Of those that a caller has used, that is no news."""
        indices = list(reasons if isinstance(reasons, dict) else range(self.env_num))
        if not self._lives_on:
            if isinstance(reasons, str):
                self.inexact.append(f"{self._name(None)} was reset, because {reasons}.")
            for index, reason in reasons.items() if isinstance(reasons, dict) else ():
                when = f"{self._lengths[index]} steps into an episode"
                self.inexact.append(f"{self._name(index)} was reset, {when}, because {reason}.")
            self._steer_again(indices)
        self._begin_episodes(indices)

    def _point(self) -> tuple[int, int]:
        """Return a value that every step and every reset changes."""
        return self._steps, self._next_id
