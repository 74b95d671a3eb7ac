"""Which role runs each middleware."""

import functools
import inspect
from collections.abc import Iterable, Mapping, Sequence
from types import CodeType
from typing import Any

from torch import nn

from ding_like.framework.declarations import Role, declared, name_of
from ding_like.framework.members import variables_of, with_inner_middleware
from ding_like.utils.errors import PipelineError

PLACES = {Role.LEARNER: "the learner", Role.COLLECTOR: "each collector", Role.EVALUATOR: "the evaluator"}
_TRAINING = {"train_data", "train_output"}
_NEVER_SEEN = {
    Role.COLLECTOR: {*_TRAINING, "eval_value", "eval_output"},
    Role.EVALUATOR: {*_TRAINING, "trajectories", "finished_episodes"},
}
_SET_ROLE = "Set its attribute `role`, as in fn.role = Role.LEARNER."

Guesses = dict[str, set[Role]]
"""The roles that one node has given to each middleware without one."""


def assign_roles(pipeline: Sequence[Any]) -> list[Role]:
    """One that declares no role takes that of the nearest earlier one, or else the learner's. So each runs once.

    It goes elsewhere if it could do nothing in that role.
    """
    roles, current, learners_own = [], Role.LEARNER, _learners_objects(pipeline)
    for middleware in pipeline:
        own, keys = own_role(middleware), _named_keys(middleware)
        if own is None and "collect_kwargs" in keys:
            roles.append(Role.COLLECTOR)
            continue
        if keys.intersection(_NEVER_SEEN.get(current, ())) or learners_own.intersection(map(id, held_by(middleware))):
            current = Role.LEARNER
        roles.append(current := own or current)
    return roles


def guesses_of(pipeline: Sequence[Any], roles: Sequence[Role]) -> Guesses:
    guesses: Guesses = {}
    for middleware, role in zip(pipeline, roles, strict=True):
        if own_role(middleware) is None:
            line = f" (line {code.co_firstlineno})" if (code := _code_of(middleware)) else ""
            guesses.setdefault(name_of(middleware) + line, set()).add(role)
    return guesses


def require_each_to_run(nodes: Sequence[tuple[Role, Guesses]]) -> None:
    """Nodes that build different pipelines may disagree on where a middleware belongs."""
    for name in dict.fromkeys(name for _, guesses in nodes for name in guesses):
        runs_in = {role for role, guesses in nodes if role in guesses.get(name, ())}
        if not runs_in:
            raise PipelineError(
                f"{name} would run nowhere: the nodes that build it take it for another role's. {_SET_ROLE} Build it "
                "on the nodes of that role, or on all."
            )
        if not any(runs_in <= guesses.get(name, set()) for _, guesses in nodes):
            places = " and ".join(PLACES[role] for role in sorted(runs_in))
            raise PipelineError(
                f"{name} would run in {places}, as their pipelines differ, and so could change the same data twice. "
                f"{_SET_ROLE} To run it in several, give it each node's own role."
            )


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


def _code_of(middleware: Any) -> CodeType | None:
    function = middleware.func if isinstance(middleware, functools.partial) else middleware
    routine: Any = function if inspect.isroutine(function) else type(function).__call__
    return getattr(inspect.unwrap(routine), "__code__", None)


def _named_keys(middleware: Any) -> set[str]:
    in_code = getattr(_code_of(middleware), "co_names", ())
    return {*declared(middleware, "reads"), *declared(middleware, "writes"), *in_code}


def held_by(middleware: Any) -> list[Any]:
    """Return its attributes, or the arguments and variables that a function keeps."""
    if isinstance(middleware, functools.partial):
        return [*held_by(middleware.func), *_flat([*middleware.args, *middleware.keywords.values()])]
    if inspect.isfunction(middleware):
        return _flat(variables_of(middleware).values())
    return _flat(getattr(getattr(middleware, "__self__", middleware), "__dict__", {}).values())


def _flat(values: Iterable[Any]) -> list[Any]:
    groups = (each.values() if isinstance(each, Mapping) else each if type(each) is list else [each] for each in values)
    return [item for group in groups for item in group]


def _learners_objects(pipeline: Sequence[Any]) -> set[int]:
    """Return the ids of what only the learner fills or trains, such as a buffer. A module can follow it instead."""
    members = (member for member in with_inner_middleware(pipeline) if _declared_role(member) == Role.LEARNER)
    values = _flat(getattr(member, name, None) for member in members for name in declared(member, "state"))
    return {id(value) for value in values if hasattr(value, "state_dict") and not isinstance(value, nn.Module)}
