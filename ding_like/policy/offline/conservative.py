"""What CQL and H2O share: SAC's actor and temperature, and a penalty on the critics whose weight may be learned."""

import math
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from ding_like.policy.offline.base import GAUSSIAN, OfflinePolicy
from ding_like.policy.optim import Adam
from ding_like.policy.sac import SACPolicy
from ding_like.rl_utils.distributions import squashed_gaussian_sample
from ding_like.spaces import ActionSpec
from ding_like.utils.tree import Tree


class ConservativePolicy(OfflinePolicy, SACPolicy):
    metrics: ClassVar[tuple[str, ...]] = (*SACPolicy.metrics, "conservative_gap", "lagrange")

    @classmethod
    def model_defaults(cls, actions: ActionSpec | None) -> dict[str, Any]:
        return GAUSSIAN | {"twin_critic": True}

    def build(self) -> None:
        learn = self.settings.learn
        self.build_soft(learn.weight_decay)
        if learn.with_lagrange:
            self.log_lagrange = nn.Parameter(torch.tensor(math.log(learn.initial_lagrange)))
            self.optimizer_lagrange = Adam([self.log_lagrange], learn.learning_rate_lagrange)

    def sample(self, mu: Tensor, sigma: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
        """Return actions [..., B, A] for noise of that shape, and their log-densities in `learn.action_units`."""
        action, logp = squashed_gaussian_sample(mu.expand_as(noise), sigma.expand_as(noise), noise)
        return action, logp - self.unit.log().sum()

    def penalty(self, gaps: Tensor) -> tuple[Tensor, dict[str, Tensor]]:
        """Return the critics' penalty for their gaps, one each, and its metrics. This also moves the learned factor."""
        learn, output = self.settings.learn, {"conservative_gap": gaps.detach().mean()}
        if not learn.with_lagrange:
            return learn.min_q_weight * gaps.sum(), output
        excess, factor = learn.min_q_weight * (gaps - learn.lagrange_thresh), self.log_lagrange.exp().clamp(max=1e6)
        self.optimizer_lagrange.step(-factor * excess.detach().mean())
        return factor.detach() * excess.sum(), output | {"lagrange": factor.detach()}

    def update_actor(self, obs: Tree, noise: Tensor, alpha: Tensor) -> dict[str, Tensor]:
        action, logp = self.sample(*self.gaussian(obs), noise)
        loss = (alpha * logp - self.lowest_q(self.model, obs, action)).mean()
        self.optimizer_policy.step(loss)
        output = self.update_temperature(-logp.detach().mean(), -self.actions.size)
        self.move_targets()
        return output | {"policy_loss": loss}
