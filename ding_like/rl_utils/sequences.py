"""Targets along sequences. Every tensor is [T, B], and none of the results carries a gradient."""

import torch
from torch import Tensor

from ding_like.rl_utils.returns import discounted_sums
from ding_like.rl_utils.shapes import require_same_shape
from ding_like.rl_utils.td import td_error

_SLOPE = 1e-3


def rescale_value(value: Tensor) -> Tensor:
    """Return `sign(x) * (sqrt(|x| + 1) - 1) + 0.001 x` (Pohlen et al., 2018), for any shape."""
    return value.sign() * ((value.abs() + 1).sqrt() - 1) + _SLOPE * value


def unscale_value(scaled: Tensor) -> Tensor:
    """Undo `rescale_value`."""
    # The root of a quadratic, in the form that does not lose three digits to a subtraction.
    shifted = scaled.abs() + 1 + _SLOPE
    root = 2 * shifted / ((1 + 4 * _SLOPE * shifted).sqrt() + 1)
    return scaled.sign() * (root.square() - 1)


@torch.no_grad()
def nstep_returns(reward: Tensor, discount: Tensor, next_value: Tensor, cut: Tensor, nstep: int) -> Tensor:
    """Return for each step up to `nstep` rewards, and then the value of the state that they lead to.

    Args:
        discount: gamma, or zero after termination.
        next_value: The value of each step's true successor.
        cut: True where the next row does not continue this one. The last row is always cut.
    """
    require_same_shape(reward=reward, discount=discount, next_value=next_value, cut=cut)
    returns = reward + discount * next_value
    for _ in range(nstep - 1):
        returns = reward + discount * _following(returns, cut, next_value)
    return returns


@torch.no_grad()
def vtrace(
    value: Tensor,
    next_value: Tensor,
    reward: Tensor,
    discount: Tensor,
    cut: Tensor,
    log_ratio: Tensor,
    *,
    lambda_: float = 1.0,
    rho_clip: float = 1.0,
    c_clip: float = 1.0,
    rho_pg_clip: float = 1.0,
) -> tuple[Tensor, Tensor]:
    """Return V-trace's targets for the critic and advantages for the actor (Espeholt et al., 2018).

    Args:
        next_value, discount, cut: As in `nstep_returns`.
        log_ratio: The log-probability of each action now, minus that under the policy which took it.
        rho_clip, c_clip, rho_pg_clip: The largest ratio in a TD error, in the trace, and in an advantage.
    """
    require_same_shape(value=value, cut=cut, log_ratio=log_ratio)
    ratio, error = log_ratio.exp(), td_error(value, reward, discount, next_value)
    carry = torch.where(cut, 0.0, lambda_ * discount * ratio.clamp(max=c_clip))
    correction = discounted_sums(ratio.clamp(max=rho_clip) * error, carry)
    advantage = error + discount * _following(correction, cut, torch.zeros_like(value))
    return value + correction, ratio.clamp(max=rho_pg_clip) * advantage


def mixed_priority(error: Tensor, counted: Tensor, eta: float) -> Tensor:
    """Return each sequence's priority, [B]: `eta` of its largest counted error, and the rest of their mean."""
    size = torch.where(counted, error.detach().abs(), 0.0)
    return eta * size.amax(0) + (1 - eta) * sequence_mean(size, counted)


def sequence_mean(values: Tensor, counted: Tensor) -> Tensor:
    """Return the mean of each sequence's counted steps, [B]. Unlike the others, this passes a gradient on."""
    require_same_shape(values=values, counted=counted)
    return torch.where(counted, values, 0.0).sum(0) / counted.sum(0).clamp(min=1)


def _following(values: Tensor, cut: Tensor, otherwise: Tensor) -> Tensor:
    return torch.where(cut, otherwise, torch.cat([values[1:], otherwise[-1:]]))
