"""Running several iterations of an off-policy pipeline as one, where no middleware could tell.

With one env step and one small update in an iteration, passing the context along costs an eighth of the time. As in
`strides`, the other middleware say how long they stay quiet, and the run is the same whatever the strides are.
"""

import math
from collections.abc import Callable, Sequence
from time import perf_counter
from typing import Any, Self

from ding_like.framework.middleware.bases import Skippable
from ding_like.framework.middleware.collector import StepCollector
from ding_like.framework.middleware.evaluator import interaction_evaluator
from ding_like.framework.middleware.exploration import eps_greedy_handler
from ding_like.framework.middleware.replay import data_pusher, nstep_reward_enhancer
from ding_like.policy.base import Policy
from ding_like.utils.registry import is_stock

_SECONDS = 0.1  # Signals and snapshots wait for the end of an iteration.
_LEADING = (interaction_evaluator, eps_greedy_handler, StepCollector, nstep_reward_enhancer, data_pusher)
"""What may stand before the learner, in this order."""


class OnlineStrides:
    """Lets a learner go on collecting, pushing and learning after its own part of an iteration."""

    def __init__(self, leading: dict[type, Any], waiting: Sequence[Any], ctx: Any) -> None:
        self._collector, self._buffer = leading[StepCollector], leading[data_pusher].buffer
        self._exploration, self._waiting = leading.get(eps_greedy_handler), waiting
        self._last_step = ctx.run.last_step
        self._limits = ctx.run.limits  # Later `on_start` hooks add to them.

    @classmethod
    def of(cls, learner: Any, ctx: Any) -> Self | None:
        """Return None if there is little to gain, or a middleware may want to see each iteration. For `on_start`."""
        stages, policy = list(ctx.run.stages), learner.policy
        if learner not in stages or not policy.executor.traces or learner.per_batch or learner.reward_model:
            return None
        if ctx.run.experiment is not None and ctx.run.experiment.cfg.runtime.profile:
            return None  # It would count the collecting as the learner's.
        before, after = stages[: stages.index(learner)], stages[stages.index(learner) + 1 :]
        leading = {type(each): each for each in before}
        if [type(each) for each in before] != [kind for kind in _LEADING if kind in leading]:
            return None
        if not {StepCollector, data_pusher} <= leading.keys() or not all(isinstance(each, Skippable) for each in after):
            return None
        collector = leading[StepCollector]
        takes_one_step = collector.n_sample <= collector.env.env_num <= leading[data_pusher].buffer.size
        is_plain = collector.policy is policy and not (collector.fused or collector.memory or collector.first_id)
        only_stores = type(policy).postprocess_rollout is Policy.postprocess_rollout and not (
            policy.settings.obs_norm or policy.reward_scaler
        )
        are_stock = all(is_stock(type(part)) for part in (ctx, learner, leading[data_pusher].buffer, *after))
        if not (takes_one_step and is_plain and only_stores and are_stock):
            return None
        return cls(leading, [each for each in stages if isinstance(each, Skippable)], ctx)

    def go_on(self, ctx: Any, learn: Callable[[Any], None]) -> None:
        """Begin the next iteration in this context, for as long as nothing else would happen between the two."""
        if ctx.warming_up or ctx.eval_value > -math.inf:
            return
        collector, exploration, push = self._collector, self._exploration, self._buffer.push
        quiet_until = min((stage.quiet_until(ctx) for stage in self._waiting), default=math.inf)
        deadline, kwargs = perf_counter() + _SECONDS, ctx.collect_kwargs
        most_env_steps = self._limits.get("env_step", math.inf)
        while ctx.train_iter < quiet_until and ctx.env_step < most_env_steps and ctx.total_step + 1 < self._last_step:
            if ctx.run.is_finishing() or perf_counter() > deadline:
                break
            ctx.total_step += 1
            if exploration is not None:
                kwargs["eps"] = exploration.schedule.at(ctx.env_step, exploration.max_env_step)
            push(collector.step_once(ctx))
            learn(ctx)
