"""The user's middleware that take part in evaluations. The last one has no iteration, so they are called for it."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from ding_like.framework.declarations import AnyMiddleware, Group, Middleware, declared, name_of
from ding_like.framework.user_code import UserCode, is_stock

_RESULTS = frozenset(
    {"eval_value", "eval_value_min", "eval_value_max", "eval_value_std", "eval_output", "evaluated"}
    | {"last_eval_iter", "last_eval_value"}
)
_PROGRESS = frozenset({"train_iter", "train_output", "env_step", "env_episode", "trained_env_step"})
_SHARED = frozenset({"stop_reason", "info_for_logging", "trajectories", "episodes", "train_data", "collect_kwargs"})
_COLLECTIONS = ("trajectories", "episodes")


@dataclass(eq=False)
class Place:
    """A middleware in the pipeline, with what it does about an evaluation."""

    middleware: Any
    run: AnyMiddleware
    evaluates: bool
    """It is an evaluator, or calls one."""
    listens: bool
    rescores: bool
    """It changes `ctx.eval_value`."""
    trains: bool
    """It collects or learns, so it must not be called once more."""
    has_own_hook: bool
    """Its `on_finish` does for the last evaluation what its call does for the others."""


def is_evaluator(member: Any) -> bool:
    return (
        isinstance(member, Middleware)
        and "eval_value" in declared(member, "writes")
        and "eval_value" not in declared(member, "reads")
    )


def usages_in(pipeline: Sequence[tuple[Any, AnyMiddleware]]) -> list[Place]:
    """Describe each middleware, given with its runnable form. Keys derived from an evaluation count as results."""
    places, results = [], set(_RESULTS)
    for middleware, run in _flattened(pipeline):
        code = UserCode(middleware, ("__call__", "on_iteration_end"))
        inner = [middleware, *code.called.values()]
        writes = code.stored.union(*(declared(each, "writes") for each in inner))
        listens = not is_stock(middleware) or bool(code.functions)
        listens &= not results.isdisjoint(_keys_of(middleware, code))
        trains = not _PROGRESS.isdisjoint(writes) or {"backward", "step"} <= code.names
        if listens and not trains:
            results |= writes - _SHARED
        rescores = listens and "eval_value" in code.stored
        evaluates = any(map(is_evaluator, inner))
        has_own_hook = listens and _repeats_in_hook(middleware, code)
        places.append(Place(middleware, run, evaluates, listens, rescores, trains, has_own_hook))
    return places


def _flattened(pipeline: Sequence[tuple[Any, AnyMiddleware]]) -> Iterator[tuple[Any, AnyMiddleware]]:
    for middleware, run in pipeline:
        if isinstance(middleware, Group):
            yield from _flattened([(part, part) for part in middleware.parts])
        else:
            yield middleware, run


def _keys_of(middleware: Any, code: UserCode) -> set[str]:
    """What our own base classes declare is not the user's interest."""
    has_stock_base = any(is_stock(base) and base is not Middleware for base in type(middleware).__mro__)
    reads = () if has_stock_base else declared(middleware, "reads")
    stems = tuple(name for name in code.names if name.endswith("_") and "eval" in name)  # As in f"eval_value_{kind}".
    return code.names.union({key for key in _RESULTS if key.startswith(stems)}, *(need.split("|") for need in reads))


def _repeats_in_hook(middleware: Any, call: UserCode) -> bool:
    if not isinstance(middleware, Middleware):
        return False
    hook = UserCode(middleware, ["on_finish"])
    shared = (each for each in hook.functions if each in call.functions)
    return (
        id(middleware) in hook.called
        or "eval_value" in hook.stored
        or any(not _RESULTS.isdisjoint(each.__code__.co_names) for each in shared)
    )


def noting_collection(middleware: Any, run: AnyMiddleware) -> Callable[[Any], Any]:
    """Return `run`, made to note the collection where a listener reads one, for `empty_collection`."""
    keys = _keys_of(middleware, UserCode(middleware))
    if keys.isdisjoint(_RESULTS) or keys.isdisjoint(_COLLECTIONS) or isinstance(middleware, Group):
        return run

    def noting(ctx: Any) -> Any:
        vars(ctx).setdefault("_collections", {})[id(middleware)] = {key: vars(ctx).get(key) for key in _COLLECTIONS}
        return run(ctx)

    noting.__name__ = name_of(middleware)
    return noting


def empty_collection(ctx: Any, middleware: Any) -> dict[str, Any]:
    """Return the collection that a middleware got in the last iteration, without rows: those have been counted."""
    seen = vars(ctx).get("_collections", {}).get(id(middleware), {})
    return {key: None if seen.get(key) is None else seen[key][:0] for key in _COLLECTIONS if ctx.has_attr(key)}
