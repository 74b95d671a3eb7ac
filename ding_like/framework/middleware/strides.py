"""Running several iterations of an offline pipeline as one, where no middleware could tell.

A stock middleware allows that by being `Skippable`: it says up to which `train_iter` it has nothing to do. The
run is the same whatever the strides are, its count of iterations included, so they may follow the clock.
"""

from collections.abc import Sequence
from typing import Self

from ding_like.framework.context import RLContext
from ding_like.framework.declarations import Skippable
from ding_like.framework.middleware.learner import MOST_UPDATES_AT_ONCE, trainer
from ding_like.policy.base import Policy
from ding_like.policy.replay import can_learn_each
from ding_like.utils.registry import is_stock
from ding_like.utils.stopwatch import clock

_SECONDS = 0.1  # Signals and snapshots wait for the end of an iteration.


class Strides:
    """Chooses how many batches a fetcher hands at once to the trainer right after it."""

    def __init__(self, policy: Policy, others: Sequence[Skippable], last_step: float, most: int) -> None:
        self._policy, self._others, self._last_step = policy, others, last_step
        self._most = min(most, MOST_UPDATES_AT_ONCE)
        self._steps, self._began = 0, clock()

    @classmethod
    def of(cls, fetcher: object, ctx: RLContext, most: int) -> Self | None:
        """Return None if a middleware may want to see each iteration. Call it in `on_start`."""
        others = list(ctx._run.stages)
        if fetcher not in others[:-1] or not all(is_stock(type(part)) for part in (ctx, *others)):
            return None
        learner = others.pop(others.index(fetcher) + 1)
        others.remove(fetcher)
        quiet = [stage for stage in others if isinstance(stage, Skippable)]
        if type(learner) is not trainer or len(quiet) < len(others):
            return None
        follows_draws = not learner.policy.data_spec.offline and learner.policy.reward_scaler is not None
        return None if follows_draws else cls(learner.policy, quiet, ctx._run.last_step, most)

    def take(self, ctx: RLContext) -> int:
        """Return the number of updates in this iteration, and count all but one as iterations."""
        now = clock()
        steps = min(self._most, self._steps * _SECONDS / (now - self._began + 1e-9), self._last_step - ctx.total_step)
        for stage in self._others:
            steps = min(steps, stage.quiet_until(ctx) - ctx.train_iter)
        has_evaluated = ctx.eval_value > -float("inf")
        if steps < 1 or has_evaluated or ctx.stop_reason is not None or not can_learn_each(self._policy):
            steps = 1
        self._steps, self._began = int(steps), now
        ctx.total_step += self._steps - 1
        return self._steps
