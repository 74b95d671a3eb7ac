"""Losses that learn from pairs, and the terms that keep a policy near its reference."""

import torch
from torch import Tensor, nn


def dpo_loss(gap: Tensor, beta: float) -> Tensor:
    """Direct preference optimisation (Rafailov et al., 2023), [B].

    `gap` is the preferred continuation's log-ratio of policy to reference, less the other's.
    """
    return -nn.functional.logsigmoid(beta * gap)


def ipo_loss(gap: Tensor, beta: float) -> Tensor:
    """Identity preference optimisation (Azar et al., 2023), [B], for the same `gap`."""
    return (gap - 1 / (2 * beta)).square()


def penalised_returns(reward: float, log_ratio: Tensor, kl_coef: float) -> Tensor:
    """Return each token's reward, less the KL penalty from that token on. `log_ratio` is to the reference, [T]."""
    return reward - kl_coef * log_ratio.flip(0).cumsum(0).flip(0)


def kl_estimate(logp: Tensor, reference_logp: Tensor) -> Tensor:
    """An estimate of KL(policy, reference) from the policy's own samples that is never negative (Schulman, 2020)."""
    difference = reference_logp - logp
    return torch.expm1(difference) - difference
