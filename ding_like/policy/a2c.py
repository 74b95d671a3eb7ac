"""A2C, the synchronous form of Mnih et al. (2016), "Asynchronous Methods for Deep Reinforcement Learning"."""

import math

from torch import Tensor

from ding_like.config.algorithms.a2c import A2CConfig
from ding_like.policy.on_policy import OnPolicy
from ding_like.policy.optimizers import make_optimizer
from ding_like.utils.batch import Batch
from ding_like.utils.tree import Columns


class A2CPolicy(OnPolicy[A2CConfig]):
    """A2C (`a2c`), for Discrete, Box, MultiDiscrete and MultiBinary actions.

    It makes one pass over each rollout with the plain policy gradient, and then discards the rollout. It takes the same
    models as `PPOPolicy`.
    """

    Config = A2CConfig

    def build(self) -> None:
        super().build()
        learn = self.settings.learn
        self.optimizer = make_optimizer(
            learn, self.model.parameters(), learn.learning_rate, learn.grad_clip_value, betas=learn.betas, eps=learn.eps
        )

    def update(self, batch: Columns) -> dict[str, Tensor]:
        """Take one policy-gradient step. `batch` has the advantage `adv` and the critic's target `return_`."""
        learn = self.settings.learn
        distribution, value = self.actor_and_critic(batch)
        logp, entropies = distribution.log_prob(batch["action"]), distribution.entropy()
        advantage = self.standardised(batch["adv"]) if learn.adv_norm else batch["adv"]

        policy_loss, entropy = -(logp * advantage).mean(), entropies.mean()
        value_loss = (value - self.to_critic_scale(batch["return_"])).square().mean()
        loss = policy_loss + learn.value_weight * value_loss - self.entropy_weight.value * entropy
        self.optimizer.step(loss)

        terms = {"total_loss": loss, "policy_loss": policy_loss, "value_loss": value_loss, "entropy_loss": entropy}
        return terms | self.statistics(batch, value)

    def learn_from(self, batch: Batch) -> list[Columns]:
        # The rows left over widen the minibatches. One more, filled up with repeats, would be a second pass.
        size = math.ceil(len(batch) / max(1, len(batch) // self.settings.learn.batch_size))
        return self.learn_for(1, batch, self.training_columns(batch, batch.arrays, is_new=True), size)
