"""Layer, group and batch normalisation."""

import math
from collections.abc import Sequence
from typing import Any

from torch import Tensor

from ding_like.executor.c.decompositions.common import along, decomposes


def _moments(x: Tensor, dims: list[int]) -> tuple[Tensor, Tensor]:
    mean = x.mean(dims, True)
    return mean, (x - mean).square().mean(dims, True)


def _affine(x: Tensor, weight: Tensor | None, bias: Tensor | None) -> Tensor:
    x = x if weight is None else x * weight
    return x if bias is None else x + bias


def _through_moments(grad: Tensor, standard: Tensor, inverse_std: Tensor, dims: list[int]) -> Tensor:
    """From the gradient of standardised values to that of the values, which their moments depend on too."""
    return (grad - grad.mean(dims, True) - standard * (grad * standard).mean(dims, True)) * inverse_std


@decomposes("native_layer_norm")
def layer_norm(x: Tensor, shape: Sequence[int], weight: Tensor | None, bias: Tensor | None, eps: float) -> Any:
    mean, variance = _moments(x, list(range(-len(shape), 0)))
    inverse_std = (variance + eps).rsqrt()
    return _affine((x - mean) * inverse_std, weight, bias), mean, inverse_std


@decomposes("native_layer_norm_backward")
def layer_norm_backward(
    grad: Tensor, x: Tensor, shape: Sequence[int], mean: Tensor, inverse_std: Tensor, weight: Tensor | None, *_: object
) -> Any:
    standard, rows = (x - mean) * inverse_std, (-1, math.prod(shape))
    of_x = _through_moments(_affine(grad, weight, None), standard, inverse_std, list(range(-len(shape), 0)))
    return of_x, (grad * standard).reshape(rows).sum(0), grad.reshape(rows).sum(0)


@decomposes("native_group_norm")
def group_norm(
    x: Tensor, weight: Tensor | None, bias: Tensor | None, rows: int, channels: int, area: int, groups: int, eps: float
) -> Any:
    x = x.reshape(rows, groups, channels // groups, area)
    mean, variance = _moments(x, [2, 3])
    inverse_std = (variance + eps).rsqrt()
    weight, bias = (None if each is None else each.reshape(groups, -1, 1) for each in (weight, bias))
    return _affine((x - mean) * inverse_std, weight, bias), mean, inverse_std


@decomposes("native_group_norm_backward")
def group_norm_backward(
    grad: Tensor, x: Tensor, mean: Tensor, inverse_std: Tensor, weight: Tensor | None, *sizes: Any
) -> Any:
    rows, channels, area, groups, _ = sizes
    grad, x = (each.reshape(rows, groups, channels // groups, area) for each in (grad, x))
    mean, inverse_std = (each.reshape(rows, groups, 1, 1) for each in (mean, inverse_std))
    standard, scaled = (x - mean) * inverse_std, grad if weight is None else grad * weight.reshape(groups, -1, 1)
    return _through_moments(scaled, standard, inverse_std, [2, 3]), (grad * standard).sum([0, 3]), grad.sum([0, 3])


def _by_channel(x: Tensor, *vectors: Tensor | None) -> list[Any]:
    return [None if each is None else along(each, 1, x.ndim) for each in vectors]


@decomposes("native_batch_norm")
def batch_norm(
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    training: bool,
    momentum: float,
    eps: float,
) -> Any:
    weight, bias, running_mean, running_var = _by_channel(x, weight, bias, running_mean, running_var)
    if not training:
        return _affine((x - running_mean) * (running_var + eps).rsqrt(), weight, bias), x.new_empty(0), x.new_empty(0)
    (mean, variance), count = _moments(x, [0, *range(2, x.ndim)]), x.numel() // x.shape[1]
    for running, latest in ((running_mean, mean), (running_var, variance * count / (count - 1))):
        if running is not None:
            running.mul_(1 - momentum).add_(latest, alpha=momentum)
    inverse_std = (variance + eps).rsqrt()
    return _affine((x - mean) * inverse_std, weight, bias), mean, inverse_std


@decomposes("native_batch_norm_backward")
def batch_norm_backward(grad: Tensor, x: Tensor, weight: Tensor | None, *rest: Any) -> Any:
    running_mean, running_var, mean, inverse_std, training, eps, _ = rest
    if not training:
        mean, inverse_std = running_mean, (running_var + eps).rsqrt()
    (weight, mean, inverse_std), dims = _by_channel(x, weight, mean, inverse_std), [0, *range(2, x.ndim)]
    standard, scale = (x - mean) * inverse_std, _affine(inverse_std, weight, None)
    of_x = _through_moments(grad, standard, scale, dims) if training else grad * scale
    return of_x, (grad * standard).sum(dims), grad.sum(dims)
