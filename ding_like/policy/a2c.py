"""Advantage actor-critic (Mnih et al., 2016), in its synchronous form."""

import math
from typing import Any

from torch import Tensor

from ding_like.config.algorithms.a2c import A2CConfig
from ding_like.policy.on_policy import OnPolicy
from ding_like.policy.optim import Adam
from ding_like.utils.batch import Batch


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
        return self.learn_for(1, batch, self.training_columns(batch, batch.arrays, is_new=True), size)
