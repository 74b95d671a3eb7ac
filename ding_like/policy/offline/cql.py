"""Conservative Q-learning (Kumar et al., 2020): values are pushed down everywhere but on the data."""

from typing import Any, ClassVar

import torch
from torch import Tensor

from ding_like.config.algorithms.cql import CQLConfig, DiscreteCQLConfig
from ding_like.policy.actor_critic import fit_critics
from ding_like.policy.dqn import scalar_losses
from ding_like.policy.offline.base import OfflinePolicy, repeat_rows, with_total_loss
from ding_like.policy.offline.conservative import ConservativePolicy
from ding_like.policy.q_learning import Backup, QLearningPolicy
from ding_like.policy.qrdqn import quantile_losses
from ding_like.policy.replay import Prelude
from ding_like.rl_utils.offline import conservative_gap, discrete_conservative_gap


class CQLPolicy(ConservativePolicy):
    """SAC, whose critics also lower a soft maximum of their values to the value of the logged action."""

    Config = CQLConfig
    for_discrete_actions = "discrete_cql"

    def update(self, batch: dict[str, Any], noise: Tensor, uniform: Tensor) -> dict[str, Tensor]:
        """`noise` is [2 N + 2, B, A]: for the penalty, the next action and the actor. `uniform` is [N, B, A]."""
        obs, next_obs, alpha = self.preprocess(batch["obs"]), self.preprocess(batch["next_obs"]), self.temperature()
        count, rows = uniform.shape[:2]
        with torch.no_grad():
            following = self.gaussian(next_obs)
            if self.settings.learn.with_q_entropy:
                next_action, next_logp = self.sample(*following, noise[-2])
                next_value = self.lowest_q(self.target_model, next_obs, next_action) - alpha * next_logp
            else:
                next_value = self.lowest_q(self.target_model, next_obs, following[0].tanh())
            here, there = self.sample(*self.gaussian(obs), noise[:count]), self.sample(*following, noise[count:-2])
            log_density = torch.cat([here[1], there[1], -(2 * self.unit).log().sum().expand(count, rows)])
            actions = torch.cat([batch["action"][None], here[0], there[0], uniform])
        values = [
            value.view(-1, rows)
            for value in self.q_values(self.model, repeat_rows(obs, len(actions)), actions.flatten(0, 1))
        ]
        gaps = torch.stack([conservative_gap(value[1:], log_density, value[0]).mean() for value in values])
        penalty, output = self.penalty(gaps)
        reward = self.scale_reward(batch["reward"])
        output |= fit_critics(self.optimizer_q, [value[0] for value in values], reward, next_value, batch, penalty)
        output |= self.update_actor(obs, noise[-1], alpha)
        return with_total_loss(output | {"alpha": alpha, "target_q_value": next_value.mean()})

    def prelude(self, done: int, rows: int) -> Prelude:
        count = self.settings.learn.num_actions
        noise = self.noise(2 * count + 2, rows), self.uniform_noise(count, rows)
        return Prelude(noise, target_share=self.target_share(done))


class DiscreteCQLPolicy(OfflinePolicy, QLearningPolicy):
    """Double DQN with the exact penalty, or QR-DQN with it if the model gives quantiles."""

    Config: ClassVar[Any] = DiscreteCQLConfig
    default_model = "dqn"
    model_form = "forward(obs) must return action values [B, A], as a tensor or under the key 'logit'."

    def build(self) -> None:
        super().build()
        self.optimizer.weight_decay = self.settings.learn.weight_decay

    def losses(self, backup: Backup) -> tuple[Tensor, Tensor]:
        learn = self.settings.learn
        loss, priority = quantile_losses(backup, 1.0) if "q" in backup.online else scalar_losses(backup, learn.loss)
        gap = discrete_conservative_gap(backup.online["logit"], backup.action, self.legal(backup.obs))
        return loss + learn.min_q_weight * gap, priority
