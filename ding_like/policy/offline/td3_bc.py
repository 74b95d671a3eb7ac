"""TD3+BC (Fujimoto and Gu, 2021): TD3, whose actor is also pulled to the logged action."""

from typing import Any, ClassVar

from torch import Tensor

from ding_like.config.algorithms.td3_bc import TD3BCConfig
from ding_like.policy.ddpg import DDPGPolicy
from ding_like.policy.offline.base import WIDE, OfflinePolicy, with_total_loss
from ding_like.policy.optim import Scheduled
from ding_like.policy.replay import Prelude
from ding_like.rl_utils.offline import scale_free_value
from ding_like.spaces import ActionSpec
from ding_like.utils.tree import Tree


class TD3BCPolicy(OfflinePolicy, DDPGPolicy):
    """Climbs the first critic, scaled to a mean size of `alpha`, less the squared distance from the logged action."""

    Config: ClassVar[Any] = TD3BCConfig
    metrics: ClassVar[tuple[str, ...]] = (*DDPGPolicy.metrics, "data_gap")

    @classmethod
    def model_defaults(cls, actions: ActionSpec | None) -> dict[str, Any]:
        return WIDE | {"action_space": "regression", "twin_critic": True}

    def build(self) -> None:
        learn = self.settings.learn
        self.optimizer_critic, self.optimizer_actor = self.build_optimizers(
            learn.learning_rate_critic, learn.learning_rate_actor, learn.weight_decay
        )
        self.exploring_sigma = Scheduled(self.settings.collect.noise_sigma)

    def data_penalty(self, obs: Tree, action: Tensor, logged: Tensor) -> tuple[Tensor, dict[str, Tensor]]:
        """Return what keeps the actor's actions near the logged ones, and its metrics."""
        gap = (self.unit * (action - logged)).square().mean()
        return gap, {"data_gap": gap}

    def update_actor(self, obs: Tree, logged: Tensor) -> dict[str, Tensor]:
        action = self.actor_output(self.model, obs, "action")
        value = scale_free_value(self.q_values(self.model, obs, action)[0], self.settings.learn.alpha).mean()
        penalty, output = self.data_penalty(obs, action, logged)
        loss = penalty - value
        self.optimizer_actor.step(loss)
        self.move_targets()
        return output | {"actor_loss": loss}

    def update(self, batch: dict[str, Any], noise: Tensor, *more_noise: Tensor, with_actor: bool) -> dict[str, Tensor]:
        obs = self.preprocess(batch["obs"])
        output = self.update_critics(obs, batch, noise) | self.before_actor(obs, batch["action"], *more_noise)
        if with_actor:
            output |= self.update_actor(obs, batch["action"])
        return with_total_loss(output)

    def before_actor(self, obs: Tree, logged: Tensor, *noise: Tensor) -> dict[str, Tensor]:
        """Train whatever `data_penalty` needs, with the draws of `more_noise`."""
        return {}

    def more_noise(self, done: int, rows: int) -> tuple[Any, ...]:
        return ()

    def prelude(self, done: int, rows: int) -> Prelude:
        occasion, wait = divmod(done, self.settings.learn.actor_update_freq)
        noise = self.noise(rows), *self.more_noise(done, rows)
        return Prelude(noise, {"with_actor": not wait}, None if wait else self.target_share(occasion))
