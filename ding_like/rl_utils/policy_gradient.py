"""Policy-gradient losses."""

import torch
from torch import Tensor

from ding_like.rl_utils.shapes import require_same_shape


def clipped_surrogate_loss(
    logp: Tensor, old_logp: Tensor, advantage: Tensor, clip_ratio: Tensor | float
) -> tuple[Tensor, Tensor, Tensor]:
    """Return PPO's loss (Schulman et al., 2017), a detached estimate of KL(old, new), and whether it clipped; all [B].

    Only `logp` receives a gradient.
    """
    require_same_shape(logp=logp, old_logp=old_logp, advantage=advantage)
    log_ratio = logp - old_logp.detach()
    ratio, advantage = log_ratio.exp(), advantage.detach()
    clipped = ratio.clamp(1 - clip_ratio, 1 + clip_ratio)  # type: ignore[arg-type]
    loss = -torch.minimum(ratio * advantage, clipped * advantage)
    change = ratio.detach() - 1
    return loss, change - log_ratio.detach(), change.abs() > clip_ratio


def standardise(advantage: Tensor) -> Tensor:
    """Shift and scale to mean 0 and standard deviation 1. A single value stays as it is."""
    if advantage.numel() < 2:
        return advantage
    return (advantage - advantage.mean()) / (advantage.std() + 1e-8)
