"""Soft actor-critic (Haarnoja et al., 2018), with a learned temperature."""

import math
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from ding_like.config.algorithms.sac import (
    SACConfig,
)
from ding_like.policy.actor_critic import fit_critics
from ding_like.policy.gaussian import GaussianActor
from ding_like.policy.optim import Adam, move_target
from ding_like.policy.replay import Prelude
from ding_like.rl_utils.distributions import squashed_gaussian_sample
from ding_like.spaces import ActionSpec
from ding_like.utils.errors import ConfigError


class SACPolicy(GaussianActor):
    """Learns a squashed Gaussian actor."""

    Config: ClassVar[Any] = SACConfig
    metrics: ClassVar[tuple[str, ...]] = (
        *("total_loss", "critic_loss", "policy_loss", "alpha", "entropy", "td_error", "target_q_value"),
        *("cur_lr_q", "cur_lr_p"),
    )
    reported_rates: ClassVar = {"cur_lr_q": "optimizer_q", "cur_lr_p": "optimizer_policy"}

    @classmethod
    def model_defaults(cls, actions: ActionSpec | None) -> dict[str, Any]:
        return {"twin_critic": True, "action_space": "reparameterization"}

    def build(self) -> None:
        self.build_soft()

    def build_soft(self, weight_decay: float = 0.0) -> None:
        learn = self.settings.learn
        if learn.auto_alpha and learn.alpha == 0:
            raise ConfigError(
                "policy.learn.alpha cannot be learned from 0. Raise it, or set policy.learn.auto_alpha=false."
            )
        self.optimizer_q, self.optimizer_policy = self.build_optimizers(
            learn.learning_rate_q, learn.learning_rate_policy, weight_decay
        )
        if learn.auto_alpha:
            self.log_alpha = nn.Parameter(torch.tensor(math.log(learn.alpha)))
            self.optimizer_alpha = Adam([self.log_alpha], learn.learning_rate_alpha)

    def update(self, batch: dict[str, Any], noise: Tensor) -> dict[str, Tensor]:
        obs, next_obs, alpha = self.preprocess(batch["obs"]), self.preprocess(batch["next_obs"]), self.temperature()
        with torch.no_grad():
            next_action, next_logp = squashed_gaussian_sample(*self.gaussian(next_obs), noise[0])
            next_q = self.lowest_q(self.target_model, next_obs, next_action)
        output = self.update_critics(self.q_values(self.model, obs, batch["action"]), next_q - alpha * next_logp, batch)

        action, logp = squashed_gaussian_sample(*self.gaussian(obs), noise[1])
        policy_loss = (alpha * logp - self.lowest_q(self.model, obs, action)).mean()
        self.optimizer_policy.step(policy_loss)

        output |= self.update_temperature(-logp.detach().mean(), -self.actions.size)
        move_target(self.target_model, self.model, self.settings.learn.target_theta)
        return output | {"total_loss": output["critic_loss"] + policy_loss, "policy_loss": policy_loss, "alpha": alpha}

    def temperature(self) -> Tensor:
        learn = self.settings.learn
        return self.log_alpha.detach().exp() if learn.auto_alpha else torch.full((), learn.alpha, device=self.device)

    def update_temperature(self, entropy: Tensor, usual_target: Tensor | float) -> dict[str, Tensor]:
        learn = self.settings.learn
        if learn.auto_alpha:
            target = usual_target if learn.target_entropy is None else learn.target_entropy
            self.optimizer_alpha.step(self.log_alpha * (entropy - target))
        return {"entropy": entropy}

    def update_critics(self, values: list[Tensor], next_value: Tensor, batch: dict[str, Any]) -> dict[str, Tensor]:
        output = fit_critics(self.optimizer_q, values, self.scale_reward(batch["reward"]), next_value, batch)
        return output | {"target_q_value": next_value.mean()}

    def prelude(self, done: int, rows: int) -> Prelude:
        return Prelude((self.learn_noise.standard_normal((2, rows, self.actions.size), np.float32),))
