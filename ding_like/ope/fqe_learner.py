"""The learners of fitted Q evaluation (Le et al., 2019): they regress a fixed policy's values on their own backups."""

import math
from collections.abc import Callable, Mapping, Sequence
from itertools import pairwise
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from ding_like.config.schema import Schedule
from ding_like.model.moments import RunningMoments
from ding_like.ope.learner import Learner
from ding_like.policy.optim import Adam, frozen_copy, move_target
from ding_like.utils.interval import next_due

_NEAR = 0.1
"""The squared distance, in the logged actions' variances, that halves a row's probability."""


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


def _unit(mean: float, std: float) -> float:
    """The unit in which to learn some values. Constant ones need one too."""
    return math.hypot(std, 0.1 * mean)


class FQELearner(Learner):
    """An ensemble of critics, each of which bootstraps from its own target. Values are in the rewards' units.

    A batch maps names to arrays or tensors: `obs` and `next_obs`, [B, obs_size]; `action` and the evaluated policy's
    `next_action`, [B, action_size], or indices [B] if `discrete`; `reward` and `terminated`, [B].
    Every `target_period` updates the targets move by the share `target_rate`.
    """

    columns: ClassVar[tuple[str, ...]] = ("obs", "action", "reward", "next_obs", "terminated", "next_action")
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
        self.discrete, self.action_size, self.discount = discrete, action_size, discount
        self.target_period, self.target_rate = target_period, target_rate
        self.model = self._networks(obs_size, lambda i, o: _Critics(members, [i, *hidden_size_list, o], layer_norm))
        self.target_model: Any = frozen_copy(self.critics)
        self.obs_moments, self.reward_moments = RunningMoments([obs_size]), RunningMoments()
        self.action_moments = RunningMoments([action_size])
        self.register_buffer("bounds", torch.zeros(2))
        self.optimizer = Adam(self.model.parameters(), learning_rate, weight_decay=weight_decay)

    def _networks(self, obs_size: int, make: Callable[[int, int], _Critics]) -> nn.Module:
        return make(obs_size, self.action_size) if self.discrete else make(obs_size + self.action_size, 1)

    @property
    def critics(self) -> Any:
        """The part of the model that has a target."""
        return self.model

    def observe(self, batch: Mapping[str, Any]) -> None:
        """Take the scales of `obs`, `action` and `reward` from all of the data, in one call or several, at first."""
        obs, action, reward = (torch.as_tensor(batch[key], device=self.device) for key in ("obs", "action", "reward"))
        self.obs_moments.observe(obs)
        if not self.discrete:
            self.action_moments.observe(action)
        self.reward_moments.observe(reward)
        self.bounds.copy_(torch.stack(torch.cat([self.bounds, reward]).aminmax()))
        self._rescale(self._reward_unit())

    def _reward_unit(self) -> float:
        return _unit(float(self.reward_moments.mean), float(self.reward_moments.var.sqrt())) or 1.0

    def _encoded(self, action: Tensor) -> Tensor:
        if self.discrete:
            return (action.unsqueeze(1) == torch.arange(self.action_size, device=action.device)).float()
        return self.action_moments.standardise(action)

    def _values(self, critics: nn.Module, obs: Tensor, action: Tensor | None) -> Tensor:
        assert action is not None
        obs, action = self.obs_moments.standardise(obs), self._encoded(action)
        return (critics(obs) * action).sum(2) if self.discrete else critics(torch.cat([obs, action], 1)).squeeze(2)

    def _logged_values(self, batch: Mapping[str, Tensor]) -> Tensor:
        return self._values(self.critics, batch["obs"], batch["action"])

    @torch.no_grad()
    def values(self, obs: np.ndarray | Tensor, action: np.ndarray | Tensor) -> Tensor:
        """Return each member's values, [K, B]."""
        return self._values(self.critics, *(torch.as_tensor(each, device=self.device) for each in (obs, action)))

    @torch.no_grad()
    def backups(self, batch: Mapping[str, Any]) -> Tensor:
        """Return what each member is regressed on, [K, B], for a batch of tensors."""
        later = self._values(self.target_model, batch["next_obs"], batch.get("next_action"))
        if self.discount < 1:  # No policy is worth more than the best reward for ever. Extrapolation could be.
            low, high = self.bounds / (1 - self.discount)
            later = torch.where(self.reward_moments.count > 0, later.clamp(low, high), later)
        return batch["reward"] + self.discount * torch.where(batch["terminated"] != 0, 0.0, later)

    @torch.no_grad()
    def td_error(self, batch: Mapping[str, Tensor]) -> float:
        """Return the root of the mean squared error."""
        return float((self.backups(batch) - self._logged_values(batch)).square().mean().sqrt())

    def update(self, batch: dict[str, Tensor]) -> dict[str, Tensor]:
        backups, scale = self.backups(batch), self.critics.scale
        errors = ((backups - self._logged_values(batch)) / scale).square().mean(1)
        loss = errors.sum()
        self.optimizer.step(loss)
        variance, mean = torch.var_mean(backups, correction=0)
        return {
            "total_loss": loss,
            "td_error": scale * errors.detach().mean().sqrt(),
            "backup_mean": mean,
            "backup_std": variance.sqrt(),
        }

    def learn(self, batch: Mapping[str, Any]) -> dict[str, float]:
        """Take one update, and return its metrics."""
        output = self.run_update({key: batch[key] for key in self.columns})
        self._move_targets_if_due(output)
        return output

    def fit(self, data: Mapping[str, np.ndarray], updates: int, draw: Callable[[int], np.ndarray]) -> None:
        """Do what so many calls of `learn` would. `draw(T)` gives the rows of T batches, [T, B]."""
        columns, end = {key: data[key] for key in self.columns}, self.update_count + updates
        while self.update_count < end:
            until = min(end, next_due(self.update_count, self.target_period))
            self._move_targets_if_due(self.run_updates(columns, until - self.update_count, draw))

    def _move_targets_if_due(self, output: Mapping[str, float]) -> None:
        if self.update_count % self.target_period == 0:
            # Values grow from one reward to a whole horizon of them. In a fixed unit, Adam would crawl or jitter.
            if unit := _unit(output["backup_mean"], output["backup_std"]):
                self._rescale(math.sqrt(0.9 * float(self.critics.scale) ** 2 + 0.1 * unit**2))
            move_target(self.target_model, self.critics, self.target_rate)

    def _rescale(self, scale: float) -> None:
        self.critics.rescale(scale)
        self.target_model.rescale(scale)


class AnchoredFQELearner(FQELearner):
    """Learns Q(s, a) as V(s) + (a - pi(s)) . g(s, a, pi(s)), with discrete actions one-hot.

    A plain critic is backed up at actions that the data may lack, and over a long horizon it feeds on its own errors
    there. Here a backup needs only V, at logged states. Batches hold `policy_action`, the policy's action at `obs`,
    in place of `next_action`.
    """

    columns = (*FQELearner.columns[:-1], "policy_action")
    terminal_share = 0.0
    """Of the logged steps, those that terminate."""

    def observe(self, batch: Mapping[str, Any]) -> None:
        """Give all of the data in one call."""
        self.terminal_share = float(batch["terminated"].mean())
        super().observe(batch)

    def row_probabilities(self, data: Mapping[str, Any]) -> np.ndarray:
        """Return how often to draw each row, [B], after `observe`. Continuous actions near the policy's are preferred.

        The slope's error grows with their distance, and passes into V. A probability must not depend on the row's
        reward or next observation, which would bias the values wherever those are random.
        """
        weights = np.ones(len(data["action"]))
        if not self.discrete:
            logged, own = (torch.as_tensor(data[key], device=self.device) for key in ("action", "policy_action"))
            weights /= _NEAR + (self._encoded(logged) - self._encoded(own)).double().square().mean(1).cpu().numpy()
        return weights / weights.sum()

    def _reward_unit(self) -> float:
        """Where episodes end, an action can lose even a constant reward."""
        return max(super()._reward_unit(), abs(float(self.reward_moments.mean)) if self.terminal_share else 0.0)

    def _networks(self, obs_size: int, make: Callable[[int, int], _Critics]) -> nn.Module:
        slope = make(obs_size + 2 * self.action_size, self.action_size)
        return nn.ModuleDict({"value": make(obs_size, 1), "slope": slope})

    @property
    def critics(self) -> Any:
        return self.model["value"]

    def _values(self, critics: nn.Module, obs: Tensor, action: Tensor | None = None) -> Tensor:
        """Those of the policy's own actions."""
        return critics(self.obs_moments.standardise(obs)).squeeze(2)

    @torch.no_grad()
    def state_values(self, obs: np.ndarray | Tensor) -> Tensor:
        """Return each member's V, [K, B]."""
        return self._values(self.critics, torch.as_tensor(obs, device=self.device))

    def _logged_values(self, batch: Mapping[str, Tensor]) -> Tensor:
        obs = self.obs_moments.standardise(batch["obs"])
        logged, own = self._encoded(batch["action"]), self._encoded(batch["policy_action"])
        slope = self.model["slope"](torch.cat([obs, logged, own], 1))
        advantage = ((logged - own) * slope).sum(2)
        # The batch's mean error teaches V alone. If the slope absorbed it, V would never reach its level.
        level = advantage.mean(1, keepdim=True)
        return self.critics(obs).squeeze(2) + advantage + (level.detach() - level)

    def _rescale(self, scale: float) -> None:
        # V must learn faster than the slope from the start, or the slope explains what belongs to the state.
        reward, horizon = self._reward_unit(), 1 / max(1 - self.discount * (1 - self.terminal_share), 1e-4)
        super()._rescale(scale := max(scale, reward * max(1, horizon / 4)))
        # One action matters more than one reward does, and far less than the whole future.
        self.model["slope"].rescale(0.3 * math.sqrt(scale * reward))
