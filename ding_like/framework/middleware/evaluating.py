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
    """The base class of evaluators. Define `evaluate`, and the loggers and `CkptSaver` use its result.

    It runs at the start, every `every` updates, and at the end, unless a signal or `stop_value` ended the run.

    ```python
    class BanditEvaluator(mw.Evaluator):
        def evaluate(self, ctx):
            actions = self.policy.exploit(np.eye(4, dtype=np.float32))["action"]
            return mw.Evaluation(score=float(actions.mean()))  # Higher is better.
    ```

    Add it with `task.use(BanditEvaluator(every=10, policy=policy.eval_mode))`. An `Evaluation`'s `figures` go into
    `ctx.eval_output`, and are not logged: use `ctx.info_for_logging` for that. Only the built-in evaluators check
    `env.stop_value`, so set `ctx.stop_reason` to end the run. Annotate `ctx` as `RLContext`.

    **Changing the score.** A middleware after the evaluator may set `ctx.eval_value`. The logs, the best checkpoint and
    `result.json` then use that value. `env.stop_value` and `ctx.last_eval_value` still use the mean return.

    **The last evaluation.** No iteration follows it, so the task makes one extra call to each middleware that reads
    evaluations. They run in their usual order, including the code after `yield` and `on_iteration_end`.

    - A middleware is called if it mentions a result, such as `eval_value` or `eval_output`, or an attribute that
      another such middleware writes. The task looks in its code, its helpers, its strings and its `reads`. Declare
      `reads` if yours only walks `vars(ctx)`, or hands `ctx` to an installed package.
    - A middleware that collects or trains is skipped. That is one that writes `env_step`, `train_iter` or
      `train_output`, calls a middleware that does, or calls both `backward` and `step`. One whose `on_finish` does the
      same work as its call is skipped too.
    - The context is the last iteration's, without its data. The rollout and `finished_episodes` are empty, and
      `train_data` is `None`.
    - The call cannot affect training. The last snapshot is taken before it and before the `on_finish` hooks, and
      changes to the policy's weights are undone.
    - An exception becomes a warning. If the failed middleware, or a skipped one, sets `eval_value`, the last evaluation
      is not logged and cannot become the best checkpoint.
    """

    role = Role.EVALUATOR
    reads = ("train_iter", "last_eval_iter")
    writes: Sequence[str] = ("eval_value", "eval_output", "last_eval_iter", "last_eval_value", "evaluated")
    every = 1000
    """The number of updates between evaluations."""
    evaluates_untrained = True
    """Whether it also runs before the first update."""
    policy: Policy | Any = None
    """The policy to score. Its weights are copied to `ctx.evaluated`, so that the best checkpoint holds those."""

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
