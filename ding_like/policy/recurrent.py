"""What the policies with memory share: the state goes in beside the observations, and comes out as `next_state`."""

from typing import ClassVar

import numpy as np
import torch
from torch import Tensor

from ding_like.model import DRQN, RecurrentVAC
from ding_like.model.recurrent import unroll
from ding_like.policy.base import Policy
from ding_like.policy.interface import ConfigT, count_rows
from ding_like.policy.model_checks import optional_members
from ding_like.rl_utils.shapes import require_shape
from ding_like.utils.batch import Batch
from ding_like.utils.errors import ConfigError, PipelineError
from ding_like.utils.state import State
from ding_like.utils.torch_internals import watch_for_writes
from ding_like.utils.tree import Columns, TensorTree

RECURRENT_FORM = (
    "A recurrent model has a whole number state_size, encode(obs) giving [B, E], step(encoded, state) giving "
    "(features [B, F], next state [B, state_size]), and decode(features) giving "
)


class RecurrentPolicy(Policy[ConfigT]):
    """`act` and `greedy` take the state [B, S] as their last argument, unless the model's `state_size` is 0."""

    _managed: ClassVar[tuple[str, ...]] = ("state_size",)
    model: DRQN | RecurrentVAC  # Or a user's, of the same form.

    def adopt_state_size(self) -> None:
        """Call this in `build`. It refuses a model that is not recurrent."""
        members = optional_members(self.model, "state_size", "encode", "step", "decode")
        size = members["state_size"]
        lacking = [] if isinstance(size, int | np.integer) and size >= 0 else ["state_size"]
        needed = ("encode", "decode") if size == 0 else ("encode", "step", "decode")
        if lacking := lacking + [name for name in needed if not callable(members[name])]:
            raise ConfigError(
                f"{type(self.model).__name__} does not fit {type(self).__name__}: it lacks {', '.join(lacking)}. "
                + self.model_form
            )
        self.state_size = int(size or 0)
        if size:
            self.also_record("prev_state")

    def checked_features(self, obs: TensorTree) -> Tensor:
        """Return what `decode` takes, or raise ValueError if `encode` or `step` does not fit."""
        rows, features = count_rows(obs), self.model.encode(obs)
        if not isinstance(features, Tensor) or len(features) != rows:
            raise ValueError("encode must return one tensor, with a row for each observation")
        if not self.state_size:
            return features
        state = torch.zeros(rows, self.state_size, device=self.device)
        is_written = watch_for_writes([state])
        result = self.model.step(features, state)
        if not isinstance(result, tuple | list) or len(result) != 2:
            raise ValueError("step must return the pair (features, next state)")
        require_shape("the next state", result[1], rows, self.state_size)
        if is_written():
            raise ValueError("step must not change the state in place, as that is also the stored one")
        return result[0]

    def advance(self, obs: TensorTree, state: Tensor | None) -> tuple[Tensor, Columns]:
        """Take one step from raw observations. Return the features, and `next_state` in a dict if there is one."""
        features, states = unroll(self.model, self.preprocess(obs), state)
        return features, {} if state is None else {"next_state": states[-1]}

    def stored_states(self, batch: Batch) -> np.ndarray:
        """Return the state from which each row was acted on."""
        states = batch.arrays.get("prev_state")
        if states is None or states.shape[1:] != (self.state_size,):
            raise PipelineError(
                f"{type(self).__name__}'s data needs the column prev_state, of {self.state_size} numbers a row. "
                "Collect with this policy, and store all that it returns."
            )
        return states

    def get_extra_state(self) -> State:
        """A user's middleware may be collecting through a view."""
        views = {mode: memory.state_dict() for mode, memory in self.view_memories.items()}
        return super().get_extra_state() | {"views": views}

    def set_extra_state(self, state: State) -> None:
        super().set_extra_state(state)
        for mode, memory in self.view_memories.items():
            memory.load_state_dict(state["views"][mode])
