"""The end of a run: the last evaluation, the `on_finish` hooks and the last snapshot."""

import logging
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from ding_like.framework import generators, snapshot
from ding_like.framework.declarations import Middleware, name_of
from ding_like.framework.eval_readers import Place, empty_collection, is_evaluator
from ding_like.framework.experiment import Experiment
from ding_like.framework.members import policies_of
from ding_like.framework.state.finite import WeightsCopy, require_finite
from ding_like.utils.streams import isolated_randomness

logger = logging.getLogger("ding_like")

_DATA, _LISTS = ("trajectories", "episodes", "train_data"), ("finished_episodes", "trajectory_end_idx")


class Ending:
    """The last evaluation goes through the user's middleware that take part in the others, with no data to work on.

    A longer run would not have made that call, so the snapshot is from before it. It also notes how the run ended: a
    resume keeps those rows of the logs, and does not evaluate again unless it goes on.
    """

    def __init__(self, places: Sequence[Place], members: Sequence[Any], suspended: generators.Suspended) -> None:
        self._places, self._members, self._suspended = places, members, suspended
        self._hooked = [member for member in members if isinstance(member, Middleware)]
        self._evaluators = [member for member in self._hooked if is_evaluator(member)]
        self._listeners = [place for place in places if place.listens and not place.trains]

    @property
    def has_listeners(self) -> bool:
        """In this process, or in that of a remote evaluator."""
        return any(self._listeners or getattr(each, "has_listeners", False) for each in self._evaluators)

    def finish_and_save(self, ctx: Any, experiment: Experiment | None, has_iterated: bool, is_past: bool) -> None:
        """`is_past` says that the run ended here before, and a resume has brought back a later state."""
        for policy in policies_of(self._members):
            require_finite(policy, type(policy).__name__)
        if experiment is None:
            self.finish(ctx)
            return

        def save() -> None:
            experiment.save(ctx.renew() if has_iterated else ctx, self._members)

        earlier, experiment.ending = experiment.ending, None
        if not has_iterated and (earlier or (is_past and self.has_listeners)):
            vars(ctx).update(earlier or {})
            self._call_hooks(ctx, but=self._evaluators)
            return
        saves_first = self.has_listeners and ctx.stop_reason != "interrupted"
        if saves_first:
            save()
        try:
            has_evaluated = self.finish(ctx)
        except Exception:
            if not saves_first:  # The training is whole, whatever went wrong after it.
                save()
            raise
        if saves_first and has_evaluated:
            score = ctx.eval_value if ctx.eval_value > -math.inf else ctx.last_eval_value
            ending = {"last_eval_iter": int(ctx.last_eval_iter), "last_eval_value": float(score)}
            content = snapshot.read_snapshot(experiment.folder)[1]
            experiment.store(content | {"ending": ending, "logs": experiment.metrics.state_dict()})
        else:
            save()

    def finish(self, ctx: Any) -> bool:
        """Call the hooks, evaluators first. Returns whether there was a last evaluation."""
        if not ctx.has_attr("eval_output"):  # It is no context of reinforcement learning.
            self._call_hooks(ctx, but=[])
            return False
        logged, ctx.info_for_logging = ctx.info_for_logging, {}
        with isolated_randomness():
            for evaluator in self._evaluators:  # A remote one may still owe the result of an earlier evaluation.
                if hasattr(evaluator, "catch_up") and self._evaluate(ctx, [evaluator.catch_up]):
                    if ctx.eval_value > -math.inf:
                        self._offer(ctx, "take_evaluation")
                    self._offer(ctx, "take_info")
                    ctx.eval_value, ctx.info_for_logging = -math.inf, {}
            has_evaluated = self._evaluate(ctx, [evaluator.on_finish for evaluator in self._evaluators])
        early = [place.middleware for place in self._listeners if place.has_own_hook and has_evaluated]
        self._call_hooks(ctx, but=[*self._evaluators, *early])
        self._offer(ctx, "take_info")
        ctx.info_for_logging = logged | ctx.info_for_logging
        return has_evaluated

    def _call_hooks(self, ctx: Any, but: Sequence[Any]) -> None:
        with isolated_randomness():
            for member in sorted(self._hooked, key=lambda member: not is_evaluator(member)):
                if not any(member is each for each in but):
                    member.on_finish(ctx)

    def _offer(self, ctx: Any, method: str) -> None:
        for member in self._hooked:
            if hasattr(member, method):
                getattr(member, method)(ctx)

    def _evaluate(self, ctx: Any, hooks: Sequence[Callable[[Any], None]]) -> bool:
        earlier, ctx.eval_value, evaluated_at = ctx.eval_value, -math.inf, ctx.last_eval_iter
        for hook in hooks:
            hook(ctx)
        if ctx.eval_value == -math.inf and ctx.last_eval_iter == evaluated_at:
            ctx.eval_value = earlier
            return False
        missed = [place for place in self._places if place.listens and place.trains]
        if self._listeners:
            # The final policy is the one that was evaluated, whatever a middleware does on hearing its score.
            evaluated = WeightsCopy(*policies_of(self._members))
            with _without_data(ctx):
                missed += self._call_listeners(ctx)
            evaluated.put_back()
        if rescorers := [name_of(place.middleware) for place in missed if place.rescores]:
            ctx.eval_value = -math.inf
            logger.warning(
                "The last evaluation is not logged and cannot be the best, as %s did not give it its score. Set "
                "ctx.eval_value in a middleware that neither collects nor trains.",
                rescorers[0],
            )
        return True

    def _call_listeners(self, ctx: Any) -> list[Place]:
        """Run them as an iteration would, and return those that failed."""
        failed: list[Place] = []
        waiting: list[tuple[Place, generators.Suspended]] = []
        result = {"eval_value": ctx.eval_value, "eval_output": ctx.eval_output}
        if any(place.evaluates for place in self._places):  # First halves before the evaluator never see a result.
            ctx.eval_value, ctx.eval_output = -math.inf, {}
        for place in self._places:
            if place.evaluates:
                vars(ctx).update(result)
                result = {}
            if place.listens and not place.trains and not place.has_own_hook:
                vars(ctx).update(empty_collection(ctx, place.middleware))
                with _noting_failure(place, failed):
                    generators.first_half(place.run, ctx, self._suspended)
                waiting.append((place, self._suspended.copy()))
                self._suspended.clear()
            elif place.listens and not place.trains and not is_evaluator(place.middleware):
                vars(ctx).update(result)
                result = {}
                place.middleware.on_finish(ctx)
        for place, suspended in reversed(waiting):
            with _noting_failure(place, failed):
                generators.second_halves(suspended)
        for place, _ in waiting:
            if isinstance(place.middleware, Middleware) and place not in failed:
                with _noting_failure(place, failed):
                    place.middleware.on_iteration_end(ctx)
        return failed


@contextmanager
def _noting_failure(place: Place, failed: list[Place]) -> Iterator[None]:
    """A middleware that needs an iteration's data must not cost a finished run its files."""
    try:
        yield
    except Exception as error:
        failed.append(place)
        logger.warning(
            "%s raised %s on the last evaluation: %s. That comes after the last iteration, with an empty collection "
            "and no ctx.train_data, so handle evaluations in a middleware that needs neither.",
            *(name_of(place.middleware), type(error).__name__, str(error).rstrip(".")),
        )


@contextmanager
def _without_data(ctx: Any) -> Iterator[None]:
    """Hide what the last iteration gathered, so that nothing counts it twice."""
    spent = {key: getattr(ctx, key) for key in (*_DATA, *_LISTS) if ctx.has_attr(key)}
    vars(ctx).update({key: [] if key in _LISTS else None for key in spent})
    try:
        yield
    finally:
        vars(ctx).update(spent)
