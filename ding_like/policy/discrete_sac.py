"""Discrete SAC: Christodoulou (2019), "Soft Actor-Critic for Discrete Action Settings"."""

import math
from typing import ClassVar

import torch
from torch import Tensor

from ding_like.config.algorithms.sac import DiscreteSACConfig
from ding_like.policy.actor_critic import ActorCriticPolicy, critic_outputs
from ding_like.policy.interface import count_rows
from ding_like.policy.optim import move_target
from ding_like.policy.replay import weighted_mean
from ding_like.policy.sac import SACPolicy
from ding_like.rl_utils.masks import masked_logits
from ding_like.rl_utils.shapes import require_shape
from ding_like.rl_utils.td import select, td_errors
from ding_like.utils.tree import Columns, TensorTree

# The paper's 0.98 of the most possible keeps the actor next to uniform, and drives the temperature up for ever.
_SHARE_OF_MOST_ENTROPY = 0.5


class DiscreteSACPolicy(ActorCriticPolicy[DiscreteSACConfig]):
    """SAC for Discrete actions (`discrete_sac`). It sums over all actions instead of sampling them.

    The default model is `ding_like.model.DiscreteQAC`. Your own model follows the rules of `SACPolicy`, except that
    `actor(obs)` returns logits [B, A], and `critic(obs)` returns values [B, A] or a list of them. If `forward` has a
    parameter `mode`, both modes take only the observation.
    """

    Config = DiscreteSACConfig
    default_model = "discrete_qac"
    model_keywords: ClassVar = {"twin_critic": True}
    model_form = "The submodule actor(obs) must return logits [B, A], and critic(obs) values [B, A] or a list of them."
    action_kinds = ("discrete",)
    metrics, reported_rates = SACPolicy.metrics, SACPolicy.reported_rates

    def build(self) -> None:
        super().build()
        self.build_soft(self.settings.learn)

    def check_model(self, obs: TensorTree) -> None:
        with torch.enable_grad():
            logit = self.actor_output(self.model, obs, "logit")
        require_shape("logit", logit, count_rows(obs), self.actions.size)
        self.check_critics(obs, [logit], self.optimizer_policy.trained)

    def network_output(self, obs: TensorTree) -> Columns:
        return {"logit": self.actor_output(self.model, self.preprocess(obs), "logit")}

    def update(self, batch: Columns) -> dict[str, Tensor]:
        learn, obs, next_obs = self.settings.learn, self.preprocess(batch["obs"]), self.preprocess(batch["next_obs"])
        alpha, legal, next_legal = self.current_alpha(learn), self.legal(batch["obs"]), self.legal(batch["next_obs"])

        with torch.no_grad():
            next_logp = masked_logits(self.actor_output(self.model, next_obs, "logit"), next_legal).log_softmax(1)
            next_value = (next_logp.exp() * (self.lowest_q(self.target_model, next_obs) - alpha * next_logp)).sum(1)
        values = self.q_values(self.model, obs)
        taken = [select(value, batch["action"]) for value in values]
        errors = td_errors(taken, self.scale_reward(batch["reward"]), self.discount_of(batch), next_value)
        critic_loss = weighted_mean(errors.square().sum(0), batch)
        self.optimizer_q.step(critic_loss)
        output = critic_outputs(critic_loss, errors) | {"target_q_value": next_value.mean(), "alpha": alpha}

        logp = masked_logits(self.actor_output(self.model, obs, "logit"), legal).log_softmax(1)
        entropies = -(logp.exp() * logp).sum(1)
        policy_loss = -((logp.exp() * torch.stack(values).detach().amin(0)).sum(1) + alpha * entropies).mean()
        self.optimizer_policy.step(policy_loss)

        entropy = entropies.detach().mean()
        if learn.auto_alpha:
            most = math.log(self.actions.size) if legal is None else legal.sum(1).log().mean()
            target_entropy = _SHARE_OF_MOST_ENTROPY * most if learn.target_entropy is None else learn.target_entropy
            self.optimizer_alpha.step(self.log_alpha * (entropy - target_entropy))

        move_target(self.target_model, self.model, learn.target_theta)
        return output | {"total_loss": critic_loss + policy_loss, "policy_loss": policy_loss, "entropy": entropy}
