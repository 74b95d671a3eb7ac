"""DDPG: Lillicrap et al. (2016), "Continuous control with deep reinforcement learning"."""

from typing import ClassVar

import torch
from torch import Tensor

from ding_like.config.algorithms.ddpg import DDPGConfig
from ding_like.policy.actor_critic import DeterministicPolicy, critic_outputs
from ding_like.policy.optim import move_target
from ding_like.policy.replay import UpdatePlan, weighted_mean
from ding_like.rl_utils.td import td_errors
from ding_like.utils.tree import Columns


class DDPGPolicy(DeterministicPolicy[DDPGConfig]):
    """DDPG (`ddpg`), for Box actions with finite bounds. It learns a deterministic actor and one critic.

    The default model is `ding_like.model.ContinuousQAC`. Your own model follows the rules of `SACPolicy`, except that
    `actor(obs)` returns actions from -1 to 1. If `forward` has a parameter `mode`, `compute_actor` returns
    `{"action": ...}`.
    """

    Config = DDPGConfig
    model_keywords: ClassVar = {"action_space": "regression"}

    def update(self, batch: Columns, noise: Tensor | None = None, *, with_actor: bool) -> dict[str, Tensor]:
        learn, obs, next_obs = self.settings.learn, self.preprocess(batch["obs"]), self.preprocess(batch["next_obs"])
        with torch.no_grad():
            next_action = self.actor_output(self.target_model, next_obs, "action")
            if noise is not None:
                limits = learn.noise_range
                next_action = next_action + (learn.noise_sigma * noise).clamp(limits.min, limits.max)
            next_value = self.lowest_q(self.target_model, next_obs, next_action.clamp(-1, 1))
        values = self.q_values(self.model, obs, batch["action"])
        errors = td_errors(values, self.scale_reward(batch["reward"]), batch["discount"], next_value)
        critic_loss = weighted_mean(errors.square().sum(0), batch)
        self.optimizer_critic.step(critic_loss)
        output = critic_outputs(critic_loss, errors) | {"q_value": values[0].mean()}
        if not with_actor:
            return output | {"total_loss": critic_loss}

        actor_loss = -self.q_values(self.model, obs, self.actor_output(self.model, obs, "action"))[0].mean()
        self.optimizer_actor.step(actor_loss)
        move_target(self.target_model, self.model, learn.target_theta)
        return output | {"total_loss": critic_loss + actor_loss, "actor_loss": actor_loss}

    def plan_update(self, update_count: int, rows: int) -> UpdatePlan:
        learn = self.settings.learn
        noise = (self.normal_noise(rows),) if learn.noise else ()
        return UpdatePlan(noise, {"with_actor": (update_count + 1) % learn.actor_update_freq == 0})
