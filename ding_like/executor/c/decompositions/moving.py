"""Operations that only move elements."""

import functools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ding_like.executor.c.decompositions.common import decomposes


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


@decomposes("constant_pad_nd")
def pad(x: Tensor, margins: Sequence[int], value: float = 0) -> Tensor:
    """`margins` go in pairs from the last dimension on. A negative one cuts."""
    pairs = {x.ndim - 1 - place: margins[2 * place : 2 * place + 2] for place in range(len(margins) // 2)}
    inner = whole = x.new_full([size + sum(pairs.get(dim, ())) for dim, size in enumerate(x.shape)], value)
    for dim, (before, after) in pairs.items():
        length = x.shape[dim] + min(before, 0) + min(after, 0)
        x, inner = x.narrow(dim, max(-before, 0), length), inner.narrow(dim, max(before, 0), length)
    inner.copy_(x)
    return whole


@decomposes("tril")
def tril(x: Tensor, diagonal: int = 0) -> Tensor:
    return x.masked_fill(torch.arange(x.shape[-1]) > torch.arange(x.shape[-2])[:, None] + diagonal, 0)


@decomposes("triu")
def triu(x: Tensor, diagonal: int = 0) -> Tensor:
    return x.masked_fill(torch.arange(x.shape[-1]) < torch.arange(x.shape[-2])[:, None] + diagonal, 0)
