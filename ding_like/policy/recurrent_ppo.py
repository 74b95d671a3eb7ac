"""PPO with memory: gradients pass along short stretches of each collection."""

from typing import Any

import numpy as np
from torch import Tensor

from ding_like.config.algorithms.ppo import RecurrentPPOConfig
from ding_like.executor.eager import Rows
from ding_like.model import RecurrentVAC
from ding_like.model.recurrent import unroll
from ding_like.policy.actor_value import split_heads
from ding_like.policy.advantages import run_ends
from ding_like.policy.ppo import PPOPolicy
from ding_like.policy.recurrent import RECURRENT_FORM, RecurrentPolicy
from ding_like.rl_utils import masked_logits
from ding_like.utils.batch import Batch
from ding_like.utils.errors import PipelineError
from ding_like.utils.tree import Tree, tree_leaves, tree_map


class RecurrentPPOPolicy(RecurrentPolicy, PPOPolicy):
    """A stretch begins from its stored state, and so does any episode or env that begins within it. None is padded."""

    Config = RecurrentPPOConfig
    splits_batches = False
    default_model = "recurrent_vac"
    model_form = RECURRENT_FORM + (
        "(logit, value), as a tuple or a dict: value is [B], and logit is [B, A] for discrete actions or (mu, sigma) "
        "for continuous ones."
    )

    def build(self) -> None:
        self.adopt_state_size()
        if self.settings.learn.ppo_param_init and isinstance(self.model, RecurrentVAC):
            self.model.heads.initialise_orthogonally()
        super().build()

    def check_model(self, obs: Tree) -> None:
        self.check_heads(*split_heads(self.model.decode(self.checked_features(obs))), len(tree_leaves(obs)[0]))

    def _decode(self, features: Tensor, obs: Tree) -> tuple[Any, Any]:
        logit, value = split_heads(self.model.decode(features))
        return masked_logits(logit, self.legal(obs)), value

    def greedy(self, obs: Tree, state: Tensor | None = None) -> dict[str, Any]:
        features, output = self.advance(obs, state)
        return self.most_likely(self._decode(features, obs)[0]) | output

    def act(self, obs: Tree, noise: Tensor, state: Tensor | None = None) -> dict[str, Any]:
        features, output = self.advance(obs, state)
        logit, value = self._decode(features, obs)
        return self.sample(logit, noise) | {"value": self.in_returns(value)} | output

    def _unrolled(self, batch: dict[str, Any]) -> tuple[Tensor, Any]:
        """Run the model along stretches, whose rows come time first."""
        obs, stored = self.preprocess(batch["obs"]), batch.get("stored")
        return unroll(self.model, obs, None if stored is None else stored[0], batch.get("restart"), stored)

    def training_outputs(self, batch: dict[str, Any]) -> tuple[Any, Any]:
        return self._decode(self._unrolled(batch)[0], batch["obs"])

    def _stretches(self, batch: Batch) -> np.ndarray:
        """Return row numbers [T, stretches]. The last stretch is filled up from the first rows."""
        steps = min(self.settings.unroll_len, len(batch))
        return np.resize(np.arange(len(batch)), (-(-len(batch) // steps), steps)).T

    def valued_columns(self, batch: Batch) -> tuple[dict[str, Tree], np.ndarray]:
        rows, ends = self._stretches(batch), _ends(batch)
        columns = {"obs": tree_map(lambda column: column[rows.ravel()], batch.arrays["obs"]), "traj_flag": ends}
        if self.state_size:
            columns |= {"stored": self.stored_states(batch)[rows], "restart": ends[rows - 1]}
        return columns, ends

    def values_and_final_values(self, batch: dict[str, Any]) -> tuple[Tensor, Tensor]:
        rows = len(batch["traj_flag"])

        def in_order(time_first: Tensor) -> Tensor:
            steps = min(self.settings.unroll_len, rows)
            return time_first.unflatten(0, (steps, -1)).transpose(0, 1).flatten(0, 1)[:rows]

        def value_of(features: Tensor) -> Tensor:
            return self.in_returns(split_heads(self.model.decode(features))[1])

        features, states = self._unrolled(batch)
        # A final observation is valued with the memory of the episode that it ends.
        final_state = in_order(states.flatten(0, 1))[batch["final_rows"]] if self.state_size else None
        return in_order(value_of(features)), value_of(self.advance(batch["final_obs"], final_state)[0])

    def shuffled(self, batch: Batch, columns: dict[str, Tree], size: int) -> np.ndarray:
        """Return row numbers [minibatches, T, stretches]."""
        rows = self._stretches(batch)
        steps, count = rows.shape
        width = min(count, max(1, size // steps))
        return rows[:, np.resize(self.learn_noise.permutation(count), (-(-count // width), width))].swapaxes(0, 1)

    def minibatches(self, batch: Batch, columns: dict[str, Tree], order: np.ndarray) -> dict[str, Tree]:
        rows, ends = order.reshape(len(order), -1), _ends(batch)
        inputs = tree_map(lambda column: Rows(column, rows), columns)
        if not self.state_size:
            return inputs
        return inputs | {"stored": Rows(self.stored_states(batch), order), "restart": ends[order - 1]}


def _ends(batch: Batch) -> np.ndarray:
    if "traj_flag" not in batch:
        raise PipelineError("Recurrent PPO's data lacks traj_flag. Set it true where the next row begins another run.")
    ends = run_ends(batch.arrays) | batch.done.numpy()
    ends[-1] = True
    return ends
