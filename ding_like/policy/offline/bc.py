"""Behaviour cloning (Pomerleau, 1989): the logged actions are labels."""

from typing import ClassVar, TypeVar

import torch
from torch import Tensor

from ding_like.config.algorithms.bc import BCConfig, DiscreteBCConfig
from ding_like.policy.actor_critic import ActorCriticPolicy, GaussianPolicy
from ding_like.policy.interface import count_rows
from ding_like.policy.offline.base import GAUSSIAN, OfflinePolicy
from ding_like.rl_utils import masked_logits, select
from ding_like.rl_utils.distributions import squashed_gaussian_log_density
from ding_like.rl_utils.shapes import require_shape
from ding_like.utils.batch import Batch
from ding_like.utils.data_spec import DataSpec
from ding_like.utils.tree import Columns, TensorTree

CloningConfigT = TypeVar("CloningConfigT", bound=BCConfig | DiscreteBCConfig, covariant=True)


class Cloning(OfflinePolicy[CloningConfigT], ActorCriticPolicy[CloningConfigT]):
    data_spec = DataSpec(("dataset",), columns=("obs", "action"))
    reported_rates: ClassVar = {"cur_lr": "optimizer"}

    def build(self) -> None:
        super().build()
        self.optimizer = self.optimizer_for(self.model.parameters(), self.settings.learn.learning_rate)

    def errors(self, obs: TensorTree, action: Tensor) -> dict[str, Tensor]:
        """Return the mean `nll` of logged actions, and the deterministic action's error, for raw observations."""
        raise NotImplementedError

    def update(self, batch: Columns) -> dict[str, Tensor]:
        errors, settings = self.errors(batch["obs"], batch["action"]), self.settings
        loss = errors[settings.learn.loss if isinstance(settings, BCConfig) else "nll"]
        self.optimizer.step(loss)
        return {"total_loss": loss} | errors

    def update_columns(self, batch: Batch) -> Columns:
        return {key: batch.arrays[key] for key in self.data_spec.columns}


class BCPolicy(Cloning[BCConfig], GaussianPolicy[BCConfig]):
    """Behaviour cloning: fits a squashed Gaussian to the logged actions. It needs no rewards.

    With little data, `learn.loss=mse` does far better, because a Gaussian explains rare actions away as noise.
    """

    Config = BCConfig
    for_discrete_actions = "discrete_bc"
    model_keywords = GAUSSIAN | {"critic_num": 0}
    model_form = "The submodule actor(obs) must return (mu, sigma), each [B, A]."
    metrics = ("total_loss", "cur_lr", "nll", "mse")

    def check_model(self, obs: TensorTree) -> None:
        self.check_actor(obs)

    def errors(self, obs: TensorTree, action: Tensor) -> dict[str, Tensor]:
        mu, sigma = self.gaussian(self.preprocess(obs))
        log_density = squashed_gaussian_log_density(action, mu, sigma) - self.unit.log()
        return {"nll": -log_density.sum(1).mean(), "mse": (self.unit * (mu.tanh() - action)).square().mean()}


class DiscreteBCPolicy(Cloning[DiscreteBCConfig]):
    """Behaviour cloning of discrete actions: fits a softmax over the legal actions. It has no `learn.loss`."""

    Config = DiscreteBCConfig
    action_kinds = ("discrete",)
    default_model = "discrete_qac"
    model_keywords: ClassVar = {"actor_head_hidden_size": 256, "critic_num": 0}
    model_form = "The submodule actor(obs) must return logits [B, A]."
    metrics = ("total_loss", "cur_lr", "nll", "error_rate")

    def check_model(self, obs: TensorTree) -> None:
        require_shape("the logit", self.actor_output(self.model, obs, "logit"), count_rows(obs), self.actions.size)

    def network_output(self, obs: TensorTree) -> Columns:
        return {"logit": self.actor_output(self.model, self.preprocess(obs), "logit")}

    def errors(self, obs: TensorTree, action: Tensor) -> dict[str, Tensor]:
        logit = masked_logits(self.network_output(obs)["logit"], self.legal(obs))
        wrong = torch.ne(logit.argmax(1), action)
        return {"nll": -select(logit.log_softmax(1), action).mean(), "error_rate": wrong.float().mean()}
