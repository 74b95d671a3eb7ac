"""What the policies with memory share: the state goes in beside the observations, and comes out as `next_state`."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from ding_like.model.recurrent import unroll
from ding_like.policy.base import Policy
from ding_like.rl_utils.shapes import require_shape
from ding_like.spaces import MASK, require_a_legal_action
from ding_like.utils.batch import Batch
from ding_like.utils.errors import ConfigError, PipelineError
from ding_like.utils.torch_internals import watch_for_writes
from ding_like.utils.tree import Tree, tree_leaves

RECURRENT_FORM = (
    "A recurrent model has a whole number state_size, encode(obs) giving [B, E], step(encoded, state) giving "
    "(features [B, F], next state [B, state_size]), and decode(features) giving "
)


class RecurrentPolicy(Policy[Any]):
    """`act` and `greedy` take the state [B, S] as their last argument, unless the model's `state_size` is 0."""

    model: Any

    def adopt_state_size(self) -> None:
        """Call this in `build`. It refuses a model that is not recurrent."""
        size = getattr(self.model, "state_size", None)
        lacking = [] if isinstance(size, int | np.integer) and size >= 0 else ["state_size"]
        needed = ("encode", "decode") if size == 0 else ("encode", "step", "decode")
        if lacking := lacking + [name for name in needed if not callable(getattr(self.model, name, None))]:
            raise ConfigError(
                f"{type(self.model).__name__} does not fit {type(self).__name__}: it lacks {', '.join(lacking)}. "
                + self.model_form
            )
        self.state_size = int(size or 0)
        if size:
            self.data_spec = self.data_spec.recording("prev_state")

    def checked_features(self, obs: Tree) -> Tensor:
        """Return what `decode` takes, or raise ValueError if `encode` or `step` does not fit."""
        rows, features = len(tree_leaves(obs)[0]), self.model.encode(obs)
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

    def advance(self, obs: Tree, state: Tensor | None) -> tuple[Tensor, dict[str, Any]]:
        """Take one step from raw observations. Return the features, and `next_state` in a dict if there is one."""
        features, states = unroll(self.model, self.preprocess(obs), state)
        return features, {} if state is None else {"next_state": states[-1]}

    def explore(self, obs: Tree, state: np.ndarray | None = None, **kwargs: Any) -> dict[str, Any]:
        """Without a `state`, each row is the first of an episode. The state that was used returns as `prev_state`."""
        if "eps" in kwargs and not self.epsilon_greedy:
            raise PipelineError(f"{type(self).__name__} explores without `eps`. Leave out eps_greedy_handler.")
        rows = len(tree_leaves(obs)[0])
        states = self._ready_to_act(obs, rows, state)
        output = self.run("act", obs, *self.act_inputs(rows, **kwargs), *states)
        return output | {"prev_state": states[0]} if states else output

    def exploit(self, obs: Tree, state: np.ndarray | None = None, **kwargs: Any) -> dict[str, Any]:
        return self.run_eagerly("greedy", obs, *self._ready_to_act(obs, len(tree_leaves(obs)[0]), state), **kwargs)

    def _ready_to_act(self, obs: Tree, rows: int, state: np.ndarray | None) -> tuple[np.ndarray, ...]:
        if self.masked:
            require_a_legal_action(obs[MASK], self.actions.counts)
        if not self.state_size:
            return ()
        if state is None:
            return (np.zeros((rows, self.state_size), np.float32),)
        if state.shape != (rows, self.state_size):
            raise ValueError(f"state must have shape {(rows, self.state_size)}, but has {tuple(state.shape)}.")
        return (np.asarray(state, np.float32).copy(),)  # It returns as `prev_state`, and a caller may reuse its array.

    def stored_states(self, batch: Batch) -> Any:
        """Return the state from which each row was acted on."""
        states = batch.arrays.get("prev_state")
        if states is None or states.shape[1:] != (self.state_size,):
            raise PipelineError(
                f"{type(self).__name__}'s data needs the column prev_state, of {self.state_size} numbers a row. "
                "Collect with this policy, and store all that it returns."
            )
        return states

    def get_extra_state(self) -> dict[str, Any]:
        """A user's middleware may be collecting through a view."""
        views = {mode: memory.state_dict() for mode, memory in self.view_memories.items()}
        return super().get_extra_state() | {"views": views}

    def set_extra_state(self, state: dict[str, Any]) -> None:
        super().set_extra_state(state)
        for mode, memory in self.view_memories.items():
            memory.load_state_dict(state["views"][mode])
