"""What CQL and H2O both build: SAC's networks and temperature, and a learned weight for a penalty on the critics."""

import math
from typing import TYPE_CHECKING, ClassVar, TypeVar

import torch
from torch import Tensor, nn

from ding_like.policy.actor_critic import GaussianPolicy
from ding_like.policy.offline.base import GAUSSIAN, OfflinePolicy
from ding_like.policy.optim import Adam
from ding_like.policy.sac import SACPolicy
from ding_like.rl_utils.distributions import squashed_gaussian_sample

if TYPE_CHECKING:
    from ding_like.config.algorithms.cql import CQLConfig
    from ding_like.config.algorithms.h2o import H2OConfig

ConservativeConfigT = TypeVar("ConservativeConfigT", bound="CQLConfig | H2OConfig", covariant=True)


class ConservativePolicy(OfflinePolicy[ConservativeConfigT], GaussianPolicy[ConservativeConfigT]):
    model_keywords = GAUSSIAN | {"twin_critic": True}
    metrics: ClassVar[tuple[str, ...]] = (*SACPolicy.metrics, "conservative_gap", "lagrange")
    reported_rates = SACPolicy.reported_rates

    def build(self) -> None:
        super().build()
        learn = self.settings.learn
        self.optimizer_q, self.optimizer_policy = self.build_optimizers(
            learn.learning_rate_q, learn.learning_rate_policy
        )
        self.build_temperature(learn)
        if learn.with_lagrange:
            self.log_lagrange = nn.Parameter(torch.tensor(math.log(learn.initial_lagrange)))
            self.optimizer_lagrange = Adam([self.log_lagrange], learn.learning_rate_lagrange)

    def sample(self, mu: Tensor, sigma: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
        """Return actions [..., B, A] for noise of that shape, and their log-densities in `learn.action_units`."""
        action, logp = squashed_gaussian_sample(mu.expand_as(noise), sigma.expand_as(noise), noise)
        return action, logp - self.unit.log().sum()
