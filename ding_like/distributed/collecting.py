"""The learner's side of the collectors: it requests collections, and hands them to the pipeline."""

import copy
import functools
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import ray
from ray import ObjectRef

from ding_like.config.schema.runtime import RuntimeConfig
from ding_like.distributed import context_keys
from ding_like.distributed.failure import ActorDied
from ding_like.distributed.remote import Remote, published
from ding_like.distributed.weights import Weights
from ding_like.framework.context import OnlineRLContext
from ding_like.framework.declarations import Middleware, Role
from ding_like.framework.experiment import Experiment, current_experiment
from ding_like.framework.middleware.tracking import track_later, track_now
from ding_like.utils.state import State


@dataclass
class _Collector:
    """A collector, with the collections that were requested from it and are not yet learned from, oldest first."""

    remote: Remote
    saved: dict[str, Any] | None = None
    """Its state at the last snapshot."""
    arrived: deque[dict[str, Any]] = field(default_factory=deque)
    pending: deque[ObjectRef] = field(default_factory=deque)

    def __len__(self) -> int:
        return len(self.arrived) + len(self.pending)


class RemoteCollectors(Middleware):
    """A round has one collection from each collector, all made with the same weights.

    An on-policy learner gets a round in one iteration, joined by rank. One with replay gets a collection in each, so
    that its updates keep the ratio to env steps that they have in one process. Steps count only once they are taken
    here, so a dead collector's are never counted, and none is counted twice.
    """

    role = Role.LEARNER
    writes = ("trajectories", "episodes", "trajectory_end_idx", "finished_episodes", *context_keys.COUNTERS)

    def __init__(
        self, remotes: Sequence[Remote], weights: Weights, runtime: RuntimeConfig, rows: int, actor: int
    ) -> None:
        """`rows` is the expected size of a collection, and `actor` the number of the policy that gathers it."""
        self._actor = weights.policies[actor] if weights.policies else None
        self.collectors, self.weights, self.rows = [_Collector(remote) for remote in remotes], weights, rows
        self.joins, self.is_free = any(policy.data_spec.on_policy for policy in weights.policies), runtime.free_running
        self.depth = 1 + (int(not self.joins) if runtime.policy_lag is None else runtime.policy_lag)
        self.turn = self.streams = self.restarts = 0
        self.inexact: list[str] = []
        self._has_begun, self._stop_reason = False, None
        self._version, self._outstanding = 0, 0
        self._published: bytes | ObjectRef | None = None
        self._keys: dict[str, Any] = {}

    # Running.

    def on_start(self, ctx: OnlineRLContext) -> None:
        self._begin()
        ctx.stop_reason, self._stop_reason = ctx.stop_reason or self._stop_reason, None
        if (policy := self._actor) is not None and policy.bound:
            ctx._run.spaces = policy.observations.space, policy.actions.space

    def __call__(self, ctx: OnlineRLContext) -> Iterator[None]:
        if self.turn == 0 or self._published is None:
            self._publish(ctx)
        collectors = self._next_free(ctx) if self.is_free else self._next_in_order(ctx)
        self.turn = (self.turn + len(collectors)) % len(self.collectors)
        reports, step = [self._take(collector) for collector in collectors], ctx.env_step
        for keys in (report["keys"] for report in reports):
            for episode in keys.get("finished_episodes", ()):
                episode["env_step"] += step
            self.rows = keys.get("env_step", 0)
            step += self.rows
        context_keys.apply(ctx, context_keys.joined([report["keys"] for report in reports]))
        collection = ctx.episodes if ctx.trajectories is None else ctx.trajectories
        if self._actor is not None and collection is not None:
            track_later(ctx, self._actor, collection)
        lag = ctx.train_iter - min(report["train_iter"] for report in reports)
        yield
        output = ctx.train_output
        if isinstance(last := output[-1] if isinstance(output, list) and output else output, dict):
            last.update(policy_lag=lag, collector_restarts=self.restarts)

    def on_iteration_end(self, ctx: OnlineRLContext) -> None:
        track_now(ctx)

    def on_finish(self, ctx: OnlineRLContext) -> None:
        keys = context_keys.for_workers(ctx)
        for collector in self.collectors:
            self._drain(collector)
        self._from_each("finish", keys=keys, stop_reason=ctx.stop_reason)

    def _next_in_order(self, ctx: OnlineRLContext) -> list[_Collector]:
        collectors = self.collectors if self.joins else [self.collectors[self.turn]]
        if self.turn == 0 or not collectors[0]:
            self._fill(ctx)
        return collectors

    def _next_free(self, ctx: OnlineRLContext) -> list[_Collector]:
        self._fill(ctx)
        # Rotated, so that of those that are ready, each has its turn.
        collectors = self.collectors[self.turn :] + self.collectors[: self.turn]
        if waiting := [collector for collector in collectors if collector.arrived]:
            return waiting[:1]
        oldest = [collector.pending[0] for collector in collectors]
        while True:
            for collector in collectors:
                collector.remote.start.has_ended()
            if not (ready := ray.wait(oldest, timeout=1)[0]):
                continue
            index = oldest.index(ready[0])
            if self._receive(collectors[index]):
                return [collectors[index]]
            oldest[index] = collectors[index].pending[0]  # The others go on while its replacement starts.

    def _publish(self, ctx: OnlineRLContext) -> None:
        self._version += 1
        self._published = published(self._version, self.weights.export())
        self._keys = context_keys.for_workers(ctx)

    def _fill(self, ctx: OnlineRLContext) -> None:
        """Request up to the bound. A request carries the step at which its collection is expected to be taken."""
        for level in range(self.depth):
            for collector in self.collectors:
                if len(collector) <= level:
                    self._keys["env_step"] = ctx.env_step + self._outstanding * self.rows
                    self._request(collector)
                    self._outstanding += 1

    def _request(self, collector: _Collector) -> None:
        collector.pending.append(collector.remote.ask("collect", self._published, keys=self._keys))

    def _take(self, collector: _Collector) -> dict[str, Any]:
        while not collector.arrived:
            self._receive(collector)
        self._outstanding -= 1
        return collector.arrived.popleft()

    def _drain(self, collector: _Collector) -> None:
        while collector.pending:
            self._receive(collector)

    def _receive(self, collector: _Collector) -> bool:
        """Wait for a collector's oldest request. If it died, repeat its requests to a new one and return false."""
        try:
            collector.arrived.append(collector.remote.answer(collector.pending[0]))
        except ActorDied as death:
            collector.remote.replace(death)
            self._begin_replacement(collector)
            count, collector.pending = len(collector.pending), deque()
            for _ in range(count):
                self._request(collector)
            return False
        collector.pending.popleft()
        collector.remote.deaths = 0
        return True

    # Starting and saving.

    def _ask_to_begin(self, collector: _Collector, is_new: bool) -> ObjectRef:
        stream, self.streams = self.streams if is_new else None, self.streams + is_new
        return collector.remote.ask("begin", saved=collector.saved, stream=stream, exp_name=exp_name())

    def _begin_replacement(self, collector: _Collector) -> ObjectRef:
        """A replacement gets the last saved state, but new episodes: the old ones may be in the buffer."""
        self.restarts += 1
        return self._ask_to_begin(collector, is_new=True)

    def _begin(self) -> None:
        if self._has_begun:
            return
        self._has_begun = True
        refs = [self._ask_to_begin(collector, is_new=collector.saved is None) for collector in self.collectors]
        for collector, ref in zip(self.collectors, refs, strict=True):
            begun = collector.remote.answer_or_restart(ref, functools.partial(self._begin_replacement, collector))
            self.inexact += [f"In {collector.remote.name}: {reason}" for reason in begun["inexact"]]
            self._stop_reason = self._stop_reason or begun["stop_reason"]

    def _from_each(self, method: str, **arguments: object) -> list[Any]:
        """Ask all collectors, none of which has a pending request."""
        asks = [functools.partial(collector.remote.ask, method, **arguments) for collector in self.collectors]
        return [
            each.remote.answer_or_restart(ref, functools.partial(self._begin_replacement, each), ask)
            for each, ask, ref in zip(self.collectors, asks, [ask() for ask in asks], strict=True)
        ]

    def state_dict(self) -> dict[str, Any]:
        """Wait for the pending requests, which a resume could not repeat: their weights are gone by then."""
        is_first = not self._has_begun
        self._begin()
        for collector in self.collectors:
            self._drain(collector)
        for collector, saved in zip(self.collectors, self._from_each("capture", strict=is_first), strict=True):
            collector.saved = saved
            current_experiment("A snapshot").warn_of_lost(saved)
        return {
            "seats": [{"saved": collector.saved, "arrived": list(collector.arrived)} for collector in self.collectors],
            **{name: getattr(self, name) for name in ("turn", "streams", "restarts", "rows")},
        }

    def load_state_dict(self, state: State) -> None:
        self.turn, self.streams, self.restarts, self.rows = (state[n] for n in ("turn", "streams", "restarts", "rows"))
        for collector, saved in zip(self.collectors, state["seats"], strict=False):
            collector.saved, collector.arrived = copy.deepcopy(saved["saved"]), deque(copy.deepcopy(saved["arrived"]))
        if len(state["seats"]) != len(self.collectors):
            self.turn = 0
            self.inexact.append(f"The run had {len(state['seats'])} collectors, and now has {len(self.collectors)}.")
        self._outstanding = sum(map(len, self.collectors))
        self._begin()


def exp_name() -> str | None:
    return None if Experiment.current is None else str(Experiment.current.cfg.exp_name)
