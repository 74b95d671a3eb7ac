"""Deep Q-learning (Mnih et al., 2015), with double targets, n-step returns and prioritised replay."""

import logging
from collections.abc import Mapping
from typing import Any, ClassVar, Literal

import numpy as np
import torch
from torch import Tensor, nn

from ding_like.config import schema
from ding_like.config.schema import Count, Fraction, Positive, Schedule
from ding_like.policy.base import Policy
from ding_like.policy.model_checks import require_shape
from ding_like.policy.optim import Adam, frozen_copy, move_target
from ding_like.policy.replay import replay_columns, weighted_mean
from ding_like.rl_utils.td import huber, q_learning_error
from ding_like.utils.batch import Batch
from ding_like.utils.errors import PipelineError
from ding_like.utils.tree import Tree, tree_leaves


class DQNLearnConfig(schema.OffPolicyLearnConfig):
    update_per_collect: Count = 3
    learning_rate: Positive | Schedule = 1e-3
    double: bool = True
    """Let the online network choose the next action, and the target network value it."""
    loss: Literal["mse", "huber"] = "mse"
    grad_clip_value: Positive | None = None
    """The largest norm of the gradient."""
    target_update_freq: Count | None = 100
    """Updates between copies to the target network; null moves it by `target_theta` at each update."""
    target_theta: Fraction = 0.005


class DQNOtherConfig(schema.OffPolicyOtherConfig):
    eps: schema.EpsConfig = schema.EpsConfig()


class DQNConfig(schema.OffPolicyConfig):
    type: str | None = "dqn"
    discount_factor: Fraction = 0.97
    learn: DQNLearnConfig = DQNLearnConfig()
    other: DQNOtherConfig = DQNOtherConfig()


class DQNPolicy(Policy):
    """Acts epsilon-greedily on the model's action values, and learns them from replay."""

    Config = DQNConfig
    default_model = "dqn"
    action_kinds = ("discrete",)
    epsilon_greedy = True
    metrics = ("total_loss", "q_value", "target_q_value", "cur_lr")
    reported_rates: ClassVar = {"cur_lr": "optimizer"}
    model_form = "forward(obs) must return action values [B, A], as a tensor or under the key 'logit'."

    def build(self) -> None:
        learn = self.settings.learn
        self.target_model = frozen_copy(self.model)
        self.optimizer = Adam(self.model.parameters(), learn.learning_rate, max_grad_norm=learn.grad_clip_value)
        if learn.target_update_freq and learn.target_theta != DQNLearnConfig().target_theta:
            logging.getLogger("ding_like").warning(
                "policy.learn.target_theta has no effect until policy.learn.target_update_freq is null."
            )

    def check_model(self, obs: Tree) -> None:
        require_shape("the action values", _q_values(self.model, obs), len(tree_leaves(obs)[0]), self.actions.size)

    def greedy(self, obs: Tree) -> dict[str, Tensor]:
        q = _q_values(self.model, self.preprocess(obs))
        return {"action": q.argmax(1), "logit": q}

    def act(self, obs: Tree, uniform: Tensor, eps: Tensor) -> dict[str, Tensor]:
        q = _q_values(self.model, self.preprocess(obs))
        random_action = (uniform[1] * q.shape[1]).long()
        return {"action": torch.where(uniform[0] < eps, random_action, q.argmax(1)), "logit": q}

    def act_inputs(self, rows: int, eps: float | None = None) -> tuple[np.ndarray, ...]:  # type: ignore[override]
        if eps is None:
            raise PipelineError("DQN explores with `eps`. Put eps_greedy_handler(cfg) before the collector.")
        return self.act_noise.random((2, rows)), np.array(eps, float)

    def update(self, batch: dict[str, Any]) -> dict[str, Tensor]:
        learn = self.settings.learn
        with torch.no_grad():
            next_obs = self.preprocess(batch["next_obs"])
            next_target = _q_values(self.target_model, next_obs)
            next_online = _q_values(self.model, next_obs) if learn.double else None
        q = _q_values(self.model, self.preprocess(batch["obs"]))
        reward = self.scale_reward(batch["reward"])
        error = q_learning_error(
            q, batch["action"], reward, batch["discount"], next_target=next_target, next_online=next_online
        )
        loss = weighted_mean(huber(error) if learn.loss == "huber" else error.square(), batch)
        self.optimizer.step(loss)
        if learn.target_update_freq is None:
            move_target(self.target_model, self.model, learn.target_theta)
        return {"total_loss": loss, "q_value": q.mean(), "target_q_value": next_target.mean(), "priority": error.abs()}

    def learn(self, batch: Batch) -> dict[str, Any]:
        output = self.run_update(replay_columns(batch, self.settings))
        period = self.settings.learn.target_update_freq
        if period and self.update_count % period == 0:
            move_target(self.target_model, self.model)
        return output


def _q_values(model: nn.Module, obs: Tree) -> Tensor:
    output = model(obs)
    return output["logit"] if isinstance(output, Mapping) else output
