"""What a step is made of between lowering and C: four kinds of operation, on views of buffers."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch._ops import OpOverload

C_TYPES = {
    torch.float32: "f32",
    torch.float64: "f64",
    torch.int64: "i64",
    torch.int32: "i32",
    torch.int16: "i16",
    torch.int8: "i8",
    torch.uint8: "u8",
    torch.bool: "u8",
}


@dataclass(eq=False)
class Buffer:
    size: int
    """In bytes."""
    external: bool = False
    """Whether it is an argument or a result of the step, which the caller owns."""
    content: Tensor | None = None
    """The values of a constant."""

    @property
    def is_temporary(self) -> bool:
        return not self.external and self.content is None


def constant(values: Tensor) -> Buffer:
    return Buffer(values.nbytes, content=values)


class View(NamedTuple):
    """A tensor's place in a buffer. The offset and the strides count elements, as in torch."""

    buffer: Buffer
    dtype: torch.dtype
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]

    @property
    def count(self) -> int:  # type: ignore[override]
        return math.prod(self.shape)

    @property
    def start(self) -> int:
        """The byte at which its first element stands."""
        return self.offset * self.dtype.itemsize

    @property
    def extent(self) -> tuple[int, int]:
        """The lowest byte that it touches, and the one after the highest."""
        low = high = self.offset
        for size, stride in zip(self.shape, self.strides, strict=True):
            if stride > 0:
                high += (size - 1) * stride
            else:
                low += (size - 1) * stride
        return low * self.dtype.itemsize, (high + 1) * self.dtype.itemsize

    def may_overlap(self, other: "View") -> bool:
        if self.buffer is not other.buffer:
            return False
        (low, high), (other_low, other_high) = self.extent, other.extent
        return low < other_high and other_low < high

    def broadcast(self, shape: Sequence[int]) -> "View":
        strides = [stride if size > 1 else 0 for size, stride in zip(self.shape, self.strides, strict=True)]
        return self._replace(shape=tuple(shape), strides=(*[0] * (len(shape) - len(strides)), *strides))

    def narrow(self, dim: int, start: int, length: int) -> "View":
        shape = (*self.shape[:dim], length, *self.shape[dim + 1 :])
        return self._replace(offset=self.offset + start * self.strides[dim], shape=shape)


def temporary(shape: Sequence[int], dtype: torch.dtype) -> View:
    strides = tuple(math.prod(shape[dim + 1 :]) for dim in range(len(shape)))
    return View(Buffer(math.prod(shape) * dtype.itemsize), dtype, 0, tuple(shape), strides).broadcast(shape)


class Lookup(NamedTuple):
    """The elements of `table` whose position along `dim` is given by `index`. A step fails on one out of range."""

    table: View
    dim: int
    index: View  # type: ignore[assignment]


Operand = View | Lookup | bool | int | float


@dataclass
class Assign:
    """`target = code(operands)` at each point of a shape, to which all views but a lookup's table are broadcast."""

    target: View | Lookup
    code: str
    """A C expression, in which `{0}` is the first operand and `{t}` the type."""
    operands: tuple[Operand, ...]
    dtype: torch.dtype
    """The type to which the operands are converted."""
    fold: str | None = None
    """How values that fall on one element of the target are joined: "sum", "prod", "max" or "min"."""
    in_order: bool = False
    """Whether a point depends on earlier ones, as in a running sum. Else no operand overlaps the target in part."""

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.target.index if isinstance(self.target, Lookup) else self.target).shape

    @property
    def is_copy(self) -> bool:
        plain = self.code == "{0}" and not self.fold and not self.in_order
        return plain and all(type(each) is View and each.dtype == self.dtype for each in (self.target, *self.operands))

    def reads(self) -> list[View]:
        views = [view for operand in self.operands for view in views_in(operand)]
        return [*views, *views_in(self.target)] if isinstance(self.target, Lookup) else views

    def writes(self) -> list[View]:
        return [self.target.table if isinstance(self.target, Lookup) else self.target]

    def with_views(self, change: Callable[[View], View]) -> "Assign":
        return replace(self, target=map_views(change, self.target), operands=map_views(change, self.operands))


@dataclass
class Product:
    """`target = bias + left @ right` in float32. All are [batch, rows, columns]."""

    target: View
    left: View
    right: View
    bias: View | None
    gate: View | None = None
    """Where this is 0 or less, the target is 0. It has the target's strides, and for a ReLU it is the target."""

    def reads(self) -> list[View]:
        return list(views_in((self.left, self.right, self.bias, None if self.gate == self.target else self.gate)))

    def writes(self) -> list[View]:
        return [self.target]

    def with_views(self, change: Callable[[View], View]) -> "Product":
        return Product(*map_views(change, (self.target, self.left, self.right, self.bias, self.gate)))


@dataclass
class TorchCall:
    """An operation that torch runs, on the same memory. Views stand in the place of its tensors."""

    func: OpOverload
    arguments: dict[str, Any]
    results: list[View | None]
    """Where each tensor that it returns is copied; None for one that is an argument, or absent."""
    mutated: list[View]

    @property
    def has_effect(self) -> bool:
        """Whether it matters even if nobody reads its results: a draw moves the generator, and a check may raise."""
        return torch.Tag.nondeterministic_seeded in self.func.tags or not self.func._schema.returns

    def reads(self) -> list[View]:
        return list(views_in(list(self.arguments.values())))

    def writes(self) -> list[View]:
        return [*views_in(self.results), *self.mutated]

    def with_views(self, change: Callable[[View], View]) -> "TorchCall":
        return TorchCall(self.func, *map_views(change, (self.arguments, self.results, self.mutated)))


@dataclass
class Repeat:
    """Runs `body` for each of `steps`, as a recurrent network does."""

    steps: range
    body: list[Any]
    """Statements, which each later stage replaces as it does those outside. Its temporaries last for one step."""
    links: dict[Buffer, View]
    """The body's external buffers. At step t, each begins where row t of its view does."""
    written: frozenset[Buffer]
    """Those of them that the body writes to."""

    def reads(self) -> list[View]:
        return list(self.links.values())

    def writes(self) -> list[View]:
        return [view for buffer, view in self.links.items() if buffer in self.written]

    def with_views(self, change: Callable[[View], View]) -> "Repeat":
        return replace(self, links=map_views(change, self.links))


Statement = Assign | Product | TorchCall | Repeat


def flattened(statements: Sequence[Any]) -> Iterator[Any]:
    """Yield each, and the body of a `Repeat` between two mentions of that, as its links live throughout."""
    for each in statements:
        yield from (each, *each.body, each) if isinstance(each, Repeat) else (each,)


def views_in(value: object) -> Iterator[View]:
    if isinstance(value, View):
        yield value
    elif isinstance(value, list | tuple):
        for item in value:
            yield from views_in(item)


def map_views(change: Callable[[View], Any], value: Any) -> Any:
    if isinstance(value, View):
        return change(value)
    if isinstance(value, Lookup):
        return Lookup(change(value.table), value.dim, change(value.index))
    if isinstance(value, dict):
        return {name: map_views(change, item) for name, item in value.items()}
    return type(value)(map_views(change, item) for item in value) if type(value) in (list, tuple) else value


class Graph(NamedTuple):
    statements: list[Statement]
    arguments: list[View]
    results: list[View]
