"""Fitted Q evaluation (Le et al., 2019): regress a fixed policy's action values on their own backups."""

import math
from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn

from ding_like.config.schema import Schedule
from ding_like.model.moments import RunningMoments
from ding_like.ope.learner import Learner
from ding_like.policy.optim import Adam, frozen_copy, move_target

_COLUMNS = ("obs", "action", "reward", "next_obs", "next_action", "terminated")


class _Critics(nn.Module):
    """ReLU networks side by side, one batched product a layer. They begin at zero, and `scale` multiplies them."""

    scale: Tensor

    def __init__(self, members: int, sizes: Sequence[int], layer_norm: bool) -> None:
        super().__init__()
        self.layer_norm, self.weights, self.biases = layer_norm, nn.ParameterList(), nn.ParameterList()
        for layer, (inputs, outputs) in enumerate(pairwise(sizes), 2):
            bound = inputs**-0.5 if layer < len(sizes) else 0.0
            self.weights.append(torch.empty(members, inputs, outputs).uniform_(-bound, bound))
            self.biases.append(torch.empty(members, 1, outputs).uniform_(-bound, bound))
        self.register_buffer("scale", torch.ones(()))

    def forward(self, inputs: Tensor) -> Tensor:
        """From [B, inputs] to [K, B, outputs]."""
        *hidden, (last_weight, last_bias) = zip(self.weights, self.biases, strict=True)
        features = inputs.expand(len(last_weight), -1, -1)
        for weight, bias in hidden:
            features = bias.baddbmm(features, weight)
            if self.layer_norm:
                features = nn.functional.layer_norm(features, features.shape[-1:])
            features = features.relu()
        return self.scale * last_bias.baddbmm(features, last_weight)

    @torch.no_grad()
    def rescale(self, scale: float) -> None:
        """Change the unit in which the networks learn, but not their outputs (van Hasselt et al., 2016)."""
        for parameter in (self.weights[-1], self.biases[-1]):
            parameter.mul_(self.scale / scale)
        self.scale.fill_(scale)


class FQELearner(Learner):
    """An ensemble of critics, each of which bootstraps from its own target. Values are in the rewards' units.

    A batch maps names to arrays or tensors: `obs` and `next_obs`, [B, obs_size]; `action` and the evaluated policy's
    `next_action`, [B, action_size], or indices [B] if `discrete`; `reward` and `terminated`, [B].
    Every `target_period` updates the targets move by the share `target_rate`.
    """

    bounds: Tensor
    """The lowest and the highest reward that `observe` has seen, with 0 between them."""

    def __init__(
        self,
        obs_size: int,
        action_size: int,
        *,
        discrete: bool = False,
        hidden_size_list: Sequence[int] = (64, 64),
        members: int = 2,
        learning_rate: float | Schedule = 1e-3,
        weight_decay: float = 0.0,
        target_period: int = 10,
        target_rate: float = 1.0,
        discount: float = 0.99,
        layer_norm: bool = False,
    ) -> None:
        super().__init__()
        self.discrete, self.discount = discrete, discount
        self.target_period, self.target_rate = target_period, target_rate
        inputs, outputs = (obs_size, action_size) if discrete else (obs_size + action_size, 1)
        self.model = _Critics(members, [inputs, *hidden_size_list, outputs], layer_norm)
        self.target_model: Any = frozen_copy(self.model)
        self.input_moments, self.reward_moments = RunningMoments([inputs]), RunningMoments()
        self.register_buffer("bounds", torch.zeros(2))
        self.optimizer = Adam(self.model.parameters(), learning_rate, weight_decay=weight_decay)

    def observe(self, batch: Mapping[str, Any]) -> None:
        """Take the scales of `obs`, `action` and `reward` from all of the data, in one call or several, at first."""
        obs, action, reward = (torch.as_tensor(batch[key], device=self.device) for key in _COLUMNS[:3])
        self.input_moments.observe(self._inputs(obs, action))
        self.reward_moments.observe(reward)
        self.bounds.copy_(torch.stack(torch.cat([self.bounds, reward]).aminmax()))
        for critics in (self.model, self.target_model):
            critics.rescale(float(self.reward_moments.scale()))

    def _inputs(self, obs: Tensor, action: Tensor) -> Tensor:
        return obs if self.discrete else torch.cat([obs, action], 1)

    def _values(self, critics: nn.Module, obs: Tensor, action: Tensor) -> Tensor:
        values = critics(self.input_moments.standardise(self._inputs(obs, action)))
        if not self.discrete:
            return values.squeeze(2)
        return torch.where(action.unsqueeze(1) == torch.arange(values.shape[2], device=obs.device), values, 0.0).sum(2)

    @torch.no_grad()
    def values(self, obs: Any, action: Any) -> Tensor:
        """Return each member's values, [K, B]."""
        return self._values(self.model, *(torch.as_tensor(each, device=self.device) for each in (obs, action)))

    @torch.no_grad()
    def backups(self, batch: Mapping[str, Tensor]) -> Tensor:
        """Return what each member is regressed on, [K, B]."""
        later = self._values(self.target_model, batch["next_obs"], batch["next_action"])
        if self.discount < 1:  # No policy is worth more than the best reward for ever. Extrapolation could be.
            low, high = self.bounds / (1 - self.discount)
            later = torch.where(self.reward_moments.count > 0, later.clamp(low, high), later)
        return batch["reward"] + self.discount * torch.where(batch["terminated"] != 0, 0.0, later)

    def update(self, batch: dict[str, Tensor]) -> dict[str, Tensor]:
        backups, values = self.backups(batch), self._values(self.model, batch["obs"], batch["action"])
        errors = ((backups - values) / self.model.scale).square().mean(1)
        loss = errors.sum()
        self.optimizer.step(loss)
        variance, mean = torch.var_mean(backups, correction=0)
        return {
            "total_loss": loss,
            "td_error": self.model.scale * errors.detach().mean().sqrt(),
            "backup_mean": mean,
            "backup_std": variance.sqrt(),
        }

    def learn(self, batch: Mapping[str, Any]) -> dict[str, float]:
        """Take one update. `td_error` is the root of the mean squared error."""
        output = self.run_update({key: batch[key] for key in _COLUMNS})
        if self.update_count % self.target_period == 0:
            self._follow_scale(math.hypot(output["backup_std"], 0.1 * output["backup_mean"]))
            move_target(self.target_model, self.model, self.target_rate)
        return output

    def _follow_scale(self, size: float) -> None:
        """Values grow from one reward to a whole horizon of them. In a fixed unit, Adam would crawl or jitter."""
        if size > 0:
            scale = math.sqrt(0.9 * float(self.model.scale) ** 2 + 0.1 * size**2)
            self.model.rescale(scale)
            self.target_model.rescale(scale)
