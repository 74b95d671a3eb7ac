"""Implicit Q-learning (Kostrikov et al., 2022), which never values an action that the data lacks."""

from typing import Any, ClassVar

import torch
from torch import Tensor

from ding_like.config.algorithms.iql import IQLConfig
from ding_like.policy.actor_critic import fit_critics
from ding_like.policy.gaussian import GaussianActor
from ding_like.policy.offline.base import GAUSSIAN, OfflinePolicy, with_total_loss
from ding_like.policy.replay import Prelude
from ding_like.rl_utils.distributions import squashed_gaussian_log_density
from ding_like.rl_utils.offline import advantage_weight, expectile_loss
from ding_like.spaces import ActionSpec


class IQLPolicy(OfflinePolicy, GaussianActor):
    """Values states by an upper expectile of their logged actions, and clones those actions by their advantage."""

    Config = IQLConfig
    parts = OfflinePolicy.parts | {"value": "warm_start"}
    metrics = ("total_loss", "value_loss", "policy_loss", "critic_loss", "td_error", "value", "cur_lr_q", "cur_lr_p")
    reported_rates: ClassVar = {"cur_lr_q": "optimizer_q", "cur_lr_p": "optimizer_policy"}

    @classmethod
    def model_defaults(cls, actions: ActionSpec | None) -> dict[str, Any]:
        return GAUSSIAN | {"twin_critic": True}

    def build(self) -> None:
        learn = self.settings.learn
        self.optimizer_q, self.optimizer_policy = self.build_optimizers(
            learn.learning_rate_q, learn.learning_rate_policy, learn.weight_decay
        )
        self.value = self.scalar_network(self.settings.value_hidden_size_list, takes_action=False)
        self.optimizer_value = self.adam(self.value.parameters(), learn.learning_rate_value)

    def update(self, batch: dict[str, Any]) -> dict[str, Tensor]:
        learn, obs, action = self.settings.learn, self.preprocess(batch["obs"]), batch["action"]
        with torch.no_grad():
            q = self.lowest_q(self.target_model, obs, action)
        value_loss = expectile_loss(self.value(obs).squeeze(1), q, learn.expectile).mean()
        self.optimizer_value.step(value_loss)

        with torch.no_grad():
            value, next_value = (self.value(each).squeeze(1) for each in (obs, self.preprocess(batch["next_obs"])))
        logp = (squashed_gaussian_log_density(action, *self.gaussian(obs)) - self.unit.log()).sum(1)
        policy_loss = -(advantage_weight(q - value, learn.temperature) * logp).mean()
        self.optimizer_policy.step(policy_loss)

        values, reward = self.q_values(self.model, obs, action), self.scale_reward(batch["reward"])
        output = fit_critics(self.optimizer_q, values, reward, next_value, batch)
        self.move_targets()
        return with_total_loss(output | {"value_loss": value_loss, "policy_loss": policy_loss, "value": value.mean()})

    def prelude(self, done: int, rows: int) -> Prelude:
        return Prelude(target_share=self.target_share(done))
