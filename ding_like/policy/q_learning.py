"""What the Q-learning algorithms share: epsilon-greedy acting, a target network and its updates. Each has its loss."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, ClassVar, TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from ding_like.config.algorithms.q_learning import QConfig, QTargetConfig
from ding_like.model.noisy import NoisyLinear
from ding_like.policy.actors import EpsilonGreedy
from ding_like.policy.interface import count_rows
from ding_like.policy.model_checks import optional_members
from ding_like.policy.optim import Optimizer, frozen_copy, move_target
from ding_like.policy.optimizers import make_optimizer
from ding_like.policy.replay import ReplayPolicy, UpdatePlan
from ding_like.rl_utils.shapes import require_shape
from ding_like.utils.errors import ConfigError
from ding_like.utils.torch_internals import submodule
from ding_like.utils.tree import Columns, TensorTree

if TYPE_CHECKING:
    from ding_like.config.algorithms.cql import DiscreteCQLConfig

QConfigT = TypeVar("QConfigT", bound="QConfig | DiscreteCQLConfig", covariant=True)
ONLINE, TARGET, CHOOSER = range(3)
"""The forward passes of an update, each of which has its own row of the model's noise."""


class QLearningPolicy(ReplayPolicy[QConfigT]):
    """A model with a `noise_size` is called as `model(obs, noise=...)` in exploring and learning, not in evaluation."""

    action_kinds = ("discrete",)
    acting = EpsilonGreedy()
    metrics = ("total_loss", "q_value", "target_q_value", "cur_lr")
    reported_rates: ClassVar = {"cur_lr": "optimizer"}
    model_form = "forward(obs) must return action values [B, A], as a tensor or under the key 'logit'."
    _managed = ("noise_size",)

    target_model: nn.Module = submodule()
    optimizer: Optimizer = submodule()

    def td_loss(self, batch: Columns, noise: Tensor | None = None) -> dict[str, Tensor]:
        """Return a dict with the batch's `total_loss`, its other metrics, and a `priority` for each row."""
        raise NotImplementedError

    def check_outputs(self, output: Mapping[str, Tensor], rows: int) -> None:
        """Raise ValueError unless the model's outputs hold what `td_loss` reads besides the action values."""

    def build(self) -> None:
        learn, noise_size = self.settings.learn, optional_members(self.model, "noise_size")["noise_size"]
        if noise_size is None and any(isinstance(part, NoisyLinear) for part in self.model.modules()):
            raise ConfigError(
                f"{type(self.model).__name__} has noisy layers but no noise_size, so it would explore without noise. "
                "Give it that attribute, and hand the argument `noise` of its forward on to those layers."
            )
        self.noise_size = noise_size or 0
        self.target_model = frozen_copy(self.model)
        self.optimizer = make_optimizer(learn, self.model.parameters(), learn.learning_rate, learn.grad_clip_value)

    def check_model(self, obs: TensorTree) -> None:
        output, rows = outputs_of(self.model, obs), count_rows(obs)
        require_shape("the action values", output.get("logit"), rows, self.actions.size)
        self.check_outputs(output, rows)
        for noise in self.model_noise(np.random.default_rng(0), 1, rows):
            self.check_outputs(outputs_of(self.model, obs, torch.from_numpy(noise).to(self.device)), rows)

    def model_noise(self, rng: np.random.Generator, passes: int, rows: int) -> tuple[np.ndarray, ...]:
        return (rng.standard_normal((passes, self.noise_size), np.float32),) if self.noise_size else ()

    def network_output(self, obs: TensorTree, noise: Tensor | None = None) -> Columns:
        return {"logit": outputs_of(self.model, self.preprocess(obs), noise)["logit"]}

    def update(self, batch: Columns, noise: Tensor | None = None) -> dict[str, Tensor]:
        output, learn = self.td_loss(batch, noise), self.settings.learn
        self.optimizer.step(output["total_loss"])
        if learn.target_update_freq is None:
            move_target(self.target_model, self.model, learn.target_theta)
        return output

    def plan_update(self, update_count: int, rows: int) -> UpdatePlan:
        share = 1 if copies_target(self.settings.learn, update_count + 1) else None
        return UpdatePlan(self.model_noise(self.learn_noise, 3, rows), {}, share)


def copies_target(learn: QTargetConfig, update: int) -> bool:
    """Whether the target network becomes a copy after this update, counted from 1."""
    return learn.target_update_freq is not None and update % learn.target_update_freq == 0


def outputs_of(
    model: nn.Module, obs: TensorTree, noise: Tensor | None = None, which: int = ONLINE
) -> Mapping[str, Tensor]:
    """Run a model on preprocessed observations. The action values [B, A] are under `logit`."""
    output = model(obs) if noise is None else model(obs, noise=noise[which])
    return output if type(output) is dict or isinstance(output, Mapping) else {"logit": output}


def q_outputs(loss: Tensor, priority: Tensor, q: Tensor, next_q: Tensor) -> dict[str, Tensor]:
    return {"total_loss": loss, "q_value": q.detach().mean(), "target_q_value": next_q.mean(), "priority": priority}
