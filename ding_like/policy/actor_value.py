"""Acting with a stochastic actor beside a critic of states, as PPO, A2C and IMPALA do."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ding_like.policy.base import Policy
from ding_like.policy.model_checks import takes_mode
from ding_like.policy.optim import Scheduled
from ding_like.rl_utils import categorical_sample, masked_logits, select
from ding_like.rl_utils.distributions import gaussian_entropy, gaussian_log_prob, split_choices
from ding_like.rl_utils.shapes import require_gaussian, require_shape
from ding_like.spaces import ActionSpec
from ding_like.utils.data_spec import DataSpec
from ding_like.utils.tree import Tree, tree_leaves


class ActorValuePolicy(Policy[Any]):
    """A model whose `forward` takes a `mode` is called as `VAC` is."""

    default_model = "vac"
    action_kinds = ("discrete", "continuous", "multi_discrete")
    data_spec = DataSpec(columns=("obs", "action", "reward", "next_obs", "logp"), recorded=("action", "logit", "logp"))
    model_form = (
        "forward(obs) must return (logit, value), as a tuple or a dict: value is [B], and logit is [B, A] for discrete "
        "actions or (mu, sigma) for continuous ones."
    )

    @classmethod
    def model_defaults(cls, actions: ActionSpec | None) -> dict[str, Any]:
        return {} if actions is None else {"action_space": "discrete" if actions.counts else "continuous"}

    def build(self) -> None:
        self.model_takes_mode = takes_mode(self.model)
        self.entropy_weight = Scheduled(self.settings.learn.entropy_weight)

    def check_model(self, obs: Tree) -> None:
        self.check_heads(*self._heads(obs, "compute_actor_critic"), len(tree_leaves(obs)[0]))

    def check_heads(self, logit: Any, value: Any, rows: int) -> None:
        if logit is not None and isinstance(logit, Tensor) != bool(self.actions.counts):
            kind, form = ("discrete", "one tensor") if self.actions.counts else ("continuous", "mu and sigma")
            raise ValueError(
                f"logit must be {form} for {kind} actions; policy.model.action_space must name the env's kind"
            )
        if isinstance(logit, dict):
            require_gaussian(logit["mu"], logit["sigma"], rows, self.actions.size)
        else:
            require_shape("logit", logit, rows, self.actions.size)
        require_shape("value", value, rows)

    def _heads(self, obs: Tree, mode: str) -> tuple[Any, Any]:
        return split_heads(self.model(obs, mode=mode) if self.model_takes_mode else self.model(obs))

    def outputs(self, obs: Tree, mode: str) -> tuple[Any, Any]:
        """Return the logit and the value for raw observations, with illegal actions ruled out."""
        logit, value = self._heads(self.preprocess(obs), mode)
        return masked_logits(logit, self.legal(obs)), value

    def in_returns(self, value: Tensor) -> Tensor:
        """Take the critic's output to the scale of the returns."""
        return value

    def values(self, obs: Tree) -> dict[str, Tensor]:
        return {"value": self.in_returns(self._heads(self.preprocess(obs), "compute_critic")[1])}

    def _choices(self, values: Tensor, fill: float = -torch.inf) -> Tensor:
        """Give each entry of a MultiDiscrete or MultiBinary action its own row: [B, entries, choices]."""
        return values if self.actions.discrete else split_choices(values, self.actions.counts, fill)

    def most_likely(self, logit: Any) -> dict[str, Any]:
        return {"action": self._choices(logit).argmax(-1) if self.actions.counts else logit["mu"], "logit": logit}

    def sample(self, logit: Any, noise: Tensor) -> dict[str, Any]:
        if self.actions.counts:
            action = categorical_sample(self._choices(logit), self._choices(noise, 0.5))
        else:
            action = logit["mu"] + logit["sigma"] * noise
        return {"action": action, "logit": logit, "logp": self.log_prob(logit, action)}

    def log_prob(self, logit: Any, action: Tensor) -> Tensor:
        if not self.actions.counts:
            return gaussian_log_prob(action, logit["mu"], logit["sigma"])
        return _chosen(self._choices(logit).log_softmax(-1), action)

    def log_prob_and_entropy(self, logit: Any, action: Tensor) -> tuple[Tensor, Tensor]:
        """Both are [B]. The entries of an action are independent, so theirs add up."""
        if not self.actions.counts:
            return self.log_prob(logit, action), gaussian_entropy(logit["sigma"])
        log_probs = self._choices(logit).log_softmax(-1)
        # The floor keeps a choice that is ruled out with -inf from giving 0 * -inf.
        return _chosen(log_probs, action), -(log_probs.exp() * log_probs.clamp(min=-1e4)).flatten(1).sum(1)

    def greedy(self, obs: Tree) -> dict[str, Any]:
        return self.most_likely(self.outputs(obs, "compute_actor")[0])

    def act(self, obs: Tree, noise: Tensor) -> dict[str, Any]:
        if "value" not in self.data_spec.recorded:
            return self.sample(self.outputs(obs, "compute_actor")[0], noise)
        logit, value = self.outputs(obs, "compute_actor_critic")
        return self.sample(logit, noise) | {"value": self.in_returns(value)}

    def act_inputs(self, rows: int) -> tuple[np.ndarray, ...]:
        draw = self.act_noise.random if self.actions.counts else self.act_noise.standard_normal
        return (draw((rows, self.actions.size), np.float32),)


def split_heads(output: Any) -> tuple[Any, Any]:
    """Return a model's logit, a tensor or `{"mu", "sigma"}`, and its value [B]. Either may be None."""
    if isinstance(output, Tensor):
        raise ValueError("the model must return (logit, value), not one tensor")
    logit, value = (output.get("logit"), output.get("value")) if isinstance(output, Mapping) else output
    if logit is not None and not isinstance(logit, Tensor):
        mu, sigma = (logit["mu"], logit["sigma"]) if isinstance(logit, Mapping) else logit
        logit = {"mu": mu, "sigma": sigma.expand_as(mu)}
    return logit, None if value is None else value.flatten()


def _chosen(log_probs: Tensor, action: Tensor) -> Tensor:
    if log_probs.ndim == 2:
        return select(log_probs, action)
    return select(log_probs.flatten(0, 1), action.flatten()).view(action.shape).sum(1)
