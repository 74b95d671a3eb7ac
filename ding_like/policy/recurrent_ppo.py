"""PPO with memory: gradients pass along short stretches of each collection."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ding_like.config.algorithms.ppo import RecurrentPPOConfig
from ding_like.model import RecurrentVAC
from ding_like.model.recurrent import unroll
from ding_like.policy.actor_value import split_heads
from ding_like.policy.on_policy import run_ends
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

    def _gather(self, batch: Batch, columns: dict[str, Tree], rows: np.ndarray, ends: np.ndarray) -> dict[str, Tree]:
        gathered = tree_map(lambda column: column[rows.ravel()], columns)
        if not self.state_size:
            return gathered
        return gathered | {"stored": self.stored_states(batch)[rows], "restart": ends[rows - 1]}

    def estimate_advantages(self, batch: Batch) -> dict[str, np.ndarray]:
        arrays, rows, ends = batch.arrays, self._stretches(batch), _ends(batch)
        columns = self._gather(batch, {"obs": arrays["obs"]}, rows, ends) | {"traj_flag": ends}
        columns |= {key: arrays[key] for key in ("reward", "terminated")}
        columns["final_obs"] = tree_map(lambda leaf: leaf[ends], arrays["next_obs"])
        return self.run_eagerly("advantages", columns, steps=len(rows))

    def advantages(self, batch: dict[str, Any], steps: int = 1) -> dict[str, Tensor]:
        ends = batch["traj_flag"]

        def in_order(time_first: Tensor) -> Tensor:
            return time_first.unflatten(0, (steps, -1)).transpose(0, 1).flatten(0, 1)[: len(ends)]

        def value_of(features: Tensor) -> Tensor:
            return self.in_returns(split_heads(self.model.decode(features))[1])

        features, states = self._unrolled(batch)
        value = in_order(value_of(features))
        # A final observation is valued with the memory of the episode that it ends.
        final_state = in_order(torch.cat(states))[ends] if self.state_size else None
        next_value = value.roll(-1)
        next_value[ends] = value_of(self.advance(batch["final_obs"], final_state)[0])
        return self.advantages_from(value, next_value, batch)

    def minibatches(
        self, batch: Batch, estimate: Mapping[str, Any], size: int, is_new: bool
    ) -> Iterator[dict[str, Tree]]:
        columns, rows, ends = self.training_columns(batch, estimate, is_new), self._stretches(batch), _ends(batch)
        steps, count = rows.shape
        width = min(count, max(1, size // steps))
        for chosen in np.resize(self.learn_noise.permutation(count), (-(-count // width), width)):
            yield self._gather(batch, columns, rows[:, chosen], ends)


def _ends(batch: Batch) -> np.ndarray:
    if "traj_flag" not in batch:
        raise PipelineError("Recurrent PPO's data lacks traj_flag. Set it true where the next row begins another run.")
    ends = run_ends(batch.arrays) | batch.done.numpy()
    ends[-1] = True
    return ends
