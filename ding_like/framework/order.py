"""Refusing a missing or misplaced middleware before the first step."""

import inspect
from collections.abc import Iterator, Sequence
from dataclasses import fields

from ding_like.framework.context import Context, OfflineRLContext, OnlineRLContext
from ding_like.framework.declarations import Group, declared, name_of, ungrouped
from ding_like.utils.errors import PipelineError, did_you_mean

_USUAL_WRITERS = {
    "trajectories": "a collector, such as StepCollector",
    "episodes": "EpisodeCollector",
    "collect_kwargs": "eps_greedy_handler",
    "replay": "a collector and data_pusher",
    "train_data": "gae_estimator or offpolicy_data_fetcher",
    "train_output": "a learner",
    "eval_value": "interaction_evaluator",
}
_STOCK_KEYS = {each.name for kind in (OnlineRLContext, OfflineRLContext) for each in fields(kind)}


def check_order(pipeline: Sequence[object], ctx: Context) -> None:
    """Follow the declared `reads`, `writes` and `clears`. A middleware that declares nothing may write anything."""
    members = list(_flatten(pipeline))
    in_order = [member for member, _ in members]
    _refuse_second_evaluator(in_order)
    _refuse_lost_collection(in_order)
    given = ctx.kept_keys | (vars(ctx).keys() - _STOCK_KEYS) | {"total_step", "stop_reason", "info_for_logging"}
    available, cleared_by, anything = set(given), dict[str, str](), False
    for position, (member, siblings) in enumerate(members):
        name = name_of(member)
        for key in declared(member, "reads") + declared(member, "writes"):
            if key in _STOCK_KEYS and not ctx.has_attr(key):
                raise PipelineError(
                    f"{name} uses ctx.{key}, which {type(ctx).__name__} lacks. Use task.start(ctx=OnlineRLContext())."
                )
        for need in declared(member, "reads"):
            keys = need.split("|")
            if racing := [other for other in siblings if set(keys) & set(declared(other, "writes")) - given]:
                raise PipelineError(
                    f"{name} reads '{keys[0]}' while {name_of(racing[0])} writes it in parallel. Run them in turn."
                )
            own = need not in _STOCK_KEYS and need in declared(member, "writes")
            if available.intersection(keys) or own:
                continue
            rest = in_order[position + 1 :]
            later = [other for other in rest if set(keys) & set(declared(other, "writes"))]
            if later and has_second_half(member):
                continue
            # A later writer whose work nothing else reads was meant for this one, whatever came before.
            is_misplaced = later and not any(need in declared(other, "reads") for other in rest)
            if not anything or is_misplaced or cleared_by.keys() & keys:
                raise PipelineError(_explain(name, keys, later, cleared_by, available))
        if _declares_nothing(member):
            anything, cleared_by = True, {}
        available.update(declared(member, "writes"))
        cleared_by = {key: by for key, by in cleared_by.items() if key not in available}
        cleared_by |= {key: name for key in declared(member, "clears") if key in available}
        available.difference_update(declared(member, "clears"))


def _declares_nothing(member: object) -> bool:
    return not any(declared(member, what) for what in ("reads", "writes", "clears"))


def _refuse_second_evaluator(members: Sequence[object]) -> None:
    evaluators = [member for member in members if "last_eval_iter" in declared(member, "writes")]
    clocked = [member for member in evaluators if getattr(member, "episodes", None) != 0]
    if len(clocked) > 1:
        raise PipelineError(
            f"{name_of(clocked[0])} and {name_of(clocked[1])} share ctx.last_eval_iter and ctx.eval_value, so one "
            "would hide the other. Keep one, and put a further score into ctx.info_for_logging."
        )


def _refuse_lost_collection(members: Sequence[object]) -> None:
    untaken: dict[str, str] = {}
    for member in members:
        used = {key for need in declared(member, "reads") + declared(member, "clears") for key in need.split("|")}
        untaken = {} if _declares_nothing(member) else {key: by for key, by in untaken.items() if key not in used}
        if "env_step" in (writes := declared(member, "writes")):
            for key in {"trajectories", "episodes"}.intersection(writes):
                if key in untaken:
                    raise PipelineError(
                        f"{name_of(member)} would replace the '{key}' of the {untaken[key]} before it, which nothing "
                        "has taken. Put a data_pusher, or a learner, after each collector."
                    )
                untaken[key] = name_of(member)


def _flatten(pipeline: Sequence[object], siblings: Sequence[object] = ()) -> Iterator[tuple[object, Sequence[object]]]:
    """Yield each middleware with those that run at the same time."""
    for member in pipeline:
        if not isinstance(member, Group):
            yield member, siblings
            continue
        for part in member.parts:
            others = [other for other in member.parts if member.concurrent and other is not part]
            yield from _flatten([part], [*siblings, *ungrouped(others)])


def has_second_half(member: object) -> bool:
    return inspect.isgeneratorfunction(member) or inspect.isgeneratorfunction(type(member).__call__)


def _explain(name: str, keys: list[str], later: list[object], cleared_by: dict[str, str], available: set[str]) -> str:
    for key in keys:
        if key in cleared_by:
            return (
                f"{name} reads '{key}', but {cleared_by[key]} has cleared it by then. Put it before {cleared_by[key]}."
            )
    if later:
        return f"{name} reads '{keys[0]}', but {name_of(later[0])} writes that later. Put it after {name_of(later[0])}."
    message = f"{name} reads '{keys[0]}', but no middleware writes that."
    if keys[0] in _USUAL_WRITERS:
        return f"{message} Put {_USUAL_WRITERS[keys[0]]} before it."
    return message + did_you_mean(keys[0], available)
