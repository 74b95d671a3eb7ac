"""Running several iterations of an off-policy pipeline as one, where no middleware could tell.

With one env step and one small update in an iteration, passing the context and fresh batches along costs a third of
the time. As in `strides`, the other middleware say how long they stay quiet, and the run is the same whatever the
strides are.
"""

import math
from collections.abc import Iterator
from time import perf_counter
from typing import Self

from ding_like.framework.context import OnlineRLContext
from ding_like.framework.declarations import Middleware, Skippable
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

    def __init__(self, collector: StepCollector, pusher: data_pusher, stages: list[object]) -> None:
        self._collector, self._buffer = collector, pusher.buffer
        self._exploration = next((each for each in stages if isinstance(each, eps_greedy_handler)), None)
        self._waiting = [each for each in stages if isinstance(each, Skippable)]

    @classmethod
    def of(cls, learner: Middleware, policy: Policy, ctx: OnlineRLContext) -> Self | None:
        """Return None if there is little to gain, or a middleware may want to see each iteration. For `on_start`."""
        stages = list(ctx._run.stages)
        if learner not in stages or not policy.executor.traces:
            return None
        if ctx._run.experiment is not None and ctx._run.experiment.cfg.runtime.profile:
            return None  # It would count the collecting as the learner's.
        before, after = stages[: stages.index(learner)], stages[stages.index(learner) + 1 :]
        leading = {type(each): each for each in before}
        collector, pusher = leading.get(StepCollector), leading.get(data_pusher)
        if not (isinstance(collector, StepCollector) and isinstance(pusher, data_pusher)):
            return None
        are_in_order = [type(each) for each in before] == [kind for kind in _LEADING if kind in leading]
        are_quiet = all(isinstance(each, Skippable) for each in after)
        are_stock = all(is_stock(type(part)) for part in (ctx, learner, pusher.buffer, *after))
        takes_one_step = collector.n_sample <= collector.env.env_num <= pusher.buffer.size
        is_plain = collector.policy is policy and not (collector.fused or collector.memory or collector.first_id)
        normalises = policy.settings.obs_norm or policy.reward_scaler
        only_stores = type(policy).postprocess_rollout is Policy.postprocess_rollout and not normalises
        fits = are_in_order and are_quiet and are_stock and takes_one_step and is_plain and only_stores
        may_lose_steps = collector.env.faults.limit > 0
        return cls(collector, pusher, stages) if fits and not may_lose_steps else None

    def go_on(self, ctx: OnlineRLContext, rounds: Iterator[None]) -> None:
        """Begin the next iteration in this context, for as long as nothing else would happen between the two.

        Each step of `rounds` is the learner's part of one.
        """
        if ctx.warming_up or ctx.eval_value > -math.inf:
            return
        run, steps, exploration = ctx._run, self._collector.single_steps(ctx), self._exploration
        quiet_until = min((stage.quiet_until(ctx) for stage in self._waiting), default=math.inf)
        deadline, most_env_steps = perf_counter() + _SECONDS, run.limits.get("env_step", math.inf)
        while ctx.train_iter < quiet_until and ctx.env_step < most_env_steps and ctx.total_step + 1 < run.last_step:
            if run.is_finishing() or perf_counter() > deadline:
                break
            ctx.total_step += 1
            if exploration is not None:
                ctx.collect_kwargs["eps"] = exploration.schedule.at(ctx.env_step, exploration.max_env_step)
            self._buffer.push_arrays(next(steps))
            next(rounds)
