"""Joining assignments into shared loops, so that what passes between them stays in registers."""

import itertools
import math
import operator
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from ding_like.executor.c.ir import Assign, Buffer, Lookup, Product, Repeat, Statement, TorchCall, View

# These keep a loop quick to compile, and let the steps of a recurrent network share their loops.
_MOST_ASSIGNMENTS = 48
_LOOPS_TO_SEARCH = 6


@dataclass
class Loop:
    """Assignments that run together at each point of `shape`, which splits the dimensions of each one's own shape."""

    shape: tuple[int, ...]
    body: list[Assign]
    unstored: set[Buffer] = field(default_factory=set)
    """The buffers whose values never leave the registers."""

    def reads(self) -> list[View]:
        return [view for each in self.body for view in each.reads() if view.buffer not in self.unstored]

    def writes(self) -> list[View]:
        return [view for each in self.body for view in each.writes() if view.buffer not in self.unstored]


Kernel = Loop | Product | TorchCall | Repeat


def fuse(statements: Sequence[Statement]) -> list[Kernel]:
    """Move each assignment up into a loop that fits it, but never past a kernel that it depends on."""
    kernels: list[Kernel] = []
    read: dict[Buffer, list[tuple[int, View]]] = defaultdict(list)
    written: dict[Buffer, list[tuple[int, View]]] = defaultdict(list)
    for statement in statements:
        reads, writes = statement.reads(), statement.writes()
        place = len(kernels)
        if isinstance(statement, Repeat):
            statement = replace(statement, body=fuse(statement.body))
        elif isinstance(statement, Assign):
            pairs = [(view, written) for view in (*reads, *writes)] + [(view, read) for view in writes]
            latest = max(_latest_overlap(view, seen[view.buffer]) for view, seen in pairs)
            recent = range(max(latest + 1, place - _LOOPS_TO_SEARCH), place)
            candidates = [latest, *recent] if latest >= 0 else recent
            place = next((each for each in candidates if _join(kernels[each], statement)), place)
        if place == len(kernels):
            kernels.append(
                Loop(_without_ones(statement.shape), [statement]) if isinstance(statement, Assign) else statement
            )
        for views, seen in ((reads, read), (writes, written)):
            for view in views:
                seen[view.buffer].append((place, view))
    _mark_unstored(kernels, read, written)
    return kernels


def _latest_overlap(view: View, seen: list[tuple[int, View]]) -> int:
    latest = -1
    for place, other in reversed(seen):
        if place > latest and view.may_overlap(other):
            latest = place
    return latest


def _join(loop: Kernel, new: Assign) -> bool:
    if not isinstance(loop, Loop) or new.in_order or loop.body[0].in_order or len(loop.body) >= _MOST_ASSIGNMENTS:
        return False
    if (shape := _common_split(loop.shape, new.shape)) is None:
        return False
    if any(_conflict(old, new, shape) or _conflict(new, old, shape) for old in loop.body):
        return False
    loop.shape = shape
    loop.body.append(new)
    return True


def _conflict(writer: Assign, other: Assign, shape: tuple[int, ...]) -> bool:
    """Whether `other` touches what `writer` writes, at any other point of the loop than the one that writes it."""
    (target,) = writer.writes()
    for operand in (other.target, *other.operands):
        if isinstance(operand, Lookup):
            if operand.table.may_overlap(target):
                return True
            operand = operand.index
        if not isinstance(operand, View) or not operand.may_overlap(target):
            continue
        if writer.fold or split(operand, shape) != split(target, shape):
            return True
    return False


def _without_ones(shape: Sequence[int]) -> tuple[int, ...]:
    return tuple(size for size in shape if size > 1)


def _common_split(first: Sequence[int], second: Sequence[int]) -> tuple[int, ...] | None:
    """Return the shape that splits the dimensions of both, such as (2, 3, 4) for (6, 4) and (2, 12), if any does."""
    if math.prod(first) != math.prod(second):
        return None
    cuts = sorted({1, *itertools.accumulate(first, operator.mul), *itertools.accumulate(second, operator.mul)})
    if any(later % earlier for earlier, later in itertools.pairwise(cuts)):
        return None
    return tuple(later // earlier for earlier, later in itertools.pairwise(cuts))


def split(view: View, shape: tuple[int, ...]) -> View:
    """Return the same elements in the same order, in a shape that splits the view's dimensions."""
    strides, sizes = [], iter(shape)
    for left, stride in zip(view.shape, view.strides, strict=True):
        while left > 1:
            left //= next(sizes)
            strides.append(stride * left)
    return View(view.buffer, view.dtype, view.offset, shape, tuple(strides))


def _mark_unstored(
    kernels: list[Kernel], read: dict[Buffer, list[tuple[int, View]]], written: dict[Buffer, list[tuple[int, View]]]
) -> None:
    for buffer, writes in written.items():
        if not writes or not buffer.is_temporary:
            continue
        (place, first), uses = writes[0], (*writes, *read[buffer])
        if not isinstance(loop := kernels[place], Loop) or loop.body[0].in_order:
            continue
        if all(at == place and view.extent == first.extent for at, view in uses):
            first_use = next(
                each for each in loop.body if any(v.buffer is buffer for v in each.reads() + each.writes())
            )
            if not first_use.fold and all(view.buffer is not buffer for view in first_use.reads()):
                loop.unstored.add(buffer)
