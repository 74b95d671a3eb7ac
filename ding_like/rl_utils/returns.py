"""Discounts and advantages."""

import torch
from torch import Tensor

from ding_like.rl_utils.shapes import require_same_shape
from ding_like.rl_utils.td import td_error


def bootstrap_discount(terminated: Tensor, gamma: float, ignore_done: bool = False) -> Tensor:
    """Return the weight of the next state's value after one step: gamma, or zero after termination."""
    return torch.where(terminated & (not ignore_done), 0.0, gamma)


def gae(value: Tensor, next_value: Tensor, reward: Tensor, discount: Tensor, cut: Tensor, gae_lambda: float) -> Tensor:
    """Return generalised advantage estimates (Schulman et al., 2016). Every tensor is [T, ...].

    Args:
        value, next_value: Values of each step's observation and of its true successor, never one after a reset.
        discount: gamma, or zero after termination.
        cut: True where the next row does not continue this one: after termination, a time limit or a run's end.
    """
    require_same_shape(value=value, cut=cut)
    error = td_error(value, reward, discount, next_value).detach()
    return discounted_sums(error, torch.where(cut, 0.0, gae_lambda * discount))


def discounted_sums(terms: Tensor, carry: Tensor) -> Tensor:
    """Return `terms` after `terms[t] += carry[t] * terms[t + 1]`, from the last step to the first."""
    # A scan that doubles its reach: log2(T) vector steps. The zeros give them one length, so they compile as one loop.
    steps, reach = len(terms), 1
    terms, carry = (torch.cat([each, torch.zeros_like(each)]) for each in (terms, carry))
    while reach < steps:
        terms[:steps] += carry[:steps] * terms[reach : reach + steps]
        carry[:steps] = carry[:steps] * carry[reach : reach + steps]
        reach *= 2
    return terms[:steps]
