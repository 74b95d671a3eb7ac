"""The losses of `torch.nn.functional`."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from ding_like.executor.c.decompositions.common import decomposes

_MEAN, _SUM = 1, 2  # ATen's numbers for a loss's `reduction`.


def _reduced(losses: Tensor, reduction: int) -> Tensor:
    return losses.mean() if reduction == _MEAN else losses.sum() if reduction == _SUM else losses


def _spread(grad: Tensor, slope: Tensor, reduction: int) -> Tensor:
    return slope * (grad / slope.numel() if reduction == _MEAN else grad)


@decomposes("mse_loss")
def mse_loss(x: Tensor, target: Tensor, reduction: int = _MEAN) -> Tensor:
    return _reduced((x - target).square(), reduction)


@decomposes("mse_loss_backward")
def mse_loss_backward(grad: Tensor, x: Tensor, target: Tensor, reduction: int) -> Tensor:
    return _spread(grad, 2 * (x - target), reduction)


@decomposes("huber_loss")
def huber_loss(x: Tensor, target: Tensor, reduction: int = _MEAN, delta: float = 1.0) -> Tensor:
    size = (x - target).abs()
    return _reduced(torch.where(size < delta, 0.5 * size * size, delta * (size - 0.5 * delta)), reduction)


@decomposes("huber_loss_backward")
def huber_loss_backward(grad: Tensor, x: Tensor, target: Tensor, reduction: int, delta: float) -> Tensor:
    return _spread(grad, (x - target).clamp(-delta, delta), reduction)


@decomposes("smooth_l1_loss")
def smooth_l1_loss(x: Tensor, target: Tensor, reduction: int = _MEAN, beta: float = 1.0) -> Any:
    return huber_loss(x, target, reduction, beta) / beta if beta else NotImplemented


@decomposes("smooth_l1_loss_backward")
def smooth_l1_loss_backward(grad: Tensor, x: Tensor, target: Tensor, reduction: int, beta: float) -> Any:
    return huber_loss_backward(grad / beta, x, target, reduction, beta) if beta else NotImplemented


def _weighted(losses: Tensor, weight: Tensor | None) -> Tensor:
    return losses if weight is None else losses * weight


@decomposes("binary_cross_entropy_with_logits")
def logistic_loss(
    x: Tensor, target: Tensor, weight: Tensor | None = None, pos_weight: Tensor | None = None, reduction: int = _MEAN
) -> Tensor:
    log_chance = _weighted(functional.logsigmoid(x), None if pos_weight is None else (pos_weight - 1) * target + 1)
    return _reduced(_weighted((1 - target) * x - log_chance, weight), reduction)


@decomposes("binary_cross_entropy")
def binary_cross_entropy(x: Tensor, target: Tensor, weight: Tensor | None = None, reduction: int = _MEAN) -> Tensor:
    both = torch.stack([x, target])
    torch._assert_async(((both >= 0) & (both <= 1)).all(), "binary_cross_entropy takes values between 0 and 1.")
    losses = (target - 1) * (-x).log1p().clamp_min(-100) - target * x.log().clamp_min(-100)
    return _reduced(_weighted(losses, weight), reduction)


@decomposes("binary_cross_entropy_backward")
def binary_cross_entropy_backward(
    grad: Tensor, x: Tensor, target: Tensor, weight: Tensor | None = None, reduction: int = _MEAN
) -> Tensor:
    return _spread(grad, _weighted((x - target) / ((1 - x) * x).clamp_min(1e-12), weight), reduction)


def _classes(target: Tensor, weight: Tensor | None, ignored: int, like: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Return, each [B, 1] or [1], whether a target counts, its class, and its weight."""
    counts = target.view(*like.shape[:-1], 1) != ignored
    classes = torch.where(counts, target.long().view_as(counts), 0)
    share = like.new_ones(()) if weight is None else weight.index_select(0, classes.flatten()).view_as(counts)
    return counts, classes, torch.where(counts, share, 0)


@decomposes("nll_loss_forward")
def nll_loss(x: Tensor, target: Tensor, weight: Tensor | None, reduction: int, ignored: int) -> Any:
    counts, classes, share = _classes(target, weight, ignored, x)
    losses, total = torch.where(counts, -x.gather(-1, classes) * share, 0), share.sum()
    if reduction in (_MEAN, _SUM):
        return losses.sum() / (total if reduction == _MEAN else 1), total
    return losses, total if x.ndim == 1 else torch.zeros_like(total)


@decomposes("nll_loss_backward")
def nll_loss_backward(
    grad: Tensor, x: Tensor, target: Tensor, weight: Tensor | None, reduction: int, ignored: int, total: Tensor
) -> Tensor:
    counts, classes, share = _classes(target, weight, ignored, x)
    slope = -share * (grad / total if reduction == _MEAN else grad).unsqueeze(-1)
    return torch.where(counts & (classes == torch.arange(x.shape[-1])), slope, 0)
