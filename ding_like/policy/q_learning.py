"""What the Q-learning algorithms share: epsilon-greedy acting, a target network, and the choice of the next action."""

from collections.abc import Mapping
from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from ding_like.model.noisy import NoisyLinear
from ding_like.policy.optim import Adam, frozen_copy, move_target
from ding_like.policy.replay import Prelude, ReplayPolicy, weighted_mean
from ding_like.rl_utils.masks import best_action, uniform_action
from ding_like.rl_utils.shapes import require_shape
from ding_like.utils.errors import ConfigError, PipelineError
from ding_like.utils.torch_internals import submodule
from ding_like.utils.tree import Tree, tree_leaves


class Backup(NamedTuple):
    """All that the loss of a batch needs. Only `online` carries a gradient."""

    online: Mapping[str, Tensor]
    """The model's outputs for the observations."""
    target: Mapping[str, Tensor]
    """The target network's, for the next ones."""
    action: Tensor
    next_action: Tensor
    reward: Tensor
    discount: Tensor
    obs: Tree = None
    """The raw observations, for their mask."""


class QLearningPolicy(ReplayPolicy):
    """Acts epsilon-greedily on the model's action values, and learns from replay. An algorithm adds `losses`.

    A model with a `noise_size` is called as `model(obs, noise=...)` in exploring and learning, but not in evaluation.
    """

    action_kinds = ("discrete",)
    epsilon_greedy = True
    metrics = ("total_loss", "q_value", "target_q_value", "cur_lr")
    reported_rates: ClassVar = {"cur_lr": "optimizer"}

    target_model: nn.Module = submodule()
    optimizer: Adam = submodule()

    def losses(self, backup: Backup) -> tuple[Tensor, Tensor]:
        """Return each row's loss and its new priority, both [B]."""
        raise NotImplementedError

    def build(self) -> None:
        learn = self.settings.learn
        if not hasattr(self.model, "noise_size") and any(
            isinstance(part, NoisyLinear) for part in self.model.modules()
        ):
            raise ConfigError(
                f"{type(self.model).__name__} has noisy layers but no noise_size, so it would explore without noise. "
                "Give it that attribute, and hand the argument `noise` of its forward on to those layers."
            )
        self.noise_size = getattr(self.model, "noise_size", 0)
        self.target_model = frozen_copy(self.model)
        self.optimizer = Adam(self.model.parameters(), learn.learning_rate, max_grad_norm=learn.grad_clip_value)

    def check_model(self, obs: Tree) -> None:
        rows = len(tree_leaves(obs)[0])
        output = outputs_of(self.model, obs)
        require_shape("the action values", output.get("logit"), rows, self.actions.size)
        self.check_outputs(output, rows)
        for noise in self.draw_noise(np.random.default_rng(0), 1, rows):
            self.check_outputs(outputs_of(self.model, obs, torch.from_numpy(noise).to(self.device)), rows)

    def check_outputs(self, output: Mapping[str, Any], rows: int) -> None:
        """Raise ValueError unless the model's outputs hold what `losses` reads besides the action values."""

    def draw_noise(self, rng: np.random.Generator, passes: int, rows: int) -> tuple[np.ndarray, ...]:
        """Return the model's noise for each of several forward passes, or nothing if it takes none."""
        return (rng.standard_normal((passes, self.noise_size), np.float32),) if self.noise_size else ()

    def greedy(self, obs: Tree) -> dict[str, Tensor]:
        q = outputs_of(self.model, self.preprocess(obs))["logit"]
        return {"action": best_action(q, self.legal(obs)), "logit": q}

    def act(self, obs: Tree, uniform: Tensor, eps: Tensor, noise: Tensor | None = None) -> dict[str, Tensor]:
        q, legal = outputs_of(self.model, self.preprocess(obs), noise)["logit"], self.legal(obs)
        random_action = uniform_action(uniform[1], q.shape[1], legal)
        return {"action": torch.where(uniform[0] < eps, random_action, best_action(q, legal)), "logit": q}

    def act_inputs(self, rows: int, eps: float | None = None) -> tuple[np.ndarray, ...]:
        if eps is None:
            raise PipelineError(
                f"{type(self).__name__} explores with `eps`. Put eps_greedy_handler(cfg) before the collector."
            )
        return self.act_noise.random((2, rows)), np.array(eps, float), *self.draw_noise(self.act_noise, 1, rows)

    def update(self, batch: dict[str, Any], noise: Tensor | None = None) -> dict[str, Tensor]:
        output, learn = self.td_loss(batch, noise), self.settings.learn
        self.optimizer.step(output["total_loss"])
        if learn.target_update_freq is None:
            move_target(self.target_model, self.model, learn.target_theta)
        return output

    def td_loss(self, batch: dict[str, Any], noise: Tensor | None = None) -> dict[str, Tensor]:
        """Return a batch's `total_loss`, with the other metrics and each row's `priority`."""
        learn = self.settings.learn
        with torch.no_grad():
            next_obs = self.preprocess(batch["next_obs"])
            target = outputs_of(self.target_model, next_obs, noise, 1)
            chooser = outputs_of(self.model, next_obs, noise, 2) if learn.double else target
            next_action = best_action(chooser["logit"], self.legal(batch["next_obs"]))
        online, reward = (
            outputs_of(self.model, self.preprocess(batch["obs"]), noise),
            self.scale_reward(batch["reward"]),
        )
        backup = Backup(online, target, batch["action"], next_action, reward, self.discount_of(batch), batch["obs"])
        losses, priority = self.losses(backup)
        loss = weighted_mean(losses, batch)
        q, next_q = online["logit"].detach(), target["logit"]
        return {"total_loss": loss, "q_value": q.mean(), "target_q_value": next_q.mean(), "priority": priority}

    def prelude(self, done: int, rows: int) -> Prelude:
        return Prelude(self.draw_noise(self.learn_noise, 3, rows), {}, 1 if copies_target(self, done + 1) else None)


def copies_target(policy: Any, update: int) -> bool:
    """Whether the target network becomes a copy after this update, counted from 1."""
    period = policy.settings.learn.target_update_freq
    return bool(period) and update % period == 0


def outputs_of(model: nn.Module, obs: Tree, noise: Tensor | None = None, index: int = 0) -> Mapping[str, Any]:
    output = model(obs) if noise is None else model(obs, noise=noise[index])
    return output if type(output) is dict or isinstance(output, Mapping) else {"logit": output}
