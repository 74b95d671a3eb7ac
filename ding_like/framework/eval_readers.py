"""The user's middleware that take part in evaluations. The last one has no iteration, so they are called for it.

If one that changes `ctx.eval_value` were missed, the best checkpoint would be chosen among scores of two kinds.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from ding_like.framework.context import Context
from ding_like.framework.declarations import AnyMiddleware, Group, Middleware, declared, name_of, ungrouped
from ding_like.framework.user_code import UserCode, is_stock
from ding_like.utils.bytecode import read_code

_RESULTS = frozenset(
    {"eval_value", "eval_value_min", "eval_value_max", "eval_value_std", "eval_output", "evaluated"}
    | {"last_eval_iter", "last_eval_value"}
)
_PROGRESS = frozenset({"train_iter", "train_output", "env_step", "env_episode", "trained_env_step"})
_SHARED = frozenset({"stop_reason", "info_for_logging", "trajectories", "episodes", "train_data", "collect_kwargs"})
_COLLECTIONS = ("trajectories", "episodes")


@dataclass(eq=False)
class Usage:
    """What a middleware does about an evaluation."""

    middleware: AnyMiddleware
    evaluates: bool
    """It is an evaluator, or calls one."""
    reads_result: bool
    rescores: bool
    """It changes `ctx.eval_value`."""
    trains: bool
    """It collects or learns, so it must not be called once more."""
    has_own_hook: bool
    """Its `on_finish` does for the last evaluation what its call does for the others."""


def is_evaluator(member: object) -> bool:
    return (
        isinstance(member, Middleware)
        and "eval_value" in declared(member, "writes")
        and "eval_value" not in declared(member, "reads")
    )


def usages_in(pipeline: Iterable[object]) -> Iterator[Usage]:
    """Describe each middleware, or each part of a group. Keys derived from an evaluation count as its results."""
    results = set(_RESULTS)
    for middleware in filter(callable, ungrouped(pipeline)):
        code = UserCode(middleware, ("__call__", "on_iteration_end"))
        inner = [middleware, *code.called.values()]
        writes = code.stored.union(*(declared(each, "writes") for each in inner))
        reads_result = not is_stock(middleware) or bool(code.functions)
        reads_result &= not results.isdisjoint(_keys_of(middleware, code))
        trains = not _PROGRESS.isdisjoint(writes) or {"backward", "step"} <= code.names
        if reads_result and not trains:
            results |= writes - _SHARED
        yield Usage(
            middleware,
            evaluates=any(map(is_evaluator, inner)),
            reads_result=reads_result,
            rescores=reads_result and "eval_value" in code.stored,
            trains=trains,
            has_own_hook=reads_result and _repeats_in_hook(middleware, code),
        )


def rescorers_in(pipeline: Iterable[object]) -> list[str]:
    return sorted({name_of(usage.middleware) for usage in usages_in(pipeline) if usage.rescores})


def _keys_of(middleware: object, code: UserCode) -> set[str]:
    """What our own base classes declare is not the user's interest."""
    has_stock_base = any(is_stock(base) and base is not Middleware for base in type(middleware).__mro__)
    reads = () if has_stock_base else declared(middleware, "reads")
    stems = tuple(name for name in code.names if name.endswith("_") and "eval" in name)  # As in f"eval_value_{kind}".
    return code.names.union({key for key in _RESULTS if key.startswith(stems)}, *(need.split("|") for need in reads))


def _repeats_in_hook(middleware: object, call: UserCode) -> bool:
    if not isinstance(middleware, Middleware):
        return False
    hook = UserCode(middleware, ["on_finish"])
    shared = (each for each in hook.functions if each in call.functions)
    return (
        id(middleware) in hook.called
        or "eval_value" in hook.stored
        or any(not _RESULTS.isdisjoint(read_code(each).names) for each in shared)
    )


def noting_collection(middleware: object, run: AnyMiddleware) -> AnyMiddleware:
    """Return `run`, made to note the collection where a reader of evaluations uses one, for `empty_collection`."""
    keys = _keys_of(middleware, UserCode(middleware))
    if keys.isdisjoint(_RESULTS) or keys.isdisjoint(_COLLECTIONS) or isinstance(middleware, Group):
        return run

    def noting(ctx: Context) -> object:
        vars(ctx).setdefault("_collections", {})[id(middleware)] = {key: vars(ctx).get(key) for key in _COLLECTIONS}
        return run(ctx)

    noting.__name__ = name_of(middleware)
    return noting


def empty_collection(ctx: Context, middleware: object) -> dict[str, object]:
    """Return the collection that a middleware got in the last iteration, without rows: those have been counted."""
    seen = vars(ctx).get("_collections", {}).get(id(middleware), {})
    return {key: None if seen.get(key) is None else seen[key][:0] for key in _COLLECTIONS if ctx.has_attr(key)}
