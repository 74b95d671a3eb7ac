"""IQL: Kostrikov et al. (2022), "Offline Reinforcement Learning with Implicit Q-Learning"."""

from typing import ClassVar

import torch
from torch import Tensor

from ding_like.config.algorithms.iql import IQLConfig
from ding_like.policy.actor_critic import GaussianPolicy, critic_outputs
from ding_like.policy.offline.base import GAUSSIAN, OfflinePolicy, target_share
from ding_like.policy.replay import UpdatePlan
from ding_like.rl_utils.distributions import squashed_gaussian_log_density
from ding_like.rl_utils.offline import advantage_weight, expectile_loss
from ding_like.rl_utils.td import td_errors
from ding_like.utils.tree import Columns


class IQLPolicy(OfflinePolicy[IQLConfig], GaussianPolicy[IQLConfig]):
    """Implicit Q-learning: clones the logged actions, and gives more weight to those with a high advantage.

    A state's value is an upper expectile of the values of its logged actions, so no other action is ever valued. An
    action's weight is `exp(temperature * advantage)`, at most 100. The right `learn.temperature` therefore depends on
    the scale of the rewards.

    For the paper's decay, set `learn.learning_rate_policy` to `{type: cosine, start: 3e-4, end: 0}`.
    """

    Config = IQLConfig
    parts = OfflinePolicy.parts | {"value": "warm_start"}
    model_keywords = GAUSSIAN | {"twin_critic": True}
    metrics = ("total_loss", "value_loss", "policy_loss", "critic_loss", "td_error", "value", "cur_lr_q", "cur_lr_p")
    reported_rates: ClassVar = {"cur_lr_q": "optimizer_q", "cur_lr_p": "optimizer_policy"}

    def build(self) -> None:
        super().build()
        learn = self.settings.learn
        self.optimizer_q, self.optimizer_policy = self.build_optimizers(
            learn.learning_rate_q, learn.learning_rate_policy
        )
        self.value = self.scalar_network(self.settings.value_hidden_size_list, takes_action=False)
        self.optimizer_value = self.optimizer_for(self.value.parameters(), learn.learning_rate_value)

    def update(self, batch: Columns) -> dict[str, Tensor]:
        learn, obs, action = self.settings.learn, self.preprocess(batch["obs"]), batch["action"]

        # V(s) fits an upper expectile of Q_target(s, a) over the logged actions.
        with torch.no_grad():
            q = self.lowest_q(self.target_model, obs, action)
        value_loss = expectile_loss(self.value(obs).squeeze(1), q, learn.expectile).mean()
        self.optimizer_value.step(value_loss)

        # The actor clones them, weighted by exp(temperature * (Q - V)).
        with torch.no_grad():
            value, next_value = (self.value(each).squeeze(1) for each in (obs, self.preprocess(batch["next_obs"])))
        logp = (squashed_gaussian_log_density(action, *self.gaussian(obs)) - self.unit.log()).sum(1)
        policy_loss = -(advantage_weight(q - value, learn.temperature) * logp).mean()
        self.optimizer_policy.step(policy_loss)

        # The critics fit r + discount * V(s'), and so never value an action that the data lacks.
        values = self.q_values(self.model, obs, action)
        errors = td_errors(values, self.scale_reward(batch["reward"]), batch["discount"], next_value)
        critic_loss = errors.square().sum(0).mean()
        self.optimizer_q.step(critic_loss)
        self.move_targets(learn)

        output = critic_outputs(critic_loss, errors) | {"value_loss": value_loss, "policy_loss": policy_loss}
        return output | {"total_loss": critic_loss + value_loss + policy_loss, "value": value.mean()}

    def plan_update(self, update_count: int, rows: int) -> UpdatePlan:
        return UpdatePlan(target_share=target_share(self.settings.learn, update_count))
