"""An evaluator's envs in a snapshot."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from ding_like.envs.single.env_state import LOST_CURE
from ding_like.utils.errors import CheckpointError


class Carryover:
    """Saves a manager for the sake of what its envs carry across episodes, such as a count of them.

    Every evaluation begins new episodes, so the current ones need not come back, and the envs may change on a resume.
    """

    def __init__(self, manager: Any) -> None:
        self._manager = manager
        self.inexact: list[str] = []

    def state_dict(self) -> dict[str, Any]:
        return {"envs": None if self._manager.closed else self._manager.state_dict()}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        if state["envs"] is not None:
            with suppress(CheckpointError):  # They are other envs, or another number of them.
                self._manager.load_state_dict(state["envs"])
            self.inexact = [f"In evaluation: {each}" for each in self._manager.inexact if LOST_CURE in each]
