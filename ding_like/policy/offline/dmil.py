"""DMIL: Zhang et al. (2022), "Discriminator-Guided Model-Based Offline Imitation Learning"."""

import logging

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import softplus

from ding_like.config.algorithms.dmil import DMILConfig
from ding_like.model.dynamics import GaussianDynamics
from ding_like.model.layers import MLP
from ding_like.policy.actor_critic import GaussianPolicy
from ding_like.policy.offline.base import GAUSSIAN, OfflinePolicy
from ding_like.rl_utils.distributions import squashed_gaussian_log_density
from ding_like.rl_utils.offline import imitation_weights
from ding_like.utils.batch import Batch
from ding_like.utils.data_spec import DataSpec
from ding_like.utils.tree import Columns, TensorTree

_STEP = ("obs", "action", "next_obs")


class DMILPolicy(OfflinePolicy[DMILConfig], GaussianPolicy[DMILConfig]):
    """DMIL: imitates a few demonstrations with the help of a learned dynamics model. It needs no rewards.

    The model continues each demonstrated step by one more. The actor and the model learn from both real and generated
    rows, each weighted by a discriminator.

    With `learn.alpha1` or `learn.alpha2` below 10, a row's weight can be negative. Long training can make the policy
    worse, so use the best checkpoint.
    """

    Config = DMILConfig
    splits_batches = False
    parts = OfflinePolicy.parts | {"dynamics": "warm_start", "discriminator": "warm_start"}
    data_spec = DataSpec(("dataset", "model"), columns=_STEP)
    metrics = ("total_loss", "dynamics_loss", "discriminator_loss", "policy_loss")
    model_keywords = GAUSSIAN | {"critic_num": 0}
    model_form = "The submodule actor(obs) must return (mu, sigma), each [B, A]."

    def build(self) -> None:
        super().build()
        settings, learn, (obs, actions) = self.settings, self.settings.learn, self.vector_sizes()
        self.dynamics = GaussianDynamics(
            obs, actions, 1, settings.dynamics_hidden_size_list, with_reward=False, predicts_change=False
        )
        self.discriminator = MLP(2 * (obs + actions), settings.discriminator_hidden_size_list, 1)
        self.optimizer_policy = self.optimizer_for(self.model.parameters(), learn.learning_rate_policy)
        self.optimizer_dynamics = self.optimizer_for(self.dynamics.parameters(), learn.learning_rate_dynamics)
        self.optimizer_discriminator = self.optimizer_for(
            self.discriminator.parameters(), learn.learning_rate_discriminator
        )
        if min(learn.alpha1, learn.alpha2) < 10:
            logging.getLogger("ding_like").warning(
                "With alpha1 or alpha2 below 10, a demonstration can get a negative weight, and be unlearned."
            )

    def check_model(self, obs: TensorTree) -> None:
        self.require_vectors()
        self.check_actor(obs)

    @property
    def pretraining(self) -> bool:
        return self.update_count < self.settings.learn.train_f_steps

    def track_observations(self, batch: Batch) -> None:
        super().track_observations(batch)
        self.dynamics.observe(*(torch.as_tensor(batch.arrays[key]) for key in _STEP), torch.empty(0))  # type: ignore[call-arg]

    def imagine(self, obs: Tensor, action: Tensor) -> dict[str, Tensor]:
        """Return the step that follows each given one, by the means of the dynamics and the actor."""
        second = self.dynamics(obs, action)[0][0]
        second_action = self.greedy(second)["action"]
        third = self.dynamics(second, second_action)[0][0]
        return {"obs": second, "action": second_action, "next_obs": third, "next_action": self.greedy(third)["action"]}

    def _log_policy(self, rows: dict[str, Tensor]) -> Tensor:
        mu, sigma = self.gaussian(self.preprocess(rows["obs"]))
        if self.settings.learn.loss == "mse":
            return -(self.unit * (mu.tanh() - rows["action"])).square()
        return squashed_gaussian_log_density(rows["action"], mu, sigma) - self.unit.log()

    def _log_dynamics(self, rows: dict[str, Tensor]) -> Tensor:
        step = rows["obs"], rows["action"], rows["next_obs"]
        return self.dynamics.log_density(*step, torch.empty(0), rows["has_next_obs"])[0]

    def _discriminate(self, rows: dict[str, Tensor], log_policy: Tensor, log_dynamics: Tensor) -> tuple[Tensor, ...]:
        """Return the logits that the demonstrations' rows, and the generated ones, are an expert's."""
        inputs = self.preprocess(rows["obs"]), rows["action"], log_policy.detach(), log_dynamics.detach()
        return self.discriminator(torch.cat(inputs, 1)).squeeze(1).chunk(2)

    def update(self, expert: dict[str, Tensor], generated: dict[str, Tensor] | None = None) -> dict[str, Tensor]:
        if generated is None:
            loss = -self._log_dynamics(expert).sum(1).mean()
            self.optimizer_dynamics.step(loss)
            return {"total_loss": loss, "dynamics_loss": loss}
        learn, rows = self.settings.learn, {key: torch.cat([expert[key], generated[key]]) for key in expert}
        log_policy, log_dynamics = self._log_policy(rows), self._log_dynamics(rows)
        of_expert, of_generated = self._discriminate(rows, log_policy, log_dynamics)
        discriminator_loss = softplus(-of_expert).mean() + softplus(of_generated).mean()
        self.optimizer_discriminator.step(discriminator_loss)

        with torch.no_grad():
            logits = self._discriminate(rows, log_policy, log_dynamics)
        policy_loss = _weighted_nll(log_policy, logits, learn.alpha1)
        self.optimizer_policy.step(policy_loss)

        with torch.no_grad():
            logits = self._discriminate(rows, self._log_policy(rows), log_dynamics)
        dynamics_loss = _weighted_nll(log_dynamics, logits, learn.alpha2)
        self.optimizer_dynamics.step(dynamics_loss)
        terms = {"discriminator_loss": discriminator_loss, "policy_loss": policy_loss, "dynamics_loss": dynamics_loss}
        return terms | {"total_loss": discriminator_loss + policy_loss + dynamics_loss}

    def learn(self, batch: Batch) -> Columns:
        parts = [batch] if self.pretraining else [batch, self.generated_rows(batch, "model_rollouts")]
        known = {"has_next_obs": np.ones(len(batch), bool)}
        return self.run_update(*({key: (known | part.arrays)[key] for key in (*_STEP, *known)} for part in parts))

    def rows_to_generate(self, demonstrated: int, kept: int, capacity: int) -> int:
        """Return how many rows to `imagine` before the next update, if a buffer of `capacity` has `kept` of them."""
        if self.pretraining:
            return 0
        if kept < capacity:
            return capacity - kept
        is_due = self.update_count % self.settings.rollout_freq == 0
        return (self.settings.rollout_size or max(1, demonstrated // 10)) if is_due else 0


def _weighted_nll(log_density: Tensor, logits: tuple[Tensor, ...], alpha: float) -> Tensor:
    weights = torch.cat(imitation_weights(logits[0].sigmoid(), logits[1].sigmoid(), alpha))
    return -2 * (weights * log_density.sum(1)).mean()  # The sum of the two halves' means.
