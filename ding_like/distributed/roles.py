"""Which role runs each middleware."""

import functools
import inspect
from collections.abc import Iterable, Mapping, Sequence

from torch import nn

from ding_like.envs import VecEnv
from ding_like.framework.declarations import Role, declared, name_of
from ding_like.framework.members import held, with_inner_middleware
from ding_like.framework.middleware.arguments import EnvMiddleware
from ding_like.framework.user_code import UserCode, without_partial
from ding_like.utils.bytecode import Code, read_code, variables_of
from ding_like.utils.errors import PipelineError
from ding_like.utils.objects import instance_dict
from ding_like.utils.state import has_state_dict

PLACES = {Role.LEARNER: "the learner", Role.COLLECTOR: "each collector", Role.EVALUATOR: "the evaluator"}
_TRAINING = {"train_data", "train_output"}
NEVER_SEEN = {
    Role.LEARNER: {"collect_kwargs"},
    Role.COLLECTOR: {*_TRAINING, "eval_value", "eval_output"},
    Role.EVALUATOR: {*_TRAINING, "trajectories", "finished_episodes", "collect_kwargs"},
}
"""The context keys that have no value, or no effect, in each role's process."""
_STEERING = {"call", "get_attr", "set_attr"}
_SET_ROLE = "Set its attribute `role`, as in fn.role = Role.LEARNER."

InferredRoles = dict[str, set[Role]]
"""The roles that one node has given to each middleware that declares none."""


def assign_roles(pipeline: Sequence[object], from_code: bool = False) -> list[Role]:
    """One that declares no role takes that of the nearest earlier one, or else the learner's. So each runs once.

    It goes elsewhere if it declares a key that this role never sees, or holds an object that only the learner fills.
    One that steers envs goes where those are stepped.
    With `from_code`, as for a stored run that was placed so, the names in its code count as declared.
    """
    roles, current, learners_own = [], Role.LEARNER, _learners_objects(pipeline)
    steppers = {id(env): role for env, role in stepped_envs(pipeline).items()}
    for middleware in pipeline:
        own, keys = own_role(middleware), {*declared(middleware, "reads"), *declared(middleware, "writes")}
        if from_code and (code := _code_of(middleware)):
            keys |= code.outer_names
        if own is None and "collect_kwargs" in keys:
            roles.append(Role.COLLECTOR)
            continue
        steered = {steppers[id(each)] for each in held_by(middleware) if id(each) in steppers}
        if own is None and len(steered) == 1 and UserCode(middleware).names & _STEERING:
            roles.append(steered.pop())
            continue
        if keys & NEVER_SEEN[current] or learners_own.intersection(map(id, held_by(middleware))):
            current = Role.LEARNER
        roles.append(current := own or current)
    return roles


def stepped_envs(pipeline: Sequence[object]) -> dict[VecEnv, Role]:
    """Return the managers of the built-in collectors and evaluators, each with the role that steps it."""
    users = (member for member in with_inner_middleware(pipeline) if isinstance(member, EnvMiddleware))
    return {user.env: role for user in users if (role := _declared_role(user))}


def refuse_steering_from(role: Role, pipeline: Sequence[object]) -> None:
    """Every process builds every manager. Steering a copy that is never stepped would do nothing, in silence."""
    for env, owner in stepped_envs(pipeline).items():
        if owner != role:
            env.refuse_steering(
                f"in {PLACES[role]} would miss these envs, as on Ray they run in {PLACES[owner]}. Give the middleware "
                f"`role = Role.{owner.name}`. There, ctx.last_eval_value has the latest score."
            )


def inferred_roles(pipeline: Sequence[object], roles: Sequence[Role]) -> InferredRoles:
    inferred: InferredRoles = {}
    for middleware, role in zip(pipeline, roles, strict=True):
        if own_role(middleware) is None:
            line = f" (line {code.line})" if (code := _code_of(middleware)) else ""
            inferred.setdefault(name_of(middleware) + line, set()).add(role)
    return inferred


def require_each_to_run(nodes: Sequence[tuple[Role, InferredRoles]]) -> None:
    """Nodes that build different pipelines may disagree on where a middleware belongs."""
    for name in dict.fromkeys(name for _, inferred in nodes for name in inferred):
        runs_in = {role for role, inferred in nodes if role in inferred.get(name, ())}
        if not runs_in:
            raise PipelineError(
                f"{name} would run nowhere: each node that builds it assigns it to another role. {_SET_ROLE} Build it "
                "on the nodes of that role, or on all."
            )
        if not any(runs_in <= inferred.get(name, set()) for _, inferred in nodes):
            places = " and ".join(PLACES[role] for role in sorted(runs_in))
            raise PipelineError(
                f"{name} would run in {places}, as their pipelines differ, and so could change the same data twice. "
                f"{_SET_ROLE} To run it in several, give it each node's own role."
            )


def own_role(middleware: object) -> Role | None:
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


def _declared_role(middleware: object) -> Role | None:
    for role in held([middleware, without_partial(middleware)], "role", str):
        if role not in tuple(Role):
            raise PipelineError(f"{name_of(middleware)}.role is '{role}'. Choose among {', '.join(Role)}.")
        return Role.LEARNER if role == Role.FETCHER else Role(role)
    return None


def _code_of(middleware: object) -> Code | None:
    called = without_partial(middleware)
    function = inspect.unwrap(called if inspect.isroutine(called) else type(called).__call__)
    function = function.__func__ if inspect.ismethod(function) else function
    return read_code(function) if inspect.isfunction(function) else None


def held_by(middleware: object) -> list[object]:
    """Return its attributes, or the arguments and variables that a function keeps."""
    if isinstance(middleware, functools.partial):
        return [*held_by(middleware.func), *_flat([*middleware.args, *middleware.keywords.values()])]
    if inspect.isfunction(middleware):
        return _flat(variables_of(middleware).values())
    return _flat(instance_dict(middleware.__self__ if inspect.ismethod(middleware) else middleware).values())


def _flat(values: Iterable[object]) -> list[object]:
    groups = (each.values() if isinstance(each, Mapping) else each if type(each) is list else [each] for each in values)
    return [item for group in groups for item in group]


def _learners_objects(pipeline: Sequence[object]) -> set[int]:
    """Return the ids of what only the learner fills or trains, such as a buffer. A module can be sent instead."""
    members = (member for member in with_inner_middleware(pipeline) if _declared_role(member) == Role.LEARNER)
    values = _flat(getattr(member, name, None) for member in members for name in declared(member, "state"))
    return {id(value) for value in values if has_state_dict(value) and not isinstance(value, nn.Module)}
