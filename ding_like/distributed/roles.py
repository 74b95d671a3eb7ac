"""Which role runs each middleware."""

import functools
import inspect
from collections.abc import Sequence
from typing import Any

from ding_like.framework.declarations import Role, declared, name_of
from ding_like.framework.members import with_inner_middleware
from ding_like.utils.errors import PipelineError


def assign_roles(pipeline: Sequence[Any]) -> list[Role]:
    """One that declares no role takes that of the nearest earlier one, or else the learner's. So each runs once."""
    roles, current = [], Role.LEARNER
    for middleware in pipeline:
        current = (own := own_role(middleware)) or current
        roles.append(Role.COLLECTOR if own is None and _steers_collection(middleware) else current)
    return roles


def own_role(middleware: Any) -> Role | None:
    """Return the role that it declares, or that the middleware inside it do."""
    if (role := _declared_role(middleware)) is not None:
        return role
    inner = {role for member in with_inner_middleware([middleware]) if (role := _declared_role(member)) is not None}
    if len(inner) > 1:
        raise PipelineError(
            f"{name_of(middleware)} holds middleware of several roles ({', '.join(sorted(inner))}), which run in "
            "different processes. Give each to task.use by itself, or set the attribute `role` on the outer one."
        )
    return next(iter(inner), None)


def _declared_role(middleware: Any) -> Role | None:
    source = middleware.func if isinstance(middleware, functools.partial) else middleware
    role = getattr(middleware, "role", None) or getattr(source, "role", None)
    if not isinstance(role, str):
        return None
    if role not in tuple(Role):
        raise PipelineError(f"{name_of(middleware)}.role is '{role}'. Choose among {', '.join(Role)}.")
    return Role.LEARNER if role == Role.FETCHER else Role(role)


def _steers_collection(middleware: Any) -> bool:
    """Such a one stands after the evaluator, where it would do nothing."""
    function = middleware.func if isinstance(middleware, functools.partial) else middleware
    routine: Any = function if inspect.isroutine(function) else type(function).__call__
    code = getattr(inspect.unwrap(routine), "__code__", None)
    return "collect_kwargs" in (*declared(middleware, "writes"), *getattr(code, "co_names", ()))
