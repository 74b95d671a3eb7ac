"""Composite operations, spelt in simpler ones. Fusing joins the pieces again.

A function takes the arguments of its ATen operation, and serves the in-place form too. Its results need the right
elements in the right order, but neither the operation's shape nor its type. It returns NotImplemented to leave a case
to the table of operations, or else to torch. It is not called for an empty result.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

DECOMPOSITIONS: dict[str, Callable[..., Any]] = {}
Dims = Sequence[int] | int | None
_MEAN, _SUM = 1, 2  # ATen's numbers for a loss's `reduction`.


def decomposes(*names: str) -> Callable[[Any], Any]:
    def register(function: Any) -> Any:
        DECOMPOSITIONS.update(dict.fromkeys(names, function))
        return function

    return register


def _dims(x: Tensor, dim: Dims) -> list[int]:
    return [dim] if isinstance(dim, int) else list(dim or range(x.ndim))


def _count(x: Tensor, dim: Dims) -> int:
    return math.prod(x.shape[each] for each in _dims(x, dim)) if x.ndim else 1


def _along(values: Tensor, dim: int, ndim: int) -> Tensor:
    """Lay a vector along one dimension of `ndim`."""
    return values.view([-1 if each == dim % ndim else 1 for each in range(ndim)])


# Elementwise.


@decomposes("clamp")
def clamp(x: Tensor, min: Any = None, max: Any = None) -> Tensor:
    x = x if min is None else x.clamp_min(min)
    return x if max is None else x.clamp_max(max)


@decomposes("pow")
def power(x: Any, exponent: Any) -> Any:
    if not isinstance(x, Tensor) or isinstance(exponent, Tensor) or torch.result_type(x, exponent) != x.dtype:
        return NotImplemented
    simpler = {1: torch.clone, 2: lambda x: x * x, 3: lambda x: x * x * x}
    if x.is_floating_point():
        simpler |= {0.5: torch.sqrt, -0.5: torch.rsqrt, -1: torch.reciprocal, -2: lambda x: 1 / (x * x)}
    return simpler[exponent](x) if exponent in simpler else NotImplemented  # type: ignore[index,operator]


@decomposes("remainder")
def remainder(x: Any, other: Any) -> Any:
    if not isinstance(x, Tensor) or not x.is_floating_point():
        return NotImplemented
    rest = x.fmod(other)
    return torch.where((rest != 0) & ((rest < 0) != (other < 0)), rest + other, rest)


# Reductions.


@decomposes("mean")
def mean(x: Tensor, dim: Dims = None, keepdim: bool = False, dtype: Any = None) -> Tensor:
    return x.sum(dim, keepdim, dtype=dtype) / _count(x, dim)


@decomposes("var")
def var(x: Tensor, dim: Dims = None, correction: Any = None, keepdim: bool = False) -> Tensor:
    freedom = max(0, _count(x, dim) - (1 if correction is None else correction))
    return (x - x.mean(dim, True)).square().sum(dim, keepdim) / freedom


@decomposes("std")
def std(x: Tensor, dim: Dims = None, correction: Any = None, keepdim: bool = False) -> Tensor:
    return var(x, dim, correction, keepdim).sqrt()


@decomposes("linalg_vector_norm")
def vector_norm(x: Tensor, ord: float = 2, dim: Dims = None, keepdim: bool = False, dtype: Any = None) -> Any:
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
    places = _along(torch.arange(size, dtype=torch.int32), dim, x.ndim)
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
def softmax_backward(grad: Tensor, output: Tensor, dim: int, input_dtype: Any) -> Tensor:
    return output * (grad - (grad * output).sum(dim, True))


@decomposes("_log_softmax_backward_data")
def log_softmax_backward(grad: Tensor, output: Tensor, dim: int, input_dtype: Any) -> Tensor:
    return grad - output.exp() * grad.sum(dim, True)


# Losses.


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


# Moving elements.


@decomposes("cat")
def cat(parts: Sequence[Tensor], dim: int = 0) -> Tensor:
    dtype = functools.reduce(torch.promote_types, [part.dtype for part in parts])
    parts = [part for part in parts if part.numel()]
    shape, sizes = list(parts[0].shape), [part.shape[dim] for part in parts]
    shape[dim] = sum(sizes)
    whole = torch.empty(shape, dtype=dtype)
    for place, part in zip(whole.split(sizes, dim), parts, strict=True):
        place.copy_(part)
    return whole


@decomposes("stack")
def stack(parts: Sequence[Tensor], dim: int = 0) -> Tensor:
    return cat([part.unsqueeze(dim) for part in parts], dim)


@decomposes("roll")
def roll(x: Tensor, shifts: Sequence[int], dims: Sequence[int] = ()) -> Any:
    if not dims or not x.numel():
        return NotImplemented
    for shift, dim in zip(shifts, dims, strict=True):
        x = cat(x.tensor_split([-shift % x.shape[dim]], dim)[::-1], dim)
    return x


@decomposes("repeat")
def repeat(x: Tensor, repeats: Sequence[int]) -> Tensor:
    shape = (*[1] * (len(repeats) - x.ndim), *x.shape)
    spaced = x.reshape([each for size in shape for each in (1, size)])
    return spaced.expand([each for pair in zip(repeats, shape, strict=True) for each in pair])


@decomposes("select_backward")
def select_backward(grad: Tensor, input_sizes: Sequence[int], dim: int, index: int) -> Tensor:
    whole = grad.new_zeros(input_sizes)
    whole.select(dim, index).copy_(grad)
    return whole


@decomposes("slice_backward")
def slice_backward(grad: Tensor, input_sizes: Sequence[int], dim: int, start: int, end: int, step: int) -> Tensor:
    whole = grad.new_zeros(input_sizes)
    torch.ops.aten.slice(whole, dim, start, end, step).copy_(grad)
    return whole


@decomposes("index_select")
def index_select(x: Tensor, dim: int, index: Tensor) -> Any:
    if not x.ndim:
        return NotImplemented
    shape = [index.numel() if each == dim % x.ndim else size for each, size in enumerate(x.shape)]
    return x.gather(dim, _along(index.long(), dim, x.ndim).expand(shape))


# Matrix products.


@decomposes("mv")
def mv(matrix: Tensor, vector: Tensor) -> Tensor:
    return matrix.mm(vector.unsqueeze(1))


@decomposes("dot")
def dot(left: Tensor, right: Tensor) -> Tensor:
    return (left * right).sum(dtype=left.dtype)
