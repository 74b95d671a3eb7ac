"""The learner's side of the collectors: it orders collections, and hands them to the pipeline."""

import copy
import logging
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import ray

from ding_like.config.runtime import RuntimeConfig
from ding_like.distributed import context_keys
from ding_like.distributed.failure import ActorDied
from ding_like.distributed.remote import Remote, published
from ding_like.distributed.weights import Weights
from ding_like.framework.declarations import Middleware, Role
from ding_like.framework.experiment import Experiment
from ding_like.framework.middleware.tracking import track_later, track_now

logger = logging.getLogger("ding_like")


@dataclass
class _Seat:
    """A collector, with the collections that were ordered from it and are not yet learned from, oldest first."""

    remote: Remote
    saved: dict[str, Any] | None = None
    """Its state at the last snapshot."""
    arrived: deque[dict[str, Any]] = field(default_factory=deque)
    ordered: deque[Any] = field(default_factory=deque)

    def __len__(self) -> int:
        return len(self.arrived) + len(self.ordered)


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
        self.seats, self.weights, self.rows = [_Seat(remote) for remote in remotes], weights, rows
        self.joins, self.is_free = any(policy.data_spec.on_policy for policy in weights.policies), runtime.free_running
        self.depth = 1 + (int(not self.joins) if runtime.policy_lag is None else runtime.policy_lag)
        self.turn = self.streams = self.restarts = 0
        self.inexact: list[str] = []
        self._has_begun, self._lost, self._stop_reason = False, set[str](), None
        self._version, self._outstanding = 0, 0
        self._published: Any = None
        self._keys: dict[str, Any] = {}

    # Running.

    def on_start(self, ctx: Any) -> None:
        self._begin()
        ctx.stop_reason, self._stop_reason = ctx.stop_reason or self._stop_reason, None
        if (policy := self._actor) is not None and policy.bound:
            ctx.run.spaces = policy.observations.space, policy.actions.space

    def __call__(self, ctx: Any) -> Iterator[None]:
        if self.turn == 0 or self._published is None:
            self._publish(ctx)
        seats = self._next_free(ctx) if self.is_free else self._next_in_order(ctx)
        self.turn = (self.turn + len(seats)) % len(self.seats)
        reports, step = [self._take(seat) for seat in seats], ctx.env_step
        for keys in (report["keys"] for report in reports):
            for episode in keys.get("finished_episodes", ()):
                episode["env_step"] += step
            self.rows = keys.get("env_step", 0)
            step += self.rows
        context_keys.apply(ctx, context_keys.joined([report["keys"] for report in reports]))
        if self._actor is not None and (ctx.trajectories is not None or ctx.episodes is not None):
            track_later(ctx, self._actor, ctx.episodes if ctx.trajectories is None else ctx.trajectories)
        lag = ctx.train_iter - min(report["train_iter"] for report in reports)
        yield
        output = ctx.train_output
        if isinstance(last := output[-1] if isinstance(output, list) and output else output, dict):
            last.update(policy_lag=lag, collector_restarts=self.restarts)

    def on_iteration_end(self, ctx: Any) -> None:
        track_now(ctx)

    def on_finish(self, ctx: Any) -> None:
        keys = context_keys.for_workers(ctx)
        for seat in self.seats:
            self._drain(seat)
        self._from_each("finish", keys=keys, stop_reason=ctx.stop_reason)

    def _next_in_order(self, ctx: Any) -> list[_Seat]:
        seats = self.seats if self.joins else [self.seats[self.turn]]
        if self.turn == 0 or not seats[0]:
            self._fill(ctx)
        return seats

    def _next_free(self, ctx: Any) -> list[_Seat]:
        self._fill(ctx)
        seats = self.seats[self.turn :] + self.seats[: self.turn]  # So that of those that are ready, each has its turn.
        if waiting := [seat for seat in seats if seat.arrived]:
            return waiting[:1]
        oldest = [seat.ordered[0] for seat in seats]
        while True:
            for seat in seats:
                seat.remote.start.is_over()
            if not (ready := ray.wait(oldest, timeout=1)[0]):
                continue
            index = oldest.index(ready[0])
            if self._receive(seats[index]):
                return [seats[index]]
            oldest[index] = seats[index].ordered[0]  # The others go on while its successor starts.

    def _publish(self, ctx: Any) -> None:
        self._version += 1
        self._published = published(self._version, self.weights.export())
        self._keys = context_keys.for_workers(ctx)

    def _fill(self, ctx: Any) -> None:
        """Order up to the bound. Each order carries the step at which its collection is expected to be taken."""
        for level in range(self.depth):
            for seat in self.seats:
                if len(seat) <= level:
                    self._keys["env_step"] = ctx.env_step + self._outstanding * self.rows
                    self._order(seat)
                    self._outstanding += 1

    def _order(self, seat: _Seat) -> None:
        seat.ordered.append(seat.remote.ask("collect", self._published, keys=self._keys))

    def _take(self, seat: _Seat) -> dict[str, Any]:
        while not seat.arrived:
            self._receive(seat)
        self._outstanding -= 1
        return seat.arrived.popleft()

    def _drain(self, seat: _Seat) -> None:
        while seat.ordered:
            self._receive(seat)

    def _receive(self, seat: _Seat) -> bool:
        """Wait for a seat's oldest order. Returns false if its collector died, after ordering again from a new one."""
        try:
            seat.arrived.append(seat.remote.answer(seat.ordered[0]))
        except ActorDied as lost:
            seat.remote.replace(lost)
            self._begin_anew(seat)
            count, seat.ordered = len(seat.ordered), deque()
            for _ in range(count):
                self._order(seat)
            return False
        seat.ordered.popleft()
        seat.remote.deaths = 0
        return True

    # Starting and saving.

    def _ask_to_begin(self, seat: _Seat, is_new: bool) -> Any:
        stream, self.streams = self.streams if is_new else None, self.streams + is_new
        return seat.remote.ask("begin", saved=seat.saved, stream=stream, exp_name=exp_name())

    def _begin_anew(self, seat: _Seat) -> Any:
        """A successor gets the last saved state, but new episodes: the old ones may be in the buffer."""
        self.restarts += 1
        return self._ask_to_begin(seat, is_new=True)

    def _begin(self) -> None:
        if self._has_begun:
            return
        self._has_begun = True
        refs = [self._ask_to_begin(seat, is_new=seat.saved is None) for seat in self.seats]
        for seat, ref in zip(self.seats, refs, strict=True):
            begun = seat.remote.insist(ref, lambda seat=seat: self._begin_anew(seat))  # type: ignore[misc]
            self.inexact += [f"In {seat.remote.name}: {reason}" for reason in begun["inexact"]]
            self._stop_reason = self._stop_reason or begun["stop_reason"]

    def _from_each(self, what: str, **arguments: Any) -> list[Any]:
        """Ask all collectors, none of which has an open order."""

        def again(seat: _Seat) -> Any:
            self._begin_anew(seat)
            return seat.remote.ask(what, **arguments)

        refs = [seat.remote.ask(what, **arguments) for seat in self.seats]
        pairs = zip(self.seats, refs, strict=True)
        return [seat.remote.insist(ref, lambda seat=seat: again(seat)) for seat, ref in pairs]  # type: ignore[misc]

    def state_dict(self) -> dict[str, Any]:
        """Wait for the open orders, which a resume could not repeat: the weights that they use are gone by then."""
        is_first = not self._has_begun
        self._begin()
        for seat in self.seats:
            self._drain(seat)
        for seat, saved in zip(self.seats, self._from_each("capture", strict=is_first), strict=True):
            seat.saved = saved
            warn_of_lost(saved, self._lost)
        return {
            "seats": [{"saved": seat.saved, "arrived": list(seat.arrived)} for seat in self.seats],
            **{name: getattr(self, name) for name in ("turn", "streams", "restarts", "rows")},
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.turn, self.streams, self.restarts, self.rows = (state[n] for n in ("turn", "streams", "restarts", "rows"))
        for seat, saved in zip(self.seats, state["seats"], strict=False):
            seat.saved, seat.arrived = copy.deepcopy(saved["saved"]), deque(copy.deepcopy(saved["arrived"]))
        if len(state["seats"]) != len(self.seats):
            self.turn = 0
            self.inexact.append(f"It had {len(state['seats'])} collectors, and now has {len(self.seats)}.")
        self._outstanding = sum(map(len, self.seats))
        self._begin()


def exp_name() -> str | None:
    return None if Experiment.current is None else str(Experiment.current.cfg.exp_name)


def warn_of_lost(saved: dict[str, Any], known: set[str]) -> None:
    for reason in saved["lost"]:
        if reason not in known:
            known.add(reason)
            logger.warning("A resume of this run will be inexact. %s", reason)
