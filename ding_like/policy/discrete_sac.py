"""Soft actor-critic for discrete actions (Christodoulou, 2019): expectations are sums, where SAC draws."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ding_like.config.algorithms.sac import DiscreteSACConfig
from ding_like.policy.optim import move_target
from ding_like.policy.replay import Prelude
from ding_like.policy.sac import SACPolicy
from ding_like.rl_utils.distributions import categorical_sample
from ding_like.rl_utils.masks import masked_logits
from ding_like.rl_utils.shapes import require_shape
from ding_like.rl_utils.td import select
from ding_like.spaces import ActionSpec
from ding_like.utils.tree import Tree, tree_leaves

# The paper's 0.98 of the most possible keeps the actor next to uniform, and drives the temperature up for ever.
_SHARE_OF_MOST_ENTROPY = 0.5


class DiscreteSACPolicy(SACPolicy):
    """Learns a categorical actor, and critics that value every action at once."""

    Config = DiscreteSACConfig
    default_model = "discrete_qac"
    action_kinds = ("discrete",)
    model_form = "The submodule actor(obs) must return logits [B, A], and critic(obs) values [B, A] or a list of them."

    @classmethod
    def model_defaults(cls, actions: ActionSpec | None) -> dict[str, Any]:
        return {"twin_critic": True}

    def check_model(self, obs: Tree) -> None:
        with torch.enable_grad():
            logit, values = self.actor_output(self.model, obs, "logit"), self.q_values(self.model, obs)
            for name, output in [("logit", logit), *(("each critic's values", value) for value in values)]:
                require_shape(name, output, len(tree_leaves(obs)[0]), self.actions.size)
            self.check_ownership([logit], values, self.optimizer_policy.trained)

    def _logit(self, raw: Tree, obs: Tree) -> Tensor:
        return masked_logits(self.actor_output(self.model, obs, "logit"), self.legal(raw))

    def greedy(self, obs: Tree) -> dict[str, Tensor]:
        logit = self._logit(obs, self.preprocess(obs))
        return {"action": logit.argmax(1), "logit": logit}

    def act(self, obs: Tree, noise: Tensor) -> dict[str, Tensor]:
        logit = self._logit(obs, self.preprocess(obs))
        return {"action": categorical_sample(logit, noise), "logit": logit}

    def act_inputs(self, rows: int) -> tuple[np.ndarray, ...]:
        return (self.act_noise.random((rows, self.actions.size), np.float32),)

    def update(self, batch: dict[str, Any]) -> dict[str, Tensor]:
        learn, alpha = self.settings.learn, self.temperature()
        obs, next_obs = self.preprocess(batch["obs"]), self.preprocess(batch["next_obs"])
        with torch.no_grad():
            next_logp = self._logit(batch["next_obs"], next_obs).log_softmax(1)
            next_q = torch.stack(self.q_values(self.target_model, next_obs)).amin(0)
            next_value = (next_logp.exp() * (next_q - alpha * next_logp)).sum(1)
        values, batch = self.q_values(self.model, obs), batch | {"discount": self.discount_of(batch)}
        output = self.update_critics([select(value, batch["action"]) for value in values], next_value, batch)

        logp = self._logit(batch["obs"], obs).log_softmax(1)
        entropy = -(logp.exp() * logp).sum(1)
        policy_loss = -((logp.exp() * torch.stack(values).detach().amin(0)).sum(1) + alpha * entropy).mean()
        self.optimizer_policy.step(policy_loss)

        legal = self.legal(batch["obs"])
        most = math.log(self.actions.size) if legal is None else legal.sum(1).log().mean()
        output |= self.update_temperature(entropy.detach().mean(), _SHARE_OF_MOST_ENTROPY * most)
        move_target(self.target_model, self.model, learn.target_theta)
        return output | {"total_loss": output["critic_loss"] + policy_loss, "policy_loss": policy_loss, "alpha": alpha}

    def prelude(self, done: int, rows: int) -> Prelude:
        return Prelude()
