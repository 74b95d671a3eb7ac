"""Finding the middleware that a pipeline runs indirectly, so that they too get their hooks and snapshots."""

import functools
import inspect
from collections.abc import Iterable
from typing import Any

from torch import nn

from ding_like.framework.declarations import Group, Middleware
from ding_like.framework.user_code import variables_of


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


def _contents(value: Any) -> Iterable[Any]:
    return value.values() if isinstance(value, dict) else value if isinstance(value, list | tuple) else [value]


def policies_of(members: Iterable[Any]) -> list[nn.Module]:
    policies = (getattr(member, "policy", None) for member in members)
    return list({id(policy): policy for policy in policies if isinstance(policy, nn.Module)}.values())
