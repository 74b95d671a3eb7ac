"""PPO with memory. Its loss is that of `ppo.py`; gradients also pass along short stretches of each collection."""

import numpy as np
from torch import Tensor

from ding_like.config.algorithms.ppo import RecurrentPPOConfig
from ding_like.executor.eager import Rows
from ding_like.model import RecurrentVAC
from ding_like.model.recurrent import unroll
from ding_like.policy.actor_value import HEADS_FORM
from ding_like.policy.advantages import run_ends
from ding_like.policy.interface import count_rows
from ding_like.policy.ppo import PPOPolicy
from ding_like.policy.recurrent import RECURRENT_FORM, RecurrentPolicy
from ding_like.rl_utils import masked_logits
from ding_like.rl_utils.distributions import Distribution
from ding_like.utils.batch import Batch
from ding_like.utils.errors import PipelineError
from ding_like.utils.tree import Columns, TensorTree, tree_map


class RecurrentPPOPolicy(RecurrentPolicy[RecurrentPPOConfig], PPOPolicy[RecurrentPPOConfig]):
    """PPO with memory (`recurrent_ppo`), for Discrete, Box, MultiDiscrete and MultiBinary actions.

    A minibatch consists of sequences of `unroll_len` consecutive rows of the rollout, without padding. Each sequence
    starts from its stored recurrent state. So does any new episode, or other env, that begins within a sequence.

    `collect.n_sample` and `learn.batch_size` count transitions. The batch size is rounded down to whole sequences, but
    to at least one. `learn.ppo_param_init` initialises only the heads.

    The default model is `ding_like.model.RecurrentVAC`. Your own model follows the rules of `R2D2Policy`, except that
    `decode` returns `(logit, value)`, as a model for `PPOPolicy` does. Compilation and stored states also work as they
    do for R2D2.
    """

    Config = RecurrentPPOConfig
    splits_batches = False
    default_model = "recurrent_vac"
    model_form = RECURRENT_FORM + HEADS_FORM

    def build(self) -> None:
        self.adopt_state_size()
        if self.settings.learn.ppo_param_init and isinstance(self.model, RecurrentVAC):
            self.model.heads.initialise_orthogonally()
        super().build()

    def check_model(self, obs: TensorTree) -> None:
        self.check_heads(self._decode(self.checked_features(obs)), count_rows(obs))

    def _decode(self, features: Tensor) -> Columns:
        return self.as_heads(self.model.decode(features))

    def network_output(self, obs: TensorTree, state: Tensor | None = None) -> Columns:
        features, output = self.advance(obs, state)
        return {"logit": self._decode(features)["logit"], **output}

    def act(self, obs: TensorTree, noise: Tensor, state: Tensor | None = None) -> Columns:
        features, output = self.advance(obs, state)
        output |= self.acting.explore(self.actions, self._decode(features), self.legal(obs), noise)
        return output | {"value": self.to_return_scale(output["value"])}

    def _unrolled(self, batch: Columns) -> tuple[Tensor, Tensor]:
        """Run the model along stretches, whose rows come time first."""
        obs, stored = self.preprocess(batch["obs"]), batch.get("stored")
        return unroll(self.model, obs, None if stored is None else stored[0], batch.get("restart"), stored)

    def actor_and_critic(self, batch: Columns) -> tuple[Distribution, Tensor]:
        heads = self._decode(self._unrolled(batch)[0])
        return self.actions.distribution(masked_logits(heads["logit"], self.legal(batch["obs"]))), heads["value"]

    def _stretches(self, batch: Batch) -> np.ndarray:
        """Return row numbers [T, stretches]. The last stretch is filled up from the first rows."""
        steps = min(self.settings.unroll_len, len(batch))
        return np.resize(np.arange(len(batch)), (-(-len(batch) // steps), steps)).T

    def valued_columns(self, batch: Batch) -> tuple[Columns, np.ndarray]:
        rows, ends = self._stretches(batch), _ends(batch)
        columns = {"obs": tree_map(lambda column: column[rows.ravel()], batch.arrays["obs"]), "traj_flag": ends}
        if self.state_size:
            columns |= {"stored": self.stored_states(batch)[rows], "restart": ends[rows - 1]}
        return columns, ends

    def values_and_final_values(self, batch: Columns) -> tuple[Tensor, Tensor]:
        rows = len(batch["traj_flag"])

        def in_order(time_first: Tensor) -> Tensor:
            steps = min(self.settings.unroll_len, rows)
            return time_first.unflatten(0, (steps, -1)).transpose(0, 1).flatten(0, 1)[:rows]

        def value_of(features: Tensor) -> Tensor:
            return self.to_return_scale(self._decode(features)["value"])

        features, states = self._unrolled(batch)
        # A final observation is valued with the memory of the episode that it ends.
        final_state = in_order(states.flatten(0, 1))[batch["final_rows"]] if self.state_size else None
        return in_order(value_of(features)), value_of(self.advance(batch["final_obs"], final_state)[0])

    def shuffled(self, batch: Batch, columns: Columns, size: int) -> np.ndarray:
        """Return row numbers [minibatches, T, stretches]."""
        rows = self._stretches(batch)
        steps, count = rows.shape
        width = min(count, max(1, size // steps))
        return rows[:, np.resize(self.learn_noise.permutation(count), (-(-count // width), width))].swapaxes(0, 1)

    def minibatches(self, batch: Batch, columns: Columns, order: np.ndarray | Tensor) -> Columns:
        order = np.asarray(order)
        rows, ends = order.reshape(len(order), -1), _ends(batch)
        inputs = tree_map(lambda column: Rows(column, rows), columns)
        if not self.state_size:
            return inputs
        return inputs | {"stored": Rows(self.stored_states(batch), order), "restart": ends[order - 1]}


def _ends(batch: Batch) -> np.ndarray:
    if "traj_flag" not in batch:
        raise PipelineError(
            "Recurrent PPO's data lacks traj_flag. Add that column, true where the next row is not the next step of "
            "the same episode."
        )
    ends = run_ends(batch.arrays) | batch.done.numpy()
    ends[-1] = True
    return ends
