"""R2D2: Kapturowski et al. (2019), "Recurrent Experience Replay in Distributed Reinforcement Learning"."""

from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from ding_like.config.algorithms.r2d2 import R2D2Config
from ding_like.data.buffer.sequences import Window
from ding_like.model.recurrent import RecurrentModel, unroll
from ding_like.policy.actors import EpsilonGreedy
from ding_like.policy.interface import count_rows
from ding_like.policy.optim import frozen_copy, move_target
from ding_like.policy.optimizers import make_optimizer
from ding_like.policy.q_learning import copies_target
from ding_like.policy.recurrent import RECURRENT_FORM, RecurrentPolicy
from ding_like.policy.replay import weighted_mean
from ding_like.policy.sequences import last_steps, rows_of, sequence_columns
from ding_like.rl_utils import best_action, select
from ding_like.rl_utils.sequences import mixed_priority, nstep_returns, rescale_value, sequence_mean, unscale_value
from ding_like.rl_utils.shapes import require_shape
from ding_like.utils.batch import Batch
from ding_like.utils.tree import Columns, TensorTree, Tree, tree_map


class R2D2Policy(RecurrentPolicy[R2D2Config]):
    """R2D2 (`r2d2`): DQN with memory, for Discrete actions. It learns from replayed sequences.

    Each sequence starts from the recurrent state that was stored with it, and a few burn-in steps refresh that state.
    The loss is the squared TD error of double n-step Q-learning. With `learn.value_rescale`, the network predicts
    `sign(x) * (sqrt(abs(x) + 1) - 1) + 0.001 * x` for a return x. The output `priority` has one number for each
    sequence, which every learned step of that sequence receives. `Policy.window` describes the batches.

    The default model is `ding_like.model.DRQN`. Your own model needs no `forward` and sees no time axis. It has:

    | Member | Value |
    |---|---|
    | `state_size` | The size of one env's state. If it is 0, `encode` feeds `decode` directly |
    | `encode(obs)` | One tensor [B, E] |
    | `step(encoded, state)` | Features [B, F] and the next state [B, `state_size`]. Do not change `state` in place |
    | `decode(features)` | Action values [B, A] |

    The update is compiled as a loop over `step`, whatever the length of the sequences.

    A collector stores each step's state in the column `prev_state`. It clears an env's state whenever that env is
    reset, even by a resume, and snapshots include its states. Each evaluation starts new episodes from zeros, so the
    evaluator's states are not saved. Nor is the state of a policy from `load_policy`.
    """

    Config = R2D2Config
    default_model = "drqn"
    action_kinds = ("discrete",)
    acting = EpsilonGreedy()
    metrics = ("total_loss", "q_value", "target_q_value", "cur_lr")
    reported_rates: ClassVar = {"cur_lr": "optimizer"}
    model_form = RECURRENT_FORM + "action values [B, A], as a tensor or under the key 'logit'."
    window: Window

    @classmethod
    def replay_window(cls, settings: R2D2Config) -> Window:
        return Window(settings.learn_unroll_len, settings.burnin_step, settings.nstep - 1)

    def build(self) -> None:
        learn = self.settings.learn
        self.adopt_state_size()
        self.target_model = frozen_copy(self.model)
        self.optimizer = make_optimizer(learn, self.model.parameters(), learn.learning_rate, learn.grad_clip_value)

    def check_model(self, obs: TensorTree) -> None:
        q = _q_values(self.model, self.checked_features(obs))
        require_shape("the action values", q, count_rows(obs), self.actions.size)

    def network_output(self, obs: TensorTree, state: Tensor | None = None) -> Columns:
        features, output = self.advance(obs, state)
        return {"logit": _q_values(self.model, features), **output}

    def act_at_random(self, obs: Tree, rng: np.random.Generator, state: np.ndarray | None = None) -> Columns:
        """The network still runs, as these rows too need their states."""
        return self.explore(obs, state, eps=1.0)

    def _unrolled(self, model: RecurrentModel, batch: Columns, seen: TensorTree) -> Tensor:
        """Return the action values [T + 1, B, A] from the first learned step on. Only learned steps get a gradient."""
        (length, burn_in, _), state = self.window, batch.get("state")
        with torch.no_grad():
            if burn_in and state is not None:
                # Steps before the episode began are padding, which must not change the stored state.
                warmed, stored = batch["valid"][:burn_in], state.expand(burn_in, -1, -1)
                obs = self.preprocess(rows_of(batch["obs"], 0, burn_in))
                _, states = unroll(model, obs, state, ~warmed.roll(1, 0), stored)
                state = torch.where(warmed[-1].unsqueeze(1), states[-1], state)
        features, states = unroll(model, self.preprocess(rows_of(seen, 0, length)), state)
        with torch.no_grad():
            later = _q_values(model, unroll(model, self.preprocess(rows_of(seen, length)), states[-1])[0])
        return torch.cat([_q_values(model, features), later]).unflatten(0, (-1, batch["valid"].shape[1]))

    def update(self, batch: Columns) -> dict[str, Tensor]:
        """The error is h(n-step return to h^-1(Q_target(s', argmax Q(s')))) - Q(s, a), where h rescales values."""
        learn, (length, burn_in, _) = self.settings.learn, self.window
        steps = {key: batch[key][burn_in:] for key in ("action", "reward", "discount", "valid", "in_loss")}
        seen = tree_map(
            lambda obs, final: _with_final(obs[burn_in:], final, steps["valid"]), batch["obs"], batch["final_obs"]
        )
        q, shape = self._unrolled(self.model, batch, seen), steps["reward"].shape
        with torch.no_grad():
            next_obs, next_q = rows_of(seen, 1), rows_of(self._unrolled(self.target_model, batch, seen), 1)
            next_action = best_action(rows_of(q, 1) if learn.double else next_q, self.legal(next_obs))
            next_value = select(next_q, next_action).view(shape)
            discount = self.discount_of({"next_obs": next_obs, "discount": rows_of(steps["discount"])}).view(shape)
            reward, cut = self.scale_reward(steps["reward"]), last_steps(steps["valid"])
            next_value = unscale_value(next_value) if learn.value_rescale else next_value
            target = nstep_returns(reward, discount, next_value, cut, self.settings.nstep)[:length]
            target = rescale_value(target) if learn.value_rescale else target
        value = select(rows_of(q, 0, length), rows_of(steps["action"], 0, length)).view(length, -1)
        error, counted = target - value, steps["in_loss"][:length]
        loss = weighted_mean(sequence_mean(error.square(), counted), batch)
        self.optimizer.step(loss)
        if learn.target_update_freq is None:
            move_target(self.target_model, self.model, learn.target_theta)
        return {
            "total_loss": loss,
            "q_value": sequence_mean(value.detach(), counted).mean(),
            "target_q_value": sequence_mean(target, counted).mean(),
            "priority": mixed_priority(error, counted, learn.priority_eta),
        }

    def learn(self, batch: Batch) -> Columns:
        steps, burn_in = self.window.steps, self.window.burn_in
        columns = sequence_columns(batch, self.window, self.settings, self.data_spec.columns)
        if self.state_size:
            columns["state"] = self.stored_states(batch)[::steps]
        if self.settings.priority_IS_weight:
            columns["weight"] = batch.arrays.get("priority_IS", np.ones(len(batch), np.float32))[burn_in::steps]
        output = self.run_update(columns)
        if copies_target(self.settings.learn, self.update_count):
            move_target(self.target_model, self.model)
        return output


def _with_final(obs: Tensor, final: Tensor, valid: Tensor) -> Tensor:
    """Return [T + 1, B, ...], with each sequence's final observation from the end of its valid steps on."""
    valid = valid.reshape(*valid.shape, *[1] * (obs.ndim - 2))
    return torch.cat([torch.where(valid, obs, final), final.unsqueeze(0)])


def _q_values(model: RecurrentModel, features: Tensor) -> Any:
    output = model.decode(features)
    return output.get("logit") if isinstance(output, Mapping) else output
