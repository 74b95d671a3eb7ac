"""Writing loops as C99. Each distinct loop is one function, and the order in which they are called is data.

A function takes an array of addresses, and returns 1 if it met an index out of range. Float constants are among its
data, so the text stays the same when a setting changes.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import torch

from ding_like.executor.c.fusion import Kernel, Loop, split
from ding_like.executor.c.ir import (
    C_TYPES,
    Assign,
    Buffer,
    Lookup,
    Operand,
    Product,
    Repeat,
    TorchCall,
    View,
    constant,
    views_in,
)

Address = tuple[Buffer, int]
"""A buffer, and a byte within it."""

_FOLDS = {
    "sum": "{0} + {1}",
    "prod": "{0} * {1}",
    "max": "({1} > {0}) | ({1} != {1}) ? {1} : {0}",
    "min": "({1} < {0}) | ({1} != {1}) ? {1} : {0}",
}
_VECTOR, _LONG = 8, 1024


class NativeCall(NamedTuple):
    function: str
    addresses: list[Address | None]


class Code(NamedTuple):
    source: str
    """It follows prelude.h. The function `matmul` is not in it, but in matmul.c."""
    calls: list[NativeCall | TorchCall | Repeat]


def emit(kernels: Sequence[Kernel]) -> Code:
    names: dict[str, str] = {}

    def call_of(kernel: Kernel) -> NativeCall | TorchCall | Repeat:
        if isinstance(kernel, Loop):
            writer = _LoopWriter(kernel)
            return NativeCall(names.setdefault(writer.text, f"loop{len(names)}"), [*writer.addresses])
        if isinstance(kernel, Repeat):
            return replace(kernel, body=list(map(call_of, kernel.body)))
        return _product_call(kernel) if isinstance(kernel, Product) else kernel

    calls = list(map(call_of, kernels))
    return Code("\n".join(text.replace("NAME", name) for text, name in names.items()), calls)


def _product_call(product: Product) -> NativeCall:
    views = (product.left, product.right, product.bias, product.target)
    strides = [stride for view in views for stride in (view.strides if view else (0, 0, 0))]
    sizes = constant(torch.tensor([*product.target.shape, product.left.shape[2], *strides]))
    addresses = [(view.buffer, view.start) if view else None for view in (*views, product.gate)]
    return NativeCall("matmul", [(sizes, 0), *addresses])


class _LoopWriter:
    def __init__(self, loop: Loop) -> None:
        self.loop, self.in_order = loop, loop.body[0].in_order
        self.dims = _nesting(loop)
        """For each `for`, outermost first: its length, and the dimension of the loop's shape that gives its strides."""
        self.pointers: dict[View, str] = {}
        self.values: dict[View, str] = {}
        self.numbers: list[float] = []
        self.before: list[str] = []
        self.body: list[str] = []
        self.stores: dict[View, str] = {}
        self.folds: list[tuple[View, str, str]] = []
        for assignment in loop.body:
            self._add(assignment)
        self.body += [f"{self._cell(view)} = {value};" for view, value in self.stores.items()]
        lines = self._nest()
        self.addresses: list[Address] = [(view.buffer, view.start) for view in self.pointers]
        self.text = self._function(lines)

    def _function(self, lines: list[str]) -> str:
        restrict = "" if self.in_order else "restrict "
        parameters = [f"{C_TYPES[view.dtype]} *{restrict}{name}" for view, name in self.pointers.items()]
        if self.numbers:
            parameters.append("const f64 *numbers")
            self.addresses.append((constant(torch.tensor(self.numbers, dtype=torch.float64)), 0))
        arguments = ", ".join(f"a[{place}]" for place in range(len(parameters)))
        body = "".join(f"  {line}\n" for line in ("int bad = 0;", *self.before, *lines, "return bad;"))
        return (
            f"static inline int NAME_body({', '.join(parameters)}) {{\n{body}}}\n"
            f"EXPORT int NAME(void *const *a) {{ return NAME_body({arguments}); }}\n"
        )

    def _add(self, assignment: Assign) -> None:
        target, dtype = assignment.target, assignment.dtype
        operands = [self._operand(each, dtype) for each in assignment.operands]
        stored = assignment.writes()[0].dtype
        code = _converted(f"({assignment.code.format(*operands, t=C_TYPES[dtype])})", None, stored)
        value = self._define(self.body, stored, code)
        if isinstance(target, Lookup):
            cell = self._looked_up(target)
            self.body.append(f"{cell} = {_FOLDS[assignment.fold].format(cell, value) if assignment.fold else value};")
            return
        target = split(target, self.loop.shape)
        if assignment.fold:
            self.folds.append((target, assignment.fold, value))
            return
        self.values[target] = value
        if target.buffer not in self.loop.unstored:
            self.stores[target] = value

    def _define(self, lines: list[str], dtype: torch.dtype, code: str) -> str:
        name = f"v{len(self.before) + len(self.body)}"
        # A truth value that is as wide as a float does not make the vectoriser unroll.
        lines.append(f"const {'i32' if dtype == torch.bool else C_TYPES[dtype]} {name} = {code};")
        return name

    def _operand(self, operand: Operand, dtype: torch.dtype) -> str:
        if isinstance(operand, View):
            return _converted(self._load(operand), operand.dtype, dtype)
        if isinstance(operand, Lookup):
            value = self._define(self.body, operand.table.dtype, self._looked_up(operand))
            return _converted(value, operand.table.dtype, dtype)
        if not dtype.is_floating_point:
            return _integer(bool(operand) if dtype == torch.bool else operand, dtype)
        if operand in (0, 1) and math.copysign(1, operand) > 0:
            return f"(({C_TYPES[dtype]}){int(operand)})"
        self.numbers.append(operand)
        return self._define(self.before, dtype, f"({C_TYPES[dtype]})numbers[{len(self.numbers) - 1}]")

    def _load(self, view: View) -> str:
        view = split(view, self.loop.shape)
        if view not in self.values:
            lines = self.body if any(view.strides) or self.in_order else self.before
            self.values[view] = self._define(lines, view.dtype, self._cell(view))
        return self.values[view]

    def _looked_up(self, lookup: Lookup) -> str:
        table, dim, index = lookup.table, lookup.dim, self._load(lookup.index)
        fits = self._define(self.body, torch.bool, f"({index} >= 0) & ({index} < {table.shape[dim]})")
        self.body.append(f"bad |= !{fits};")
        return self._cell(split(_walk_of(lookup), self.loop.shape), f"({fits} ? {index} : 0) * {table.strides[dim]}")

    def _cell(self, view: View, *more: str) -> str:
        pointer = self.pointers.setdefault(view, f"p{len(self.pointers)}")
        strides = [(level, view.strides[dim]) for level, (_, dim) in enumerate(self.dims)]
        terms = [f"i{level}" if stride == 1 else f"i{level} * {stride}" for level, stride in strides if stride]
        return f"{pointer}[{' + '.join([*terms, *more]) or 0}]"

    def _nest(self) -> list[str]:
        """Return the loops. Sums along the innermost run in fixed lanes: a compiler may not reorder them itself."""
        heads = [f"for (i64 i{level} = 0; i{level} < {size}; i{level}++)" for level, (size, _) in enumerate(self.dims)]
        if not heads:
            return self.body
        size, innermost = self.dims[-1]
        lanes = 1 if size < 2 * _VECTOR else _VECTOR if size < _LONG else 4 * _VECTOR
        counter = f"i{len(heads) - 1}"
        # A plain loop is vectorised more surely and compiled sooner, so a sum of few terms is made after it.
        afterwards = _VECTOR <= size < _LONG
        clear, start, body, adding, finish = [], [], list(self.body), [], []
        for number, (target, fold, value) in enumerate(self.folds):
            cell, join, neutral = self._cell(target), _FOLDS[fold].format, _neutral(fold, target.dtype)
            kept = [head for head, (_, dim) in zip(heads, self.dims, strict=True) if target.strides[dim]]
            along_innermost = not target.strides[innermost]
            revisited = len(kept) + along_innermost < len(heads)
            if revisited:
                clear.append(f"{' '.join(kept)} {cell} = {neutral};".lstrip())
            if not along_innermost:
                body.append(f"{cell} = {join(cell, value)};")
                continue
            part, total = f"r{number}[lane]", f"r{number}[0]"
            start.append(f"{C_TYPES[target.dtype]} r{number}[{lanes}];")
            start.append(f"for (int lane = 0; lane < {lanes}; lane++) {part} = {neutral};")
            if afterwards:
                start.append(f"{C_TYPES[target.dtype]} terms{number}[{size}];")
                body.append(f"terms{number}[{counter}] = {value};")
                value = f"terms{number}[{counter}]"
            adding.append(f"{part} = {join(part, value)};")
            finish.append(f"for (int lane = 1; lane < {lanes}; lane++) {total} = {join(total, part)};")
            finish.append(f"{cell} = {join(cell, total) if revisited else total};")
        if adding and not afterwards:
            inner = _in_lanes(counter, size, lanes, [*body, *adding])
        else:
            inner = [*_block(heads[-1], body), *(_in_lanes(counter, size, lanes, adding) if adding else [])]
        lines = [*start, *inner, *finish]
        return [*clear, *(_block(" ".join(heads[:-1]), lines) if heads[:-1] else lines)]


def _in_lanes(counter: str, size: int, lanes: int, body: list[str]) -> list[str]:
    def run(first: str | int, count: int) -> list[str]:
        return _block(f"for (i64 lane = 0; lane < {count}; lane++)", [f"const i64 {counter} = {first} + lane;", *body])

    whole = size - size % lanes
    lines = _block(f"for (i64 first = 0; first < {whole}; first += {lanes})", run("first", lanes))
    return [*lines, *run(whole, size - whole)] if size > whole else lines


def _block(head: str, lines: list[str]) -> list[str]:
    return [f"{head} {{", *(f"  {line}" for line in lines), "}"]


def _walk_of(lookup: Lookup) -> View:
    """Return how a loop moves through a lookup's table, apart from the index."""
    table, dim = lookup.table, lookup.dim
    return table._replace(shape=lookup.index.shape, strides=(*table.strides[:dim], 0, *table.strides[dim + 1 :]))


def _nesting(loop: Loop) -> list[tuple[int, int]]:
    """Order the dimensions for the vectoriser and the cache, and merge those that every view walks as one."""
    views: list[View] = []
    for assignment in loop.body:
        for each in (assignment.target, *assignment.operands):
            views += [_walk_of(each), each.index] if isinstance(each, Lookup) else views_in(each)
    walks = {split(view, loop.shape).strides for view in views if view.buffer not in loop.unstored}
    order = list(range(len(loop.shape)))
    if not loop.body[0].in_order:
        order.sort(key=lambda dim: -sum(abs(strides[dim]) > 1 for strides in walks))
    dims: list[tuple[int, int]] = []
    for dim in order:
        size = loop.shape[dim]
        if dims and all(strides[dims[-1][1]] == strides[dim] * size for strides in walks):
            size *= dims.pop()[0]
        dims.append((size, dim))
    if dims and dims[-1][0] < _VECTOR and not loop.body[0].in_order:  # Too short for a vector: take the longest.
        dims.append(dims.pop(max(range(len(dims)), key=lambda level: (dims[level][0], level))))
    return dims


def _converted(code: str, source: torch.dtype | None, dtype: torch.dtype) -> str:
    if source == dtype:
        return code
    if dtype == torch.bool:
        return f"({code} != 0)"
    # A negative float has no defined value as an unsigned byte.
    return f"(({C_TYPES[dtype]}){'(i64)' * (dtype.itemsize < 4)}{code})"


def _integer(value: float, dtype: torch.dtype) -> str:
    whole = int(value)
    # The lowest is no literal in C: its magnitude does not fit.
    return f"(({C_TYPES[dtype]})({whole + 1}LL - 1))" if whole < 0 else f"(({C_TYPES[dtype]}){whole}LL)"


def _neutral(fold: str, dtype: torch.dtype) -> str:
    if fold in ("sum", "prod"):
        return "0" if fold == "sum" else "1"
    if dtype.is_floating_point:
        return "-INF" if fold == "max" else "INF"
    if dtype == torch.bool:
        return "0" if fold == "max" else "1"
    return _integer(torch.iinfo(dtype).min if fold == "max" else torch.iinfo(dtype).max, dtype)
