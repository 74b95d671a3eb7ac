"""Behaviour cloning: the logged actions are labels."""

from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from ding_like.config.algorithms.bc import BCConfig, DiscreteBCConfig
from ding_like.policy.actor_critic import ActorCriticPolicy
from ding_like.policy.gaussian import GaussianActor
from ding_like.policy.model_checks import takes_mode
from ding_like.policy.offline.base import GAUSSIAN, OfflinePolicy
from ding_like.rl_utils import categorical_sample, masked_logits, select
from ding_like.rl_utils.distributions import squashed_gaussian_log_density
from ding_like.rl_utils.shapes import require_shape
from ding_like.spaces import ActionSpec
from ding_like.utils.batch import Batch
from ding_like.utils.data_spec import DataSpec
from ding_like.utils.tree import Tree, tree_leaves


class _Cloning(OfflinePolicy, ActorCriticPolicy):
    data_spec = DataSpec(("dataset",), columns=("obs", "action"))
    metrics: ClassVar[tuple[str, ...]] = ("total_loss", "cur_lr")
    reported_rates: ClassVar = {"cur_lr": "optimizer"}

    def build(self) -> None:
        self.model_takes_mode = takes_mode(self.model)
        self.optimizer = self.adam(self.model.parameters(), self.settings.learn.learning_rate)

    def errors(self, obs: Tree, action: Tensor) -> dict[str, Tensor]:
        """Return the mean `nll` of logged actions, and the deterministic action's error, for raw observations."""
        raise NotImplementedError

    def update(self, batch: dict[str, Any]) -> dict[str, Tensor]:
        errors = self.errors(batch["obs"], batch["action"])
        loss = errors[getattr(self.settings.learn, "loss", "nll")]
        self.optimizer.step(loss)
        return {"total_loss": loss} | errors

    def update_columns(self, batch: Batch) -> dict[str, Any]:
        return {key: batch.arrays[key] for key in ("obs", "action")}


class BCPolicy(_Cloning, GaussianActor):
    """Fits a squashed Gaussian to the logged actions."""

    Config: ClassVar[Any] = BCConfig
    for_discrete_actions: ClassVar[str | None] = "discrete_bc"
    metrics = (*_Cloning.metrics, "nll", "mse")
    model_form = "The submodule actor(obs) must return (mu, sigma), each [B, A]."

    @classmethod
    def model_defaults(cls, actions: ActionSpec | None) -> dict[str, Any]:
        return GAUSSIAN | {"critic_num": 0}

    def check_model(self, obs: Tree) -> None:
        self.check_actor(obs)

    def errors(self, obs: Tree, action: Tensor) -> dict[str, Tensor]:
        mu, sigma = self.gaussian(self.preprocess(obs))
        log_density = squashed_gaussian_log_density(action, mu, sigma) - self.unit.log()
        return {"nll": -log_density.sum(1).mean(), "mse": (self.unit * (mu.tanh() - action)).square().mean()}


class DiscreteBCPolicy(_Cloning):
    """Fits a softmax over the legal actions to the logged ones."""

    Config = DiscreteBCConfig
    default_model = "discrete_qac"
    action_kinds = ("discrete",)
    metrics = (*_Cloning.metrics, "nll", "error_rate")
    model_form = "The submodule actor(obs) must return logits [B, A]."

    @classmethod
    def model_defaults(cls, actions: ActionSpec | None) -> dict[str, Any]:
        return {"actor_head_hidden_size": 256, "critic_num": 0}

    def check_model(self, obs: Tree) -> None:
        logit = self.actor_output(self.model, obs, "logit")
        require_shape("the logit", logit, len(tree_leaves(obs)[0]), self.actions.size)

    def _logit(self, obs: Tree) -> Tensor:
        return masked_logits(self.actor_output(self.model, self.preprocess(obs), "logit"), self.legal(obs))

    def greedy(self, obs: Tree) -> dict[str, Tensor]:
        logit = self._logit(obs)
        return {"action": logit.argmax(1), "logit": logit}

    def act(self, obs: Tree, uniform: Tensor) -> dict[str, Tensor]:
        return {"action": categorical_sample(self._logit(obs), uniform)}

    def act_inputs(self, rows: int) -> tuple[np.ndarray, ...]:
        return (self.act_noise.random((rows, self.actions.size), np.float32),)

    def errors(self, obs: Tree, action: Tensor) -> dict[str, Tensor]:
        logit = self._logit(obs)
        wrong = torch.ne(logit.argmax(1), action)
        return {"nll": -select(logit.log_softmax(1), action).mean(), "error_rate": wrong.float().mean()}
