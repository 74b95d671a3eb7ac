"""Learners: they update the policy."""

import logging
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Self

from ding_like.config.tree import CompleteConfig
from ding_like.framework import generators
from ding_like.framework.context import OnlineRLContext, RLContext
from ding_like.framework.declarations import (
    AnyMiddleware,
    Group,
    Middleware,
    Role,
    declared,
    require_interval,
    require_middleware,
)
from ding_like.framework.middleware.arguments import PolicyOrView, policy_of, use_threads
from ding_like.framework.middleware.online_strides import OnlineStrides
from ding_like.framework.middleware.replay import Buffers, offpolicy_data_fetcher
from ding_like.framework.middleware.rewards import (
    RewardModel,
    TrainableRewardModel,
    estimate_draw,
    require_estimator,
    reward_trainer,
)
from ding_like.framework.middleware.tracking import track_draw, track_now
from ding_like.policy.base import Policy
from ding_like.policy.replay import can_learn_each
from ding_like.utils.batch import Batch
from ding_like.utils.errors import PipelineError
from ding_like.utils.interval import is_due
from ding_like.utils.objects import has_methods
from ding_like.utils.tree import Columns

Output = Columns | list[Columns]
"""The metrics of one update, or of several."""
logger = logging.getLogger("ding_like")
_MIN_ROUNDS_AT_ONCE = 4  # Fewer rounds are quicker one by one.
MOST_UPDATES_AT_ONCE = 1024  # Their noise and their metrics are held at the same time.


def _learn(policy: Policy, ctx: RLContext, log_freq: int) -> Output:
    """Learn from `ctx.train_data`, and count the updates."""
    batch = ctx.train_data if type(ctx.train_data) is Batch else _as_batch(ctx.train_data)
    track_now(ctx)
    track_draw(ctx, policy, batch)
    output = (policy.learn_together or policy.learn)(batch)
    updates = output if isinstance(output, list) else [output]
    before = ctx.train_iter
    ctx.train_iter += len(updates)
    if is_due(ctx.train_iter, before, log_freq):
        logger.info("Update %d: loss %.4g", ctx.train_iter, updates[-1].get("total_loss", math.nan))
    return output


def _as_batch(data: Iterable[object]) -> Batch:
    if isinstance(data, dict) and any(isinstance(part, Batch) for part in data.values()):
        raise PipelineError(
            "ctx.train_data is a dict of batches, but a policy learns from one. Join them in a middleware before the "
            "trainer, or give the buffers as a list of (buffer, fraction)."
        )
    return Batch.of(data)


def _counted(updates: Iterator[Columns], ctx: RLContext, log_freq: int) -> Iterator[Columns]:
    for output in updates:
        ctx.train_iter += 1
        if ctx.train_iter % log_freq == 0:
            logger.info("Update %d: loss %.4g", ctx.train_iter, output["total_loss"])
        yield output


class trainer(Middleware):
    """Updates the policy once from `ctx.train_data`, if there is any. Pass `policy.learn_mode`.

    `log_freq` is the number of updates between its lines in Python's logging.

    `trainer(cfg, reward_model)` trains a reward model instead. It calls the model's `collect_data` and `train` on each
    rollout, and adds the model's `metrics` to the last `ctx.train_output`.
    """

    role = Role.LEARNER
    reads = ("train_data",)
    writes = ("train_output", "train_iter")
    state = ("policy",)

    def __new__(cls, cfg: object = None, policy: object = None, *_args: object, **_kwargs: object) -> Self:
        if cls is trainer and has_methods(policy, "collect_data", "train"):
            return reward_trainer(cfg, policy)  # type: ignore[arg-type, return-value]  # DI-engine has one name for both.
        return super().__new__(cls)

    def __init__(
        self, cfg: CompleteConfig | None, policy: PolicyOrView | TrainableRewardModel, log_freq: int = 100
    ) -> None:
        self.policy = policy_of(self, policy, "learn_mode", cfg)
        self.log_freq = require_interval(self, "log_freq", log_freq)
        if cfg is not None and self.policy.data_spec.offline and self.policy.has_spaces:
            use_threads(cfg, self.policy)  # There may be no env to connect.

    def on_start(self, ctx: RLContext) -> None:
        # Its data comes from the fetchers since the trainer before it, or else is that trainer's too.
        ctx._run.served, ctx._run.fetchers = ctx._run.fetchers or ctx._run.served, []
        for serve in ctx._run.served:
            serve(self.policy)

    def __call__(self, ctx: RLContext) -> None:
        if (batches := ctx._run.joined_batches) > 1:  # See `strides`.
            ctx._run.joined_batches = 1
            self._learn_each(ctx, ctx.train_data, batches)
        elif ctx.train_data is not None and len(ctx.train_data):
            self.policy.set_env_step(_step_before_collection(ctx, self.policy))
            ctx.train_output = _learn(self.policy, ctx, self.log_freq)

    def _learn_each(self, ctx: RLContext, data: Batch, batches: int) -> None:
        policy: Any = self.policy
        rows = len(data) // batches
        updates = policy.learn_each(data, batches, rows, clock=ctx.train_iter)
        *_, ctx.train_output = _counted(updates, ctx, self.log_freq)
        ctx.train_data = data[-rows:]


class multistep_trainer(trainer):
    """Updates a policy that loops over epochs and minibatches itself, such as PPO.

    Each minibatch adds one to `ctx.train_iter`, and one entry to the list `ctx.train_output`.
    """

    def __init__(self, policy: PolicyOrView, log_freq: int = 100) -> None:
        super().__init__(None, policy, log_freq)


def _step_before_collection(ctx: RLContext, policy: Policy) -> int:
    """On-policy data is scheduled by where it began: else a falling rate would be zero for the last collection."""
    if not ctx.has_attr("env_step"):
        return int(ctx.train_iter)
    return max(0, ctx.env_step - (len(ctx.train_data) if policy.data_spec.on_policy else 0))


class OffPolicyLearner(Middleware):
    """Samples a batch and updates the policy, `policy.learn.update_per_collect` times in each iteration.

    `ctx.train_output` is a list, with the metrics of each update.

    Args:
        policy: `policy.learn_mode`.
        buffer_: The replay buffer, or several as for `offpolicy_data_fetcher`.
        reward_model: Its `estimate(batch)` changes each batch in place, or returns a changed one.
        log_freq: The number of updates between lines in Python's logging.
    """

    role = Role.LEARNER
    writes: Sequence[str] = ("train_data", "train_output", "train_iter")
    state: Sequence[str] = ("policy",)

    def __init__(
        self,
        cfg: CompleteConfig,
        policy: PolicyOrView,
        buffer_: Buffers,
        reward_model: RewardModel | None = None,
        log_freq: int = 100,
    ) -> None:
        self.policy: Any = policy_of(self, policy, "learn_mode", cfg)
        if self.policy.data_spec.on_policy:
            raise PipelineError(f"{type(self.policy).__name__} is on-policy. Use gae_estimator and multistep_trainer.")
        if self.policy.data_spec.offline:
            raise PipelineError(f"{type(self.policy).__name__} is offline. Use offline_data_fetcher and trainer.")
        self.fetcher = offpolicy_data_fetcher(cfg, buffer_)
        self.rounds, self.reward_model = cfg.policy.learn.update_per_collect, reward_model
        self.log_freq = require_interval(self, "log_freq", log_freq)
        self.per_batch: list[Group] = []
        self._strides: OnlineStrides | None = None
        if reward_model is not None:
            require_estimator(reward_model)
        if has_methods(reward_model, "state_dict"):
            self.state = ("policy", "reward_model")

    def use(self, fn: AnyMiddleware) -> Self:
        """Run a middleware on each sampled batch, just before the update.

        The middleware can skip the update by setting `ctx.train_data` to `None`. Code after its `yield` runs after the
        update.
        """
        require_middleware(fn)
        self.per_batch.append(Group([fn], fn))  # As a group's part, any callable gets its hooks and snapshots.
        self.writes = (*self.writes, *declared(fn, "writes"))
        return self

    @property
    def reads(self) -> tuple[str, ...]:  # type: ignore[override]
        return self.fetcher.reads

    def on_start(self, ctx: OnlineRLContext) -> None:
        for buffer in self.fetcher.buffers:
            if self.policy.executor.on_device:
                buffer.mirror_on(self.policy.device)
            elif self.policy.executor.traces:
                buffer.draw_natively()
        self._strides = None if self.per_batch or self.reward_model else OnlineStrides.of(self, self.policy, ctx)

    def on_finish(self, ctx: OnlineRLContext) -> None:
        self._strides = None  # A script may go on to call it by hand.

    def on_close(self) -> None:
        self._strides = None

    def __call__(self, ctx: OnlineRLContext) -> None:
        self._learn_rounds(ctx)
        if self._strides is not None:
            self._strides.go_on(ctx, self._further_rounds(ctx))

    def _further_rounds(self, ctx: OnlineRLContext) -> Iterator[None]:
        """Do `_learn_rounds` at each step. Where the buffer can, it draws every batch into the same arrays."""
        in_place = self.fetcher.fetch_in_place(ctx) if self._can_loop(ctx) else None
        while in_place is None:
            self._learn_rounds(ctx)
            yield
        batch, refill = in_place
        updates = _counted(self.policy.learn_in_place(batch), ctx, self.log_freq)
        while True:
            self.policy.set_env_step(ctx.env_step)
            ctx.train_output = outputs = []
            for _ in range(self.rounds):
                refill()
                outputs.append(next(updates))
            yield

    def _learn_rounds(self, ctx: OnlineRLContext) -> None:
        self.policy.set_env_step(ctx.env_step)
        outputs: list[Output] = []
        ctx.train_output = outputs
        if self.rounds >= _MIN_ROUNDS_AT_ONCE and self._can_loop(ctx):
            track_now(ctx)
            for first in range(0, self.rounds, MOST_UPDATES_AT_ONCE):
                steps = min(self.rounds - first, MOST_UPDATES_AT_ONCE)
                updates = self.policy.learn_each(self.fetcher.fetch_many(ctx, steps), steps, self.fetcher.sizes[0])
                outputs += _counted(updates, ctx, self.log_freq)
            return
        for _ in range(self.rounds):
            parts = self.fetcher.fetch(ctx)
            if parts is None:
                return
            if self.reward_model is not None:
                estimate_draw(self.reward_model, ctx, self.fetcher, parts)
            if self.per_batch:
                self._update_within_middleware(ctx, parts, outputs)
            else:
                self._update(ctx, parts, outputs)

    def _can_loop(self, ctx: OnlineRLContext) -> bool:
        """Whether nothing has to see or change a batch between its draw and its update."""
        policy = self.policy
        if self.per_batch or self.reward_model is not None or not can_learn_each(policy):
            return False
        return not (policy.reward_scaler and policy.reward_scaler.follows_draws) and self.fetcher.draws_ahead(ctx)

    def _update(self, ctx: OnlineRLContext, parts: list[Batch], outputs: list[Output]) -> None:
        outputs.append(_learn(self.policy, ctx, self.log_freq))
        self.fetcher.store_priorities(parts, ctx.train_data, outputs[-1])

    def _update_within_middleware(self, ctx: OnlineRLContext, parts: list[Batch], outputs: list[Output]) -> None:
        suspended: generators.Suspended = []
        try:
            for fn in self.per_batch:
                generators.first_half(fn, ctx, suspended)
            if ctx.train_data is not None and len(ctx.train_data):
                self._update(ctx, parts, outputs)
            generators.second_halves(suspended)
        except BaseException as error:
            raise generators.deliver(error, suspended)  # noqa: B904 (a generator may replace it, and chooses the cause)
