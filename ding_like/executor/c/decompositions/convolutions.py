"""Small convolutions as matrix products, and pooling. Torch's own take tens of microseconds to set up.

Channels come last in between, as a window's row is then one run of memory.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from ding_like.executor.c.decompositions.common import decomposes

Sizes = Sequence[int]
# Above these, copying out the windows costs more than torch's set-up does, or each position of one slows compiling.
_MOST_ELEMENTS, _MOST_POSITIONS = 1 << 18, 64


class _Windows:
    """The windows that slide over images [B, C, *sides]."""

    def __init__(self, x: Tensor, kernel: Sizes, stride: Sizes, padding: Sizes, dilation: Sizes = (1,)) -> None:
        self.x, self.rank = x, x.ndim - 2
        self.kernel, self.stride, self.padding, self.dilation = (
            list(each) * (self.rank // len(each)) for each in (kernel, stride or kernel, padding, dilation)
        )
        self.padded = [side + 2 * margin for side, margin in zip(x.shape[2:], self.padding, strict=True)]
        sizes = zip(self.padded, self.kernel, self.stride, self.dilation, strict=True)
        self.counts = [(side - (size - 1) * gap - 1) // step + 1 for side, size, step, gap in sizes]
        self.shape = (len(x), *self.counts, *self.kernel, x.shape[1])
        self.are_few = 0 < math.prod(self.shape) <= _MOST_ELEMENTS and math.prod(self.kernel) <= _MOST_POSITIONS

    def of(self, x: Tensor, margin: float = 0) -> Tensor:
        """Return each window's elements, [B, *counts, *kernel, C]."""
        margins = [0, 0, *(each for size in self.padding[::-1] for each in (size, size))]
        x = x.movedim(1, -1)
        return self._view(functional.pad(x, margins, value=margin) if any(margins) else x.contiguous())

    def added_up(self, elements: Tensor) -> Tensor:
        """The reverse: return the images in which each pixel is the sum of its elements in all windows."""
        images = elements.new_zeros(len(self.x), *self.padded, self.x.shape[1])
        windows, elements = self._view(images), elements.expand(self.shape)
        for position in self._positions():
            windows[position].add_(elements[position])
        inner = [slice(margin, side - margin) for side, margin in zip(self.padded, self.padding, strict=True)]
        return images[:, *inner].movedim(-1, 1)

    def _positions(self) -> Iterator[tuple[Any, ...]]:
        return ((..., *position, slice(None)) for position in itertools.product(*map(range, self.kernel)))

    def _view(self, images: Tensor) -> Tensor:
        first, *strides, last = images.stride()
        between, within = ([a * b for a, b in zip(strides, each, strict=True)] for each in (self.stride, self.dilation))
        return images.as_strided((len(images), *self.shape[1:-1], images.shape[-1]), (first, *between, *within, last))


def _rows(x: Tensor) -> Tensor:
    """From filters [O, C, *kernel] to rows in the order of a window's elements."""
    return x.movedim(1, -1).flatten(1)


@decomposes("convolution")
def convolution(x: Tensor, weight: Tensor, bias: Tensor | None, *how: Any) -> Any:
    stride, padding, dilation, transposed, _, groups = how
    windows = _Windows(x, weight.shape[2:], stride, padding, dilation)
    if transposed or groups != 1 or not windows.are_few:
        return NotImplemented
    found = functional.linear(windows.of(x).flatten(0, windows.rank).flatten(1), _rows(weight), bias)
    return found.view(len(x), *windows.counts, -1).movedim(-1, 1)


@decomposes("convolution_backward")
def convolution_backward(grad: Tensor, x: Tensor, weight: Tensor, bias_sizes: object, *how: Any) -> Any:
    stride, padding, dilation, transposed, _, groups, wanted = how
    windows = _Windows(x, weight.shape[2:], stride, padding, dilation)
    if transposed or groups != 1 or not windows.are_few:
        return NotImplemented
    grad = grad.movedim(1, -1).flatten(0, -2)
    of_x = windows.added_up(grad.mm(_rows(weight)).view(windows.shape)) if wanted[0] else x
    of_weight = grad.t().mm(windows.of(x).flatten(0, windows.rank).flatten(1))
    return of_x, of_weight.view(len(weight), *windows.kernel, -1).movedim(-1, 1), grad.sum(0)


@decomposes("max_pool2d_with_indices")
def max_pool(
    x: Tensor, kernel: Sizes, stride: Sizes = (), padding: Sizes = (0,), dilation: Sizes = (1,), ceil_mode: bool = False
) -> Any:
    if x.ndim != 4 or ceil_mode or not x.is_floating_point():
        return NotImplemented
    windows = _Windows(x, kernel, stride, padding, dilation)
    if not windows.are_few:
        return NotImplemented
    values, area = windows.of(x, -math.inf), x.shape[2] * x.shape[3]
    places = windows.of(torch.arange(area, dtype=torch.int32).view(1, 1, *x.shape[2:]), area)
    best = values.amax([3, 4], True)
    first = torch.where((values == best) | (values != values), places, area).amin([3, 4])
    return best.view(first.shape).movedim(-1, 1), first.movedim(-1, 1)


@decomposes("max_pool2d_with_indices_backward")
def max_pool_backward(grad: Tensor, x: Tensor, *how: Any) -> Tensor:
    return x.new_zeros(x.shape).flatten(-2).scatter_add_(-1, how[-1].flatten(-2), grad.flatten(-2))


def _averaged(
    x: Tensor,
    kernel: Sizes,
    stride: Sizes = (),
    padding: Sizes = (0,),
    ceil_mode: bool = False,
    counts_margins: bool = True,
    divisor: int | None = None,
) -> _Windows | None:
    if x.ndim != 4 or ceil_mode or divisor or (any(padding) and not counts_margins) or not x.is_floating_point():
        return None
    windows = _Windows(x, kernel, stride, padding)
    return windows if windows.are_few else None


@decomposes("avg_pool2d")
def average_pool(x: Tensor, *how: Any) -> Any:
    windows = _averaged(x, *how)
    return NotImplemented if windows is None else windows.of(x).mean([3, 4]).movedim(-1, 1)


@decomposes("avg_pool2d_backward")
def average_pool_backward(grad: Tensor, x: Tensor, *how: Any) -> Any:
    if (windows := _averaged(x, *how)) is None:
        return NotImplemented
    return windows.added_up(grad.movedim(1, -1)[:, :, :, None, None] / math.prod(windows.kernel))
