"""One loop as plain C for a small processor: no vector lanes, 32-bit counters, and nothing that draws a warning."""

import math
import re
from collections.abc import Callable

import torch

from ding_like.executor.c.fusion import Loop, split
from ding_like.executor.c.ir import Assign, Lookup, Operand, View
from ding_like.tools.export.c.text import TYPES, block, literals

Cell = Callable[[View, list[str]], str]
"""Spells the element of a view that lies some terms, counted in elements, after its first."""

_FOLDS = {
    "sum": "{0} + {1}",
    "prod": "{0} * {1}",
    "max": "{1} > {0} || {1} != {1} ? {1} : {0}",
    "min": "{1} < {0} || {1} != {1} ? {1} : {0}",
}
_PRELUDE_NAMES = {"f32": "float", "f64": "double", "INF": "INFINITY", "NOT_A_NUMBER": "NAN"} | {
    f"{short}{bits}": f"{name}{bits}_t" for short, name in (("i", "int"), ("u", "uint")) for bits in (8, 16, 32, 64)
}


def loop_lines(loop: Loop, cell: Cell) -> list[str]:
    return _Writer(loop, cell).lines()


class _Writer:
    def __init__(self, loop: Loop, cell: Cell) -> None:
        self.loop, self.cell = loop, cell
        self.body: list[str] = []
        self.registers: dict[View, str] = {}
        self.folds = [each for each in loop.body if each.fold and isinstance(each.target, View)]
        targets = [split(each.writes()[0], loop.shape) for each in self.folds]
        self.dims = sorted(range(len(loop.shape)), key=lambda dim: any(not view.strides[dim] for view in targets))
        """Outermost first. What is folded goes innermost, so that a sum stays in a register."""

    def lines(self) -> list[str]:
        for assignment in self.loop.body:
            self._add(assignment)
        heads = [f"for (int32_t i{dim} = 0; i{dim} < {self.loop.shape[dim]}; i{dim}++)" for dim in self.dims]
        clearing: list[str] = []
        around: list[tuple[list[str], list[str]]] = [([], []) for _ in range(len(heads) + 1)]
        for number, assignment in enumerate(self.folds):
            target = split(assignment.writes()[0], self.loop.shape)
            kept = [level for level, dim in enumerate(self.dims) if target.strides[dim]]
            depth, cell, start = max(kept, default=-1) + 1, self._at(target), _neutral(assignment.fold, target.dtype)
            if len(kept) < depth:  # Another fold has set the order, and the loops come back to each element.
                clearing.append(" ".join([*(heads[level] for level in kept), f"{cell} = {start};"]))
                start = cell
            around[depth][0].append(f"{_working(target.dtype)} total{number} = {start};")
            total = _converted(f"total{number}", None, target.dtype) if target.dtype.itemsize < 4 else f"total{number}"
            around[depth][1].append(f"{cell} = {total};")
        lines = self.body
        for depth in range(len(heads), 0, -1):
            lines = block(heads[depth - 1], [*around[depth][0], *lines, *around[depth][1]])
        lines = [*clearing, *around[0][0], *lines, *around[0][1]]
        return lines if heads and not around[0][0] else block("", lines)

    def _add(self, assignment: Assign) -> None:
        target, dtype, stored = assignment.target, assignment.dtype, assignment.writes()[0].dtype
        code = self._expression(assignment)
        if stored != dtype or (dtype.itemsize < 4 and assignment.code != "{0}"):
            code = _converted(f"({code})", None, stored)
        if assignment.fold:
            is_lookup = isinstance(target, Lookup)
            number = next((at for at, each in enumerate(self.folds) if each is assignment), None)
            total = self._looked_up(target) if is_lookup else f"total{number}"  # type: ignore[arg-type]
            value, fold = self._define(stored, code), _FOLDS[assignment.fold]
            fold = fold if stored.is_floating_point else fold.replace(" || {1} != {1}", "")
            self.body.append(f"{total} = {fold.format(total, value)};")
        elif isinstance(target, Lookup):
            self.body.append(f"{self._looked_up(target)} = {code};")
        elif target.buffer in self.loop.unstored and split(target, self.loop.shape) not in self.registers:
            self.registers[split(target, self.loop.shape)] = self._define(stored, code)
        else:
            self.body.append(f"{self._at(target)} = {code};")

    def _expression(self, assignment: Assign) -> str:
        template, dtype = _tidied(assignment), assignment.dtype
        operands = [
            self._operand(each, dtype) if f"{{{place}}}" in template else ""
            for place, each in enumerate(assignment.operands)
        ]
        if not dtype.is_floating_point and template != "{0}":
            # A compiler warns of comparisons that an integer's type or value settles, unless a variable hides them.
            operands = [each and self._define(dtype, each) for each in operands]
        return _with_c_names(template, dtype).format(*operands)

    def _define(self, dtype: torch.dtype, code: str) -> str:
        name = f"v{len(self.body)}"
        self.body.append(f"{_working(dtype)} {name} = {code};")
        return name

    def _operand(self, operand: Operand, dtype: torch.dtype) -> str:
        if isinstance(operand, View):
            return _converted(self._at(operand), operand.dtype, dtype)
        if isinstance(operand, Lookup):
            return _converted(self._looked_up(operand), operand.table.dtype, dtype)
        return _number(operand, dtype)

    def _at(self, view: View, *more: str) -> str:
        view = split(view, self.loop.shape)
        terms = [_times(f"i{dim}", view.strides[dim]) for dim in self.dims if view.strides[dim]]
        return self.registers.get(view) or self.cell(view, [*terms, *more])

    def _looked_up(self, lookup: Lookup) -> str:
        """An index out of range gives the first element, so that no input can reach other memory."""
        table, dim = lookup.table, lookup.dim
        index = self._define(torch.int64, self._at(lookup.index))
        safe = self._define(torch.int32, f"{index} >= 0 && {index} < {table.shape[dim]} ? (int32_t){index} : 0")
        walk = table._replace(shape=lookup.index.shape, strides=(*table.strides[:dim], 0, *table.strides[dim + 1 :]))
        return self._at(walk, _times(safe, table.strides[dim]))


def _tidied(assignment: Assign) -> str:
    """Return the expression without factors of 1 and needless tests for NaN, and in a form that draws no warning."""
    code = assignment.code.replace(") | (", ") || (")
    for place, operand in enumerate(assignment.operands):
        if type(operand) in (int, float) and operand == 1:
            code = code.replace(f"+ {{{place}}} * ", "+ ").replace(f"- {{{place}}} * ", "- ")
        if not assignment.dtype.is_floating_point or (isinstance(operand, int | float) and not math.isnan(operand)):
            code = code.replace(f"{{{place}}} != {{{place}}}", "0").replace(" || (0)", "")
    return code


def _with_c_names(code: str, dtype: torch.dtype) -> str:
    """The table of operations uses the names of the compiler's prelude, where `exp_f32` stands for libm's `expf`."""
    code = code.replace("_{t}(", "f(" if dtype == torch.float32 else "(").replace("{t}", TYPES[dtype])
    return re.sub(r"\w+", lambda word: _PRELUDE_NAMES.get(word[0], word[0]), code)


def _times(name: str, factor: int) -> str:
    return name if factor == 1 else f"{name} * {factor}"


def _working(dtype: torch.dtype) -> str:
    return "int32_t" if dtype.itemsize < 4 else TYPES[dtype]


def _converted(code: str, source: torch.dtype | None, dtype: torch.dtype) -> str:
    if source == dtype:
        return code
    if dtype == torch.bool:
        return f"({code} != 0)"
    # A negative float has no defined value as an unsigned byte.
    return f"({TYPES[dtype]}){'(int32_t)' * (dtype.itemsize < 4)}{code}"


def _number(value: float, dtype: torch.dtype) -> str:
    exact = torch.tensor([value], dtype=torch.float64 if isinstance(value, float) else torch.int64)
    (literal,) = literals(exact.to(dtype).numpy())
    return f"({literal})" if literal.startswith("-") else literal


def _neutral(fold: str | None, dtype: torch.dtype) -> str:
    if fold in ("sum", "prod") or dtype == torch.bool:
        return _number(int(fold in ("prod", "min")), dtype)
    low, high = (-math.inf, math.inf) if dtype.is_floating_point else (torch.iinfo(dtype).min, torch.iinfo(dtype).max)
    return _number(low if fold == "max" else high, dtype)
