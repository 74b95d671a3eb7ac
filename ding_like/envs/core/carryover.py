"""An evaluator's envs in a snapshot."""

from contextlib import suppress

from ding_like.envs.core.vec_env import VecEnv
from ding_like.utils.errors import CheckpointError
from ding_like.utils.state import State


class Carryover:
    """Saves a manager for the sake of what its envs carry across episodes, such as a count of them.

    Every evaluation begins new episodes, so the current ones need not come back, and the envs may change on a resume.
    """

    def __init__(self, manager: VecEnv) -> None:
        self._manager = manager
        self.inexact: list[str] = []

    def state_dict(self) -> State:
        return {"envs": None if self._manager.closed else self._manager.state_dict()}

    def load_state_dict(self, state: State) -> None:
        if state["envs"] is not None:
            with suppress(CheckpointError):  # They are other envs, or another number of them.
                self._manager.load_state_dict(state["envs"])
            self.inexact = [f"In evaluation: {each}" for each in self._manager.lost_state]
