"""Advantage actor-critic (Mnih et al., 2016), in its synchronous form."""

import math
from typing import Any

from torch import Tensor

from ding_like.config import schema
from ding_like.config.schema import Count, Fraction, NonNegative, Positive, Schedule
from ding_like.policy.on_policy import OnPolicy, OnPolicyCollectConfig, OnPolicyLearnConfig
from ding_like.policy.optim import Adam
from ding_like.utils.batch import Batch


class A2CLearnConfig(OnPolicyLearnConfig):
    learning_rate: Positive | Schedule = 1e-3
    entropy_weight: NonNegative | Schedule = 0.01
    adv_norm: bool = False
    value_norm: bool = False
    betas: tuple[schema.BelowOne, schema.BelowOne] = (0.9, 0.999)
    """Adam's decay rates."""
    eps: Positive = 1e-8
    """Adam's epsilon."""


class A2CCollectConfig(OnPolicyCollectConfig):
    n_sample: Count = 64
    """Transitions in each collection. Below twice `learn.batch_size` it is one update; later minibatches would be
    off-policy."""


class A2CConfig(schema.PolicyConfig):
    type: str | None = "a2c"
    discount_factor: Fraction = 0.9
    learn: A2CLearnConfig = A2CLearnConfig()
    collect: A2CCollectConfig = A2CCollectConfig()


class A2CPolicy(OnPolicy):
    """Passes over each collection once, with the plain policy gradient."""

    Config = A2CConfig

    def build(self) -> None:
        super().build()
        learn = self.settings.learn
        self.optimizer = Adam(
            self.model.parameters(),
            learn.learning_rate,
            max_grad_norm=learn.grad_clip_value,
            betas=learn.betas,
            eps=learn.eps,
        )

    def policy_loss(self, logp: Tensor, old_logp: Tensor, advantage: Tensor) -> dict[str, Tensor]:
        return {"policy_loss": -(logp * advantage).mean()}

    def learn_from(self, batch: Batch) -> list[dict[str, Any]]:
        # The rows left over widen the minibatches. One more, filled up with repeats, would be a second pass.
        size = math.ceil(len(batch) / max(1, len(batch) // self.settings.learn.batch_size))
        return [self.run_update(minibatch) for minibatch in self.minibatches(batch, batch.arrays, size, is_new=True)]
