"""Losses on distributions of returns."""

import torch
from torch import Tensor

from ding_like.rl_utils.shapes import require_same_shape
from ding_like.rl_utils.td import huber


def project_distribution(next_probs: Tensor, reward: Tensor, discount: Tensor, support: Tensor) -> Tensor:
    """Return the distribution of `reward + discount * z` on the atoms z (Bellemare et al., 2017), [B, N].

    Args:
        next_probs: The probability of each atom in the next state, [B, N].
        reward, discount: [B], as in `td_error`.
        support: The atoms, evenly spaced and rising, [N].
    """
    require_same_shape(reward=reward, discount=discount, next_probs=next_probs[:, 0])
    moved = (reward.unsqueeze(1) + discount.unsqueeze(1) * support).clamp(support[0], support[-1])
    place = (moved - support[0]) * ((len(support) - 1) / (support[-1] - support[0]))
    # Each moved atom is shared between its two neighbours by distance; one that lands on an atom stays whole.
    atoms = torch.arange(len(support), dtype=place.dtype, device=place.device)
    share = (1 - (place.unsqueeze(2) - atoms).abs()).clamp(min=0)
    return (next_probs.unsqueeze(2) * share).sum(1)


def categorical_loss(probs: Tensor, next_probs: Tensor, reward: Tensor, discount: Tensor, support: Tensor) -> Tensor:
    """Return the cross-entropy from the projected target to `probs`, [B]. Only `probs` receives a gradient."""
    require_same_shape(probs=probs, next_probs=next_probs)
    return -(project_distribution(next_probs.detach(), reward, discount, support) * (probs + 1e-6).log()).sum(1)


def quantile_loss(
    quantiles: Tensor, fractions: Tensor, next_quantiles: Tensor, reward: Tensor, discount: Tensor, kappa: float = 1.0
) -> Tensor:
    """Return the quantile Huber loss (Dabney et al., 2018), [B]. Only `quantiles` receives a gradient.

    Args:
        quantiles, fractions: Estimates of the return, and the fraction of returns that should lie below each, [B, N].
        next_quantiles: Equally likely returns of the next state, [B, M].
        reward, discount: [B], as in `td_error`.
    """
    require_same_shape(quantiles=quantiles, fractions=fractions)
    require_same_shape(reward=reward, discount=discount, quantiles=quantiles[:, 0], next_quantiles=next_quantiles[:, 0])
    target = (reward.unsqueeze(1) + discount.unsqueeze(1) * next_quantiles).detach()
    error = target.unsqueeze(1) - quantiles.unsqueeze(2)
    weight = (fractions.unsqueeze(2) - (error < 0).float()).abs()
    return (weight * huber(error, kappa)).mean(2).sum(1) / kappa
