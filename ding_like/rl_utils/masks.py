"""Choosing among the legal actions. A mask is boolean [B, A], true where legal; None allows every action."""

import torch
from torch import Tensor

# Finite, so that a terminal state with no legal action gives numbers that a discount of zero can remove.
_IMPOSSIBLE = -1e9


def masked_logits(logits: Tensor, mask: Tensor | None) -> Tensor:
    """Return logits that give illegal actions probability 0. `mask` is true where legal; None allows all."""
    return logits if mask is None else logits.masked_fill(~mask, _IMPOSSIBLE)


def best_action(values: Tensor, mask: Tensor | None = None) -> Tensor:
    """Return the legal action with the highest value, [B]. `mask` is true where legal; None allows all."""
    return (values if mask is None else values.masked_fill(~mask, -torch.inf)).argmax(1)


def uniform_action(uniform: Tensor, actions: int, mask: Tensor | None = None) -> Tensor:
    """Turn float64 draws from [0, 1), [B], into legal actions of equal probability."""
    if mask is None:
        return (uniform * actions).long()
    return (mask.cumsum(1) <= (uniform * mask.sum(1)).unsqueeze(1)).sum(1)
