"""Finding the middleware that a pipeline runs indirectly, so that they too get their hooks and snapshots.

A snapshot names each piece of state by the order in which these are found, so that order must not change.
"""

import functools
import inspect
from collections.abc import Iterable
from typing import TypeVar

from ding_like.executor import Executor
from ding_like.framework.declarations import Group, Middleware
from ding_like.framework.user_code import without_partial
from ding_like.utils.bytecode import variables_of
from ding_like.utils.objects import instance_dict, module_of

T = TypeVar("T")


def with_inner_middleware(pipeline: Iterable[object]) -> list[object]:
    """Return the pipeline's members: its middleware, and every `Middleware` that those hold or close over."""
    found: dict[int, object] = {}

    def visit(middleware: object) -> None:
        if id(middleware) in found:
            return
        found[id(middleware)] = middleware
        for inner in middleware.parts if isinstance(middleware, Group) else _inner_middleware(middleware):
            visit(inner)

    for middleware in pipeline:
        visit(middleware)
    return list(found.values())


def _inner_middleware(middleware: object) -> list[object]:
    if inspect.ismethod(middleware):
        return [] if isinstance(middleware.__self__, type) else [middleware.__self__]
    # Functions may close over middleware in turn, but the globals of other modules would lead through whole libraries.
    module = module_of(without_partial(middleware))
    return [
        item
        for item in _values_in(middleware)
        if isinstance(item, Middleware)
        or (inspect.isfunction(item) and (item.__module__ == module or item.__closure__ is not None))
    ]


def _values_in(middleware: object) -> list[object]:
    """Return its attributes, or the arguments and variables that a function keeps, with containers opened once."""
    if isinstance(middleware, functools.partial):
        return _opened([middleware.func, *middleware.args, *middleware.keywords.values()])
    return _opened((variables_of(middleware) if inspect.isfunction(middleware) else instance_dict(middleware)).values())


def _opened(values: Iterable[object]) -> list[object]:
    groups = (v.values() if isinstance(v, dict) else v if isinstance(v, list | tuple) else [v] for v in values)
    return [item for group in groups for item in group]


def with_hooks(members: Iterable[object]) -> list[Middleware]:
    return [member for member in members if isinstance(member, Middleware)]


def held(owners: Iterable[object], name: str, kind: type[T]) -> list[T]:
    """Return the distinct objects of this kind that the owners have as the attribute `name`."""
    values = (getattr(owner, name, None) for owner in owners)
    return list({id(value): value for value in values if isinstance(value, kind)}.values())


def executors_of(members: Iterable[object]) -> list[Executor]:
    return held(held(members, "policy", object), "executor", Executor)
