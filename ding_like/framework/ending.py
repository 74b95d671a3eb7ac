"""The end of a run: the last evaluation, the `on_finish` hooks and the last snapshot."""

import logging
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from torch import nn

from ding_like.framework import generators, snapshot
from ding_like.framework.chain import Chain
from ding_like.framework.context import Context
from ding_like.framework.declarations import AnyMiddleware, Middleware, name_of
from ding_like.framework.eval_readers import Usage, empty_collection, is_evaluator, usages_in
from ding_like.framework.experiment import Experiment
from ding_like.framework.members import held, with_hooks
from ding_like.framework.state.finite import WeightsCopy, require_finite
from ding_like.utils.streams import isolated_randomness

logger = logging.getLogger("ding_like")

_DATA, _LISTS = ("trajectories", "episodes", "train_data"), ("finished_episodes", "trajectory_end_idx")


class Ending:
    """Runs the last evaluation, and calls the user's middleware that read evaluations once more, without data.

    A longer run would not have made that call, so the snapshot is taken before it. The snapshot also records the
    result: a resume keeps those rows of the logs, and evaluates again only if it goes on training.
    """

    def __init__(self, chain: Chain, members: Sequence[object]) -> None:
        self._chain, self._members, self._hooked = chain, members, with_hooks(members)
        self._usages, self._policies = list(usages_in(chain.middleware)), held(members, "policy", nn.Module)
        self._evaluators = [member for member in self._hooked if is_evaluator(member)]
        self._readers = [usage for usage in self._usages if usage.reads_result and not usage.trains]

    @property
    def has_readers(self) -> bool:
        return any(self._readers or each.has_remote_readers for each in self._evaluators)

    def finish_and_save(self, ctx: Context, experiment: Experiment | None, has_iterated: bool, is_past: bool) -> None:
        """`is_past` says that the run ended here before, and a resume has brought back a later state."""
        for policy in self._policies:
            require_finite(policy, type(policy).__name__)
        if experiment is None:
            self.finish(ctx)
            return

        def save() -> None:
            experiment.save(ctx.renew() if has_iterated else ctx, self._members)

        earlier, experiment.ending = experiment.ending, None
        if not has_iterated and (earlier or (is_past and self.has_readers)):
            vars(ctx).update(earlier or {})
            self._call_hooks(ctx, but=self._evaluators)
            return
        saves_first = self.has_readers and ctx.stop_reason != "interrupted"
        if saves_first:
            save()
        try:
            has_evaluated = self.finish(ctx)
        except Exception:
            if not saves_first:  # The training is complete, whatever went wrong after it.
                save()
            raise
        if saves_first and has_evaluated:
            score = ctx.eval_value if ctx.eval_value > -math.inf else ctx.last_eval_value
            ending = {"last_eval_iter": int(ctx.last_eval_iter), "last_eval_value": float(score)}
            content = snapshot.read_snapshot(experiment.folder)[1]
            experiment.store(content | {"ending": ending, "logs": experiment.metrics.state_dict()})
        else:
            save()

    def finish(self, ctx: Context) -> bool:
        """Call the hooks, evaluators first. Returns whether there was a last evaluation."""
        if not ctx.has_attr("eval_output"):  # It is no context of reinforcement learning.
            self._call_hooks(ctx, but=[])
            return False
        logged, ctx.info_for_logging = ctx.info_for_logging, {}
        with isolated_randomness():
            for evaluator in self._evaluators:  # A remote one may still be running an earlier evaluation.
                if self._evaluate(ctx, [evaluator.catch_up]):
                    for member in self._hooked if ctx.eval_value > -math.inf else ():
                        member.take_evaluation(ctx)
                    for member in self._hooked:
                        member.take_info(ctx)
                    ctx.eval_value, ctx.info_for_logging = -math.inf, {}
            has_evaluated = self._evaluate(ctx, [evaluator.on_finish for evaluator in self._evaluators])
        early = [usage.middleware for usage in self._readers if usage.has_own_hook and has_evaluated]
        self._call_hooks(ctx, but=[*self._evaluators, *early])
        for member in self._hooked:
            member.take_info(ctx)
        ctx.info_for_logging = logged | ctx.info_for_logging
        return has_evaluated

    def _call_hooks(self, ctx: Context, but: Sequence[object]) -> None:
        with isolated_randomness():
            for member in sorted(self._hooked, key=lambda member: not is_evaluator(member)):
                if not any(member is each for each in but):
                    member.on_finish(ctx)

    def _evaluate(self, ctx: Context, hooks: Sequence[AnyMiddleware]) -> bool:
        earlier, ctx.eval_value, evaluated_at = ctx.eval_value, -math.inf, ctx.last_eval_iter
        for hook in hooks:
            hook(ctx)
        if ctx.eval_value == -math.inf and ctx.last_eval_iter == evaluated_at:
            ctx.eval_value = earlier
            return False
        missed = [usage for usage in self._usages if usage.reads_result and usage.trains]
        if self._readers:
            # The final policy is the one that was evaluated, whatever a middleware does about its score.
            evaluated = WeightsCopy(*self._policies)
            with _without_data(ctx):
                missed += self._call_readers(ctx)
            evaluated.put_back()
        if rescorers := [name_of(usage.middleware) for usage in missed if usage.rescores]:
            ctx.eval_value = -math.inf
            logger.warning(
                "The last evaluation is not logged and cannot be the best, as %s did not set its score. Set "
                "ctx.eval_value in a middleware that neither collects nor trains.",
                rescorers[0],
            )
        return True

    def _call_readers(self, ctx: Context) -> list[Usage]:
        """Run them as an iteration would, and return those that failed."""
        failed: list[Usage] = []
        waiting: list[tuple[Usage, generators.Suspended]] = []
        pending = self._chain.thread.suspended
        runnables = dict(zip(map(id, self._chain.middleware), self._chain.runnables, strict=True))
        result = {"eval_value": ctx.eval_value, "eval_output": ctx.eval_output}
        if any(usage.evaluates for usage in self._usages):  # First halves before the evaluator never see a result.
            ctx.eval_value, ctx.eval_output = -math.inf, {}
        for usage in self._usages:
            if usage.evaluates:
                vars(ctx).update(result)
                result = {}
            if usage not in self._readers:
                continue
            if not usage.has_own_hook:
                vars(ctx).update(empty_collection(ctx, usage.middleware))
                with _noting_failure(usage, failed):
                    run = runnables.get(id(usage.middleware), usage.middleware)  # A group's part has no wrappers.
                    generators.first_half(run, ctx, pending)
                waiting.append((usage, pending.copy()))
                pending.clear()
            elif isinstance(usage.middleware, Middleware) and not is_evaluator(usage.middleware):
                vars(ctx).update(result)
                result = {}
                usage.middleware.on_finish(ctx)
        for usage, suspended in reversed(waiting):
            with _noting_failure(usage, failed):
                generators.second_halves(suspended)
        for usage, _ in waiting:
            if isinstance(usage.middleware, Middleware) and usage not in failed:
                with _noting_failure(usage, failed):
                    usage.middleware.on_iteration_end(ctx)
        return failed


@contextmanager
def _noting_failure(usage: Usage, failed: list[Usage]) -> Iterator[None]:
    """A middleware that needs an iteration's data must not cost a finished run its files."""
    try:
        yield
    except Exception as error:
        failed.append(usage)
        logger.warning(
            "%s raised %s on the last evaluation: %s. That comes after the last iteration, with an empty rollout "
            "and no ctx.train_data, so handle evaluations in a middleware that needs neither.",
            *(name_of(usage.middleware), type(error).__name__, str(error).rstrip(".")),
        )


@contextmanager
def _without_data(ctx: Context) -> Iterator[None]:
    """Hide what the last iteration gathered, so that nothing counts it twice."""
    spent = {key: getattr(ctx, key) for key in (*_DATA, *_LISTS) if ctx.has_attr(key)}
    vars(ctx).update({key: [] if key in _LISTS else None for key in spent})
    try:
        yield
    finally:
        vars(ctx).update(spent)
