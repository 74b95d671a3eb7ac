"""Temporal-difference errors."""

from collections.abc import Sequence

import torch
from torch import Tensor

from ding_like.rl_utils.shapes import require_same_shape
from ding_like.utils.torch_internals import being_traced


def td_error(value: Tensor, reward: Tensor, discount: Tensor, next_value: Tensor) -> Tensor:
    """Return `reward + discount * next_value - value`, [B]. Only `value` receives a gradient.

    `reward` is the discounted n-step sum, and `discount` is gamma ** n: zero after termination, but not after a
    time limit.
    """
    require_same_shape(value=value, reward=reward, discount=discount, next_value=next_value)
    return (reward + discount * next_value).detach() - value


def td_errors(values: Sequence[Tensor], reward: Tensor, discount: Tensor, next_value: Tensor) -> Tensor:
    """Return the `td_error` of each of K critics' values, [K, B]."""
    return torch.stack([td_error(value, reward, discount, next_value) for value in values])


def select(values: Tensor, action: Tensor) -> Tensor:
    """Return `values[b, action[b]]`: from [B, A, ...] to [B, ...]."""
    if action.shape != values.shape[:1]:
        raise ValueError(f"action must have shape {tuple(values.shape[:1])}, but has {tuple(action.shape)}.")
    if values.ndim == 2 and not being_traced():
        return values.gather(1, action.long().unsqueeze(1)).squeeze(1)
    # The gradient of `gather` is a scatter, which a compiler cannot fuse.
    chosen = action.unsqueeze(1) == torch.arange(values.shape[1], device=values.device)
    return torch.where(chosen.view(*chosen.shape, *[1] * (values.ndim - 2)), values, 0.0).sum(1)


def huber(error: Tensor, threshold: float = 1.0) -> Tensor:
    """Return half the squared error up to `threshold`, continued linearly beyond it."""
    return torch.nn.functional.huber_loss(error, torch.zeros_like(error), reduction="none", delta=threshold)
