"""Finding the middleware that a pipeline runs indirectly, so that they too get their hooks and snapshots."""

import contextlib
import dis
import functools
import inspect
from collections.abc import Iterable
from types import FunctionType
from typing import Any

from ding_like.framework.declarations import Group, Middleware, declared
from ding_like.utils.streams import isolated_randomness


def with_inner_middleware(pipeline: Iterable[Any]) -> list[Any]:
    """Return the pipeline with every `Middleware` that its members hold or close over, so that none loses its state."""
    found: dict[int, Any] = {}

    def visit(middleware: Any) -> None:
        if id(middleware) in found:
            return
        found[id(middleware)] = middleware
        for inner in middleware.parts if isinstance(middleware, Group) else _held_by(middleware):
            visit(inner)

    for middleware in pipeline:
        visit(middleware)
    return list(found.values())


def _held_by(middleware: Any) -> list[Any]:
    if inspect.ismethod(middleware):
        return [] if isinstance(middleware.__self__, type) else [middleware.__self__]
    if isinstance(middleware, functools.partial):
        values = [middleware.func, *middleware.args, *middleware.keywords.values()]
    elif inspect.isfunction(middleware):
        values = list(variables_of(middleware).values())
    else:
        values = list(getattr(middleware, "__dict__", {}).values())
    items = [item for value in values for item in _contents(value)]
    module = getattr(middleware.func if isinstance(middleware, functools.partial) else middleware, "__module__", None)
    # Functions may close over middleware in turn, but the globals of other modules would lead through whole libraries.
    return [
        item
        for item in items
        if isinstance(item, Middleware)
        or (inspect.isfunction(item) and (item.__module__ == module or item.__closure__ is not None))
    ]


def variables_of(fn: FunctionType) -> dict[str, Any]:
    """Return by name what outlives a call: the defaults, the closure, and the globals that the code reads."""
    defaults, codes = fn.__defaults__ or (), [fn.__code__]
    positional = fn.__code__.co_varnames[: fn.__code__.co_argcount]
    values = dict(zip(positional[len(positional) - len(defaults) :], defaults, strict=False))
    values |= fn.__kwdefaults__ or {}
    for name, cell in zip(fn.__code__.co_freevars, fn.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):  # The variable is not assigned yet.
            values[name] = cell.cell_contents
    for code in codes:
        codes += [constant for constant in code.co_consts if inspect.iscode(constant)]
        names = (each.argval for each in dis.get_instructions(code) if each.opname == "LOAD_GLOBAL")
        values |= {name: fn.__globals__[name] for name in names if name in fn.__globals__}
    return values


def _contents(value: Any) -> Iterable[Any]:
    return value.values() if isinstance(value, dict) else value if isinstance(value, list | tuple) else [value]


def finish_all(hooked: Iterable[Middleware], ctx: Any) -> None:
    """Evaluators go first, so that savers and loggers see the last result wherever they stand."""
    with isolated_randomness():
        for member in sorted(hooked, key=lambda member: "eval_value" not in declared(member, "writes")):
            member.on_finish(ctx)
