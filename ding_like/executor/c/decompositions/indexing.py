"""Reading and writing by index. All end in `gather` or `scatter`, which check each index."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ding_like.executor.c.decompositions.common import along, decomposes


def _spread(index: Tensor, x: Tensor, dim: int) -> Tensor:
    """Turn an index of whole slices along `dim` into one of elements."""
    shape = [index.numel() if each == dim % x.ndim else size for each, size in enumerate(x.shape)]
    return along(index.long().flatten(), dim, x.ndim).expand(shape)


@decomposes("index_select")
def index_select(x: Tensor, dim: int, index: Tensor) -> Any:
    return x.gather(dim, _spread(index, x, dim)) if x.ndim else NotImplemented


@decomposes("index_add")
def index_add(x: Tensor, dim: int, index: Tensor, source: Tensor, alpha: float = 1) -> Any:
    return x.scatter_add(dim, _spread(index, x, dim), source) if x.ndim and alpha == 1 else NotImplemented


class _Indexed(NamedTuple):
    """`x[indices]` with the indexed dimensions moved together and joined into the dimension `dim` of `table`."""

    sources: list[int]
    places: list[int]
    joined: Tensor

    @property
    def dim(self) -> int:
        return self.places[0]

    def table(self, x: Tensor) -> Tensor:
        return x.movedim(self.sources, self.places).flatten(self.dim, self.places[-1])


def _indexed(x: Tensor, indices: Sequence[Tensor | None]) -> _Indexed | None:
    given = {dim: index for dim, index in enumerate(indices) if index is not None}
    if not given or any(index.dtype not in (torch.int64, torch.int32) for index in given.values()):
        return None
    dims, joined, fits = list(given), None, []
    for dim, index in given.items():
        size = x.shape[dim]
        index = torch.where(index < 0, index.long() + size, index)
        joined = index if joined is None else joined * size + index
        fits.append((index >= 0) & (index < size))
    # One index out of its own range may still give a joined one that is in range.
    for each in fits if len(fits) > 1 else ():
        joined = torch.where(each, joined, -1)  # type: ignore[arg-type]
    first = dims[0] if dims[-1] - dims[0] < len(dims) else 0  # As in NumPy, separated ones come first.
    return _Indexed(dims, list(range(first, first + len(dims))), joined)  # type: ignore[arg-type]


@decomposes("index")
def index(x: Tensor, indices: Sequence[Tensor | None]) -> Any:
    found = _indexed(x, indices)
    return NotImplemented if found is None else index_select(found.table(x), found.dim, found.joined)


@decomposes("index_put")
def index_put(x: Tensor, indices: Sequence[Any], values: Tensor, accumulate: bool = False) -> Any:
    if len(indices) == 1 and indices[0].dtype == torch.bool and values.numel() == 1 and not accumulate:
        mask = indices[0]
        return torch.where(mask.view(*mask.shape, *[1] * (x.ndim - mask.ndim)), values.view(()), x)
    if (found := _indexed(x, indices)) is None or not found.joined.numel():
        return NotImplemented
    table, dim = found.table(x), found.dim
    index, shape = _spread(found.joined, table, dim), (*table.shape[:dim], *found.joined.shape, *table.shape[dim + 1 :])
    values = values.reshape(values.shape[max(0, values.ndim - len(shape)) :]).expand(shape).reshape(index.shape)
    written = table.scatter_add(dim, index, values) if accumulate else table.scatter(dim, index, values)
    return written.unflatten(dim, [x.shape[each] for each in found.sources]).movedim(found.places, found.sources)


@decomposes("embedding")
def embedding(weight: Tensor, indices: Tensor, *_: object) -> Any:
    return index_select(weight, 0, indices)


@decomposes("embedding_dense_backward")
def embedding_backward(grad: Tensor, indices: Tensor, rows: int, padding_index: int, by_frequency: bool) -> Any:
    if by_frequency or not indices.numel():
        return NotImplemented
    grad = torch.where(indices.unsqueeze(-1) == padding_index, 0, grad).reshape(indices.numel(), -1)
    return index_add(grad.new_zeros(rows, grad.shape[1]), 0, indices, grad)
