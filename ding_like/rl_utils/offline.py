"""The terms that keep a policy near its data."""

import torch
from torch import Tensor

from ding_like.rl_utils.shapes import require_same_shape
from ding_like.rl_utils.td import select


def expectile_loss(value: Tensor, target: Tensor, expectile: float) -> Tensor:
    """Return the squared error, [B], weighted by `expectile` where the target is the higher."""
    require_same_shape(value=value, target=target)
    error = target.detach() - value
    return torch.where(error < 0, 1 - expectile, expectile) * error.square()


def advantage_weight(advantage: Tensor, temperature: float) -> Tensor:
    """Return `exp(temperature * advantage)`, capped at 100, without a gradient."""
    return (temperature * advantage.detach()).exp().clamp(max=100)


def scale_free_value(value: Tensor, alpha: float) -> Tensor:
    """Return `alpha` times the values over their mean size, which is held constant (Fujimoto and Gu, 2021)."""
    return alpha * value / (value.detach().abs().mean() + 1e-8)


def conservative_gap(drawn: Tensor, log_density: Tensor, logged: Tensor) -> Tensor:
    """Return how far a soft maximum over all actions lies above the logged action's value, [B] (Kumar et al., 2020).

    Args:
        drawn, log_density: The values of N drawn actions, and the log-densities that they were drawn with, [N, B].
        logged: The value of the dataset's action, [B].
    """
    require_same_shape(drawn=drawn, log_density=log_density)
    soft_maximum = (drawn - log_density.detach()).logsumexp(0)
    require_same_shape(soft_maximum=soft_maximum, logged=logged)
    return soft_maximum - logged


def discrete_conservative_gap(q: Tensor, action: Tensor, legal: Tensor | None = None) -> Tensor:
    """The same, exactly, from the values of all actions, [B, A]."""
    return (q if legal is None else q.masked_fill(~legal, -torch.inf)).logsumexp(1) - select(q, action)


def weighted_soft_maximum(value: Tensor, log_weight: Tensor, temperature: float) -> Tensor:
    """Return `T * log(sum(weight * exp(value / T)))` over rows [B] whose weights add up to 1."""
    require_same_shape(value=value, log_weight=log_weight)
    return temperature * (value / temperature + log_weight).logsumexp(0)


def imitation_weights(expert: Tensor, generated: Tensor, alpha: float) -> tuple[Tensor, Tensor]:
    """Return DMIL's weights of expert and generated rows, from a discriminator's belief that each is an expert's."""
    expert, generated = (belief.detach().clamp(0.1, 0.9) for belief in (expert, generated))
    return alpha - 1 / expert, 1 / (1 - generated)
