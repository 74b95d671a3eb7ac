"""Deep deterministic policy gradient (Lillicrap et al., 2016). TD3's three changes are among its settings."""

from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from ding_like.config.algorithms.ddpg import DDPGConfig
from ding_like.policy.actor_critic import ActorCriticPolicy, fit_critics
from ding_like.policy.optim import Scheduled, move_target
from ding_like.policy.replay import Prelude
from ding_like.rl_utils.shapes import require_shape
from ding_like.spaces import ActionSpec
from ding_like.utils.tree import Tree, tree_leaves


class DDPGPolicy(ActorCriticPolicy):
    """Learns a deterministic actor that climbs its first critic. Targets take the lowest of the critics."""

    Config: ClassVar[Any] = DDPGConfig
    default_model = "continuous_qac"
    action_kinds = ("continuous",)
    needs_bounded_actions = True
    metrics: ClassVar[tuple[str, ...]] = (
        "total_loss",
        "critic_loss",
        "actor_loss",
        "td_error",
        "q_value",
        "cur_lr_actor",
        "cur_lr_critic",
    )
    reported_rates: ClassVar = {"cur_lr_actor": "optimizer_actor", "cur_lr_critic": "optimizer_critic"}
    model_form = (
        "The submodule actor(obs) must return actions [B, A] from -1 to 1, and critic(obs, action) a value [B] or a "
        "list of them; the stock model needs action_space='regression'."
    )

    @classmethod
    def model_defaults(cls, actions: ActionSpec | None) -> dict[str, Any]:
        return {"action_space": "regression"}

    def build(self) -> None:
        learn = self.settings.learn
        self.optimizer_critic, self.optimizer_actor = self.build_optimizers(
            learn.learning_rate_critic, learn.learning_rate_actor
        )
        self.exploring_sigma = Scheduled(self.settings.collect.noise_sigma)

    def check_model(self, obs: Tree) -> None:
        rows = len(tree_leaves(obs)[0])
        with torch.enable_grad():
            action = self._action(self.model, obs)
            require_shape("the action", action, rows, self.actions.size)
            if action.abs().max() > 1:
                raise ValueError("the action is outside [-1, 1]; apply tanh")
            values = self.q_values(self.model, obs, action.detach())
            for value in values:
                require_shape("each critic's value", value, rows)
            self.check_ownership([action], values, self.optimizer_actor.trained)

    def _action(self, model: Any, obs: Tree) -> Tensor:
        return self.actor_output(model, obs, "action")

    def greedy(self, obs: Tree) -> dict[str, Tensor]:
        return {"action": self._action(self.model, self.preprocess(obs)).clamp(-1, 1)}

    def act(self, obs: Tree, noise: Tensor) -> dict[str, Tensor]:
        action = self._action(self.model, self.preprocess(obs)) + self.exploring_sigma.value * noise
        return {"action": action.clamp(-1, 1)}

    def act_inputs(self, rows: int) -> tuple[np.ndarray, ...]:
        return (self.act_noise.standard_normal((rows, self.actions.size), np.float32),)

    def update_critics(self, obs: Tree, batch: dict[str, Any], noise: Tensor | None) -> dict[str, Tensor]:
        learn, next_obs = self.settings.learn, self.preprocess(batch["next_obs"])
        with torch.no_grad():
            next_action = self._action(self.target_model, next_obs)
            if noise is not None:
                next_action = next_action + (learn.noise_sigma * noise).clamp(
                    learn.noise_range.min, learn.noise_range.max
                )
            next_value = self.lowest_q(self.target_model, next_obs, next_action.clamp(-1, 1))
        values, reward = self.q_values(self.model, obs, batch["action"]), self.scale_reward(batch["reward"])
        return fit_critics(self.optimizer_critic, values, reward, next_value, batch) | {"q_value": values[0].mean()}

    def update(self, batch: dict[str, Any], noise: Tensor | None = None, *, with_actor: bool) -> dict[str, Tensor]:
        obs = self.preprocess(batch["obs"])
        output = self.update_critics(obs, batch, noise)
        if not with_actor:
            return output | {"total_loss": output["critic_loss"]}
        actor_loss = -self.q_values(self.model, obs, self._action(self.model, obs))[0].mean()
        self.optimizer_actor.step(actor_loss)
        move_target(self.target_model, self.model, self.settings.learn.target_theta)
        return output | {"total_loss": output["critic_loss"] + actor_loss, "actor_loss": actor_loss}

    def prelude(self, done: int, rows: int) -> Prelude:
        learn = self.settings.learn
        noise = (self.learn_noise.standard_normal((rows, self.actions.size), np.float32),) if learn.noise else ()
        return Prelude(noise, {"with_actor": (done + 1) % learn.actor_update_freq == 0})
