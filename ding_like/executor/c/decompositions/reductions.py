"""Reductions, and the softmax."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ding_like.executor.c.decompositions.common import along, decomposes

Dims = list[int] | int | None


def _dims(x: Tensor, dim: Dims) -> list[int]:
    return [dim] if isinstance(dim, int) else list(dim or range(x.ndim))


def _count(x: Tensor, dim: Dims) -> int:
    return math.prod(x.shape[each] for each in _dims(x, dim)) if x.ndim else 1


@decomposes("mean")
def mean(x: Tensor, dim: Dims = None, keepdim: bool = False, dtype: torch.dtype | None = None) -> Tensor:
    return x.sum(dim, keepdim, dtype=dtype) / _count(x, dim)


@decomposes("var")
def var(x: Tensor, dim: Dims = None, correction: float | None = None, keepdim: bool = False) -> Tensor:
    freedom = max(0, _count(x, dim) - (1 if correction is None else correction))
    return (x - x.mean(dim, True)).square().sum(dim, keepdim) / freedom


@decomposes("std")
def std(x: Tensor, dim: Dims = None, correction: float | None = None, keepdim: bool = False) -> Tensor:
    return var(x, dim, correction, keepdim).sqrt()


@decomposes("linalg_vector_norm")
def vector_norm(
    x: Tensor, ord: float = 2, dim: Dims = None, keepdim: bool = False, dtype: torch.dtype | None = None
) -> Any:
    if ord not in (1, 2) or dtype is not None:
        return NotImplemented
    return x.abs().sum(dim, keepdim) if ord == 1 else (x * x).sum(dim, keepdim).sqrt()


@decomposes("any")
def any_(x: Tensor, dim: Dims = None, keepdim: bool = False) -> Any:
    return (x != 0).amax(_dims(x, dim), keepdim) if x.numel() and dim != [] else NotImplemented


@decomposes("all")
def all_(x: Tensor, dim: Dims = None, keepdim: bool = False) -> Any:
    return (x != 0).amin(_dims(x, dim), keepdim) if x.numel() and dim != [] else NotImplemented


def _extreme(fold: Callable[..., Tensor], x: Tensor, dim: int, keepdim: bool) -> tuple[Tensor, Tensor]:
    """Return the extreme values and the first position of each. NaN is the most extreme."""
    x = x if x.ndim else x.view(1)
    best, size = fold(x, dim, True), x.shape[dim]
    places = along(torch.arange(size, dtype=torch.int32), dim, x.ndim)
    first = torch.where((x == best) | (x != x), places, size).amin(dim, keepdim)
    return best.view(first.shape), first


def _register_extremes(name: str, fold: Callable[..., Tensor]) -> None:
    @decomposes(name)
    def extreme(x: Tensor, dim: int | None = None, keepdim: bool = False) -> Any:
        return fold(x) if dim is None else _extreme(fold, x, dim, keepdim)

    @decomposes(f"arg{name}")
    def position(x: Tensor, dim: int | None = None, keepdim: bool = False) -> Tensor:
        return _extreme(fold, x.flatten() if dim is None else x, dim or 0, keepdim)[1]


_register_extremes("max", torch.amax)
_register_extremes("min", torch.amin)


@decomposes("_softmax")
def softmax(x: Tensor, dim: int, half_to_float: bool) -> Tensor:
    powers = (x - x.amax(dim, True)).exp()
    return powers / powers.sum(dim, True)


@decomposes("_log_softmax")
def log_softmax(x: Tensor, dim: int, half_to_float: bool) -> Tensor:
    shifted = x - x.amax(dim, True)
    return shifted - shifted.exp().sum(dim, True).log()


@decomposes("_softmax_backward_data")
def softmax_backward(grad: Tensor, output: Tensor, dim: int, input_dtype: torch.dtype) -> Tensor:
    return output * (grad - (grad * output).sum(dim, True))


@decomposes("_log_softmax_backward_data")
def log_softmax_backward(grad: Tensor, output: Tensor, dim: int, input_dtype: torch.dtype) -> Tensor:
    return grad - output.exp() * grad.sum(dim, True)


@decomposes("_safe_softmax")
def safe_softmax(x: Tensor, dim: int, dtype: torch.dtype | None = None) -> Any:
    """Attention's: a row that is masked throughout gives zeros."""
    return NotImplemented if dtype else torch.where(x.amax(dim, True) == -math.inf, 0, x.softmax(dim))


@decomposes("logsumexp")
def logsumexp(x: Tensor, dim: Dims, keepdim: bool = False) -> Any:
    if not x.numel() or not x.is_floating_point():
        return NotImplemented
    most = x.amax(_dims(x, dim), True)
    most = torch.where(most.abs() == math.inf, 0, most)
    return (x - most).exp().sum(dim, True).log() + most


@decomposes("var_mean")
def var_mean(
    x: Tensor, dim: Dims = None, correction: float | None = None, keepdim: bool = False
) -> tuple[Tensor, Tensor]:
    return var(x, dim, correction), x.mean(dim)


@decomposes("std_mean")
def std_mean(
    x: Tensor, dim: Dims = None, correction: float | None = None, keepdim: bool = False
) -> tuple[Tensor, Tensor]:
    return std(x, dim, correction), x.mean(dim)


@decomposes("mv")
def mv(matrix: Tensor, vector: Tensor) -> Tensor:
    return matrix.mm(vector.unsqueeze(1))


@decomposes("dot")
def dot(left: Tensor, right: Tensor) -> Tensor:
    return (left * right).sum(dtype=left.dtype)
