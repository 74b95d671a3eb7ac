"""MOPP's planning: roll out proposals of the logged behaviour in a learned env, and average the trusted ones."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from ding_like.config.algorithms.mopp import PlanConfig
from ding_like.envs.learned import Prediction
from ding_like.policy.offline.base import repeat_rows


class Models(NamedTuple):
    """What the planner consults. Observations are raw, and actions on the scale [-1, 1]."""

    behaviour: Callable[[Tensor], tuple[Tensor, Tensor]]
    """Observations [N, S] to each member's mean and standard deviation, [K, N, A]."""
    value: Callable[[Tensor, Tensor], Tensor]
    """Observations and actions to values, [N]."""
    step: Callable[[Tensor, Tensor, Tensor, Tensor], Prediction]
    """The previous actions, observations, actions and a uniform number that picks the member, to what follows."""
    threshold: Tensor | float
    unit: Tensor | float = 1.0
    """What 1 on that scale measures in the units of `noise_sigma`."""


class Planner(nn.Module):
    """Its noise is drawn once, so that an action is a function of the observation and the previous plan."""

    noise: Tensor
    choices: Tensor

    def __init__(self, settings: PlanConfig, action_size: int) -> None:
        super().__init__()
        self.settings, rng, steps = settings, np.random.default_rng(0), settings.pred_len + 1
        noise = rng.standard_normal((steps, settings.n_action_samples, settings.pop_size, action_size), np.float32)
        self.register_buffer("noise", torch.from_numpy(noise), persistent=False)
        choices = rng.random((steps, 2, settings.pop_size), np.float32)
        self.register_buffer("choices", torch.from_numpy(choices), persistent=False)

    def forward(self, models: Models, obs: Tensor, plan: Tensor, previous: Tensor) -> Tensor:
        """Return new actions [H, B, A] for observations [B, S], given a `plan` of that shape and the last actions."""
        settings, rows, count = self.settings, len(obs), self.settings.pop_size
        noise, choices = self.noise.repeat_interleave(rows, 2), self.choices.repeat_interleave(rows, 2)
        obs, action = repeat_rows(obs, count), repeat_rows(previous, count)
        returns, alive = obs.new_zeros(len(obs)), torch.ones(len(obs), dtype=torch.bool, device=obs.device)
        actions, uncertainties = [], []
        for time in range(settings.pred_len):
            proposal = self._propose(models, obs, choices[time, 0], noise[time])
            previous, action = action, proposal.lerp(repeat_rows(plan[time], count), settings.beta).clamp(-1, 1)
            obs, reward, done, uncertainty = models.step(previous, obs, action, choices[time, 1])
            returns = returns + torch.where(alive, reward, 0.0)
            actions.append(action)
            uncertainties.append(torch.where(alive, uncertainty, 0.0))
            alive = alive & ~done
        if settings.use_value_fn:
            mu, sigma = _of_members(models.behaviour(obs), choices[-1, 0])
            returns = returns + torch.where(alive, _values(models, obs, mu + sigma * noise[-1]).mean(0), 0.0)
        kept = _trusted(torch.stack(uncertainties).view(-1, count, rows), models.threshold)
        weights = torch.where(kept, settings.kappa * returns.view(count, rows), -torch.inf).softmax(0)
        return (weights[..., None] * torch.stack(actions).unflatten(1, (count, rows))).sum(1)

    def _propose(self, models: Models, obs: Tensor, choice: Tensor, noise: Tensor) -> Tensor:
        mu, sigma = _of_members(models.behaviour(obs), choice)
        drawn = mu + self.settings.noise_sigma * sigma / (sigma * models.unit).amax(1, keepdim=True) * noise
        if not self.settings.maxq:
            return drawn[0]
        return drawn[_values(models, obs, drawn).argmax(0), torch.arange(len(obs), device=obs.device)]


def _of_members(outputs: tuple[Tensor, Tensor], choice: Tensor) -> tuple[Tensor, Tensor]:
    mu, sigma = outputs
    place = (choice * len(mu)).long(), torch.arange(len(choice), device=choice.device)
    return mu[place], sigma[place]


def _values(models: Models, obs: Tensor, drawn: Tensor) -> Tensor:
    """From actions [M, N, A] to their values, [M, N]. The critics have seen none beyond the bounds."""
    return models.value(repeat_rows(obs, len(drawn)), drawn.clamp(-1, 1).flatten(0, 1)).view(len(drawn), -1)


def _trusted(uncertainties: Tensor, threshold: Tensor | float) -> Tensor:
    """From uncertainties [H, P, B] to the rollouts that are kept, [P, B]: at least a fifth, by least total."""
    safe = (uncertainties < threshold).all(0)
    rank = torch.where(safe, -1.0, uncertainties.sum(0)).argsort(dim=0, stable=True).argsort(dim=0)
    return safe | (rank < max(1, len(safe) // 5))
