"""Temporal-difference errors."""

import torch
from torch import Tensor

from ding_like.rl_utils.shapes import require_same_shape
from ding_like.utils.modes import being_traced


def td_error(value: Tensor, reward: Tensor, discount: Tensor, next_value: Tensor) -> Tensor:
    """Return `reward + discount * next_value - value`, [B]. Only `value` receives a gradient.

    `reward` is the discounted n-step sum, and `discount` is gamma ** n: zero after termination, but not after a
    time limit.
    """
    require_same_shape(value=value, reward=reward, discount=discount, next_value=next_value)
    return (reward + discount * next_value).detach() - value


def q_learning_error(
    q: Tensor,
    action: Tensor,
    reward: Tensor,
    discount: Tensor,
    *,
    next_target: Tensor,
    next_online: Tensor | None = None,
) -> Tensor:
    """Return the TD error of Q-learning, [B]; with `next_online`, of double Q-learning (van Hasselt et al., 2016).

    Args:
        q, next_target, next_online: Action values, [B, A]. Only `q` receives a gradient.
        action, reward, discount: [B], as in `td_error`.
    """
    next_value = next_target.amax(1) if next_online is None else select(next_target, next_online.argmax(1))
    return td_error(select(q, action), reward, discount, next_value)


def select(values: Tensor, action: Tensor) -> Tensor:
    """Return `values[b, action[b]]`, [B]."""
    if action.shape != values.shape[:1]:
        raise ValueError(f"action must have shape {tuple(values.shape[:1])}, but has {tuple(action.shape)}.")
    if not being_traced():
        return values.gather(1, action.long().unsqueeze(1)).squeeze(1)
    # The gradient of `gather` is a scatter, which a compiler cannot fuse.
    chosen = action.unsqueeze(1) == torch.arange(values.shape[1], device=values.device)
    return torch.where(chosen, values, 0.0).sum(1)


def huber(error: Tensor, threshold: float = 1.0) -> Tensor:
    """Return half the squared error up to `threshold`, continued linearly beyond it."""
    return torch.nn.functional.huber_loss(error, torch.zeros_like(error), reduction="none", delta=threshold)
