"""TD3+BC: Fujimoto and Gu (2021), "A Minimalist Approach to Offline Reinforcement Learning"."""

import torch
from torch import Tensor

from ding_like.config.algorithms.td3_bc import TD3BCConfig
from ding_like.policy.actor_critic import DeterministicPolicy, critic_outputs
from ding_like.policy.offline.base import WIDE, OfflinePolicy, target_share
from ding_like.policy.replay import UpdatePlan
from ding_like.rl_utils.offline import scale_free_value
from ding_like.rl_utils.td import td_errors
from ding_like.utils.tree import Columns


class TD3BCPolicy(OfflinePolicy[TD3BCConfig], DeterministicPolicy[TD3BCConfig]):
    """TD3+BC: the actor weighs the critic's value against its squared distance from the logged action.

    Raise `learn.alpha` for poor data that covers the actions well. The target networks move only when the actor does.
    """

    Config = TD3BCConfig
    model_keywords = WIDE | {"action_space": "regression", "twin_critic": True}
    metrics = (*DeterministicPolicy.metrics, "data_gap")

    def update(self, batch: Columns, noise: Tensor, *, with_actor: bool) -> dict[str, Tensor]:
        learn, obs, next_obs = self.settings.learn, self.preprocess(batch["obs"]), self.preprocess(batch["next_obs"])
        with torch.no_grad():
            next_action = self.actor_output(self.target_model, next_obs, "action")
            next_action = next_action + (learn.noise_sigma * noise).clamp(learn.noise_range.min, learn.noise_range.max)
            next_value = self.lowest_q(self.target_model, next_obs, next_action.clamp(-1, 1))
        values = self.q_values(self.model, obs, batch["action"])
        errors = td_errors(values, self.scale_reward(batch["reward"]), batch["discount"], next_value)
        critic_loss = errors.square().sum(0).mean()
        self.optimizer_critic.step(critic_loss)
        output = critic_outputs(critic_loss, errors) | {"q_value": values[0].mean(), "total_loss": critic_loss}
        if not with_actor:
            return output

        # The actor climbs the first critic, scaled to a mean size of alpha, less its distance from the logged action.
        action = self.actor_output(self.model, obs, "action")
        value = scale_free_value(self.q_values(self.model, obs, action)[0], learn.alpha).mean()
        gap = (self.unit * (action - batch["action"])).square().mean()
        actor_loss = gap - value
        self.optimizer_actor.step(actor_loss)
        self.move_targets(learn)
        return output | {"total_loss": critic_loss + actor_loss, "actor_loss": actor_loss, "data_gap": gap}

    def plan_update(self, update_count: int, rows: int) -> UpdatePlan:
        actor_steps, wait = divmod(update_count, self.settings.learn.actor_update_freq)
        share = None if wait else target_share(self.settings.learn, actor_steps)
        return UpdatePlan((self.normal_noise(rows),), {"with_actor": not wait}, share)
