"""Dropping statements whose results nobody reads, and copies that need not be made."""

from collections import defaultdict
from dataclasses import replace
from typing import NamedTuple

from ding_like.executor.c.ir import Assign, Buffer, Repeat, Statement, TorchCall, View, flattened


def simplify(statements: list[Statement]) -> list[Statement]:
    statements = [replace(each, body=simplify(each.body)) if isinstance(each, Repeat) else each for each in statements]
    return without_copies(without_dead_work(statements))


def without_dead_work(statements: list[Statement]) -> list[Statement]:
    needed: list[Statement] = []
    read: set[Buffer] = set()
    for statement in reversed(statements):
        has_effect = any(isinstance(each, TorchCall) and each.has_effect for each in flattened([statement]))
        if has_effect or any(view.buffer.external or view.buffer in read for view in statement.writes()):
            needed.append(statement)
            read.update(view.buffer for view in statement.reads())
    return needed[::-1]


class _Access(NamedTuple):
    time: int
    low: int
    high: int
    writes: bool


def without_copies(statements: list[Statement]) -> list[Statement]:
    """Where one side of a copy is a whole temporary buffer, let that buffer live in the other side."""
    accesses: dict[Buffer, list[_Access]] = defaultdict(list)
    for time, statement in enumerate(statements):
        for views, writes in ((statement.reads(), False), (statement.writes(), True)):
            for view in views:
                accesses[view.buffer].append(_Access(time, *view.extent, writes))
    homes: dict[Buffer, tuple[Buffer, int]] = {}

    def moved(view: View) -> View:
        while view.buffer in homes:
            home, start = homes[view.buffer]
            view = view._replace(buffer=home, offset=view.offset + start // view.dtype.itemsize)
        return view

    widest = _widest_elements(statements)
    kept = []
    for time, statement in enumerate(statements):
        if isinstance(statement, Assign) and statement.is_copy:
            target, source = moved(statement.writes()[0]), moved(statement.reads()[0])
            if target == source:
                continue
            if pair := _guest_and_host(target, source, time, accesses, widest):
                guest, host = pair
                homes[guest.buffer], start = (host.buffer, host.start), host.start
                shifted = [
                    each._replace(low=each.low + start, high=each.high + start) for each in accesses[guest.buffer]
                ]
                accesses[host.buffer] = [each for each in (*accesses[host.buffer], *shifted) if each.time != time]
                widest[host.buffer] = max(widest[host.buffer], widest[guest.buffer])
                continue
        kept.append(statement)
    return [statement.with_views(moved) for statement in kept]


def _widest_elements(statements: list[Statement]) -> dict[Buffer, int]:
    widest: dict[Buffer, int] = defaultdict(int)
    for statement in statements:
        for view in (*statement.reads(), *statement.writes()):
            widest[view.buffer] = max(widest[view.buffer], view.dtype.itemsize)
    return widest


def _guest_and_host(
    target: View, source: View, time: int, accesses: dict[Buffer, list[_Access]], widest: dict[Buffer, int]
) -> tuple[View, View] | None:
    if target.strides != source.strides or target.buffer is source.buffer:
        return None
    for guest, host in ((target, source), (source, target)):
        fills_its_buffer = guest.extent == (0, guest.buffer.size) == (0, guest.count * guest.dtype.itemsize)
        if not (guest.buffer.is_temporary and fills_its_buffer and _is_dense(guest)):
            continue
        own, (low, high) = accesses[guest.buffer], host.extent
        others = [each for each in accesses[host.buffer] if each.low < high and low < each.high]
        first, last = min(each.time for each in own), max(each.time for each in own)
        # Before the copy the guest needs the place to itself. After it both hold the same, until either is written.
        alone = not any(first <= each.time < time for each in others) and (guest is source or first == time)
        stays_equal = not any(each.writes and time < each.time <= last for each in (*own, *others))
        if alone and stays_equal and host.start % widest[guest.buffer] == 0:
            return guest, host
    return None


def _is_dense(view: View) -> bool:
    reach = 1
    for stride, size in sorted(pair for pair in zip(view.strides, view.shape, strict=True) if pair[1] > 1):
        if stride != reach:
            return False
        reach *= size
    return True
