"""What all evaluators share: when they run, and where a result goes in the context."""

import math
from collections.abc import Sequence
from typing import Any

from ding_like.framework.context import RLContext, counters
from ding_like.framework.declarations import Role, Skippable, require_interval
from ding_like.framework.middleware.arguments import PolicyOrView, policy_of
from ding_like.policy.base import Policy
from ding_like.policy.checkpoint import acting_state
from ding_like.rollout import Evaluation
from ding_like.utils.errors import PipelineError
from ding_like.utils.interval import is_due, next_due


class Evaluator(Skippable):
    """The base of evaluators. A subclass defines `evaluate`, which runs every `every` updates and at the end."""

    role = Role.EVALUATOR
    reads = ("train_iter", "last_eval_iter")
    writes: Sequence[str] = ("eval_value", "eval_output", "last_eval_iter", "last_eval_value", "evaluated")
    every = 1000
    evaluates_untrained = True
    """Whether it also runs before the first update."""
    policy: Policy | Any = None
    """If set, its weights go to `ctx.evaluated`: the learner moves on before the best checkpoint is written."""

    def __init__(self, every: int = 1000, policy: PolicyOrView | None = None) -> None:
        self.every = require_interval(self, "every", every)
        self.policy = None if policy is None else policy_of(self, policy, "eval_mode")

    @property
    def _is_enabled(self) -> bool:
        return True

    def evaluate(self, ctx: RLContext) -> Evaluation:
        """Return the episodes that were played, or else a `score`."""
        raise PipelineError(f"{type(self).__name__} must define evaluate(self, ctx), which returns an Evaluation.")

    def __call__(self, ctx: RLContext) -> None:
        if self._is_due(ctx):
            self._publish(ctx, self.evaluate(ctx))

    def quiet_until(self, ctx: RLContext) -> float:
        return next_due(self._last_iter(ctx), self.every) if self._is_enabled else math.inf

    def on_finish(self, ctx: RLContext) -> None:
        if self._is_due_at_end(ctx):
            self._publish(ctx, self.evaluate(ctx))

    def _is_due(self, ctx: RLContext) -> bool:
        return self._is_enabled and is_due(ctx.train_iter, self._last_iter(ctx), self.every)

    def _is_due_at_end(self, ctx: RLContext) -> bool:
        has_learned = ctx.train_iter > self._last_iter(ctx)
        return self._is_enabled and has_learned and ctx.stop_reason not in ("interrupted", "stop_value")

    def _last_iter(self, ctx: RLContext) -> int:
        return ctx.last_eval_iter if self.evaluates_untrained else max(ctx.last_eval_iter, 0)

    def _publish(self, ctx: RLContext, result: Evaluation) -> None:
        ctx.eval_value = ctx.last_eval_value = result.value
        ctx.last_eval_iter, ctx.eval_output = ctx.train_iter, result.figures | counters(ctx)
        if result.episodes:
            returns = result.returns
            ctx.eval_value_min, ctx.eval_value_max = float(returns.min()), float(returns.max())
            ctx.eval_value_std = float(returns.std())
            ctx.eval_output |= {
                "episode_return": returns.tolist(),
                "episode_length": [episode.length for episode in result.episodes],
                "episode_info": [episode.info for episode in result.episodes],
                "measures": {name: values.tolist() for name, values in result.measures.items()},
                "cut_episodes": result.cut,
                "output": result.output,
            }
        if result.faults is not None:
            ctx.eval_output |= {"faults": result.faults, "replaced_episodes": result.replaced}
        if self.policy is not None:
            ctx.evaluated = self.policy, acting_state(self.policy)
