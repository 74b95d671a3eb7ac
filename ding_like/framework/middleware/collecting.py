"""What all collectors share: the run's counters, the warm-up, the normalisers and the context's keys."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ding_like.framework.context import OnlineRLContext
from ding_like.framework.declarations import Middleware, Role
from ding_like.framework.middleware.arguments import PolicyOrView, policy_of
from ding_like.framework.middleware.tracking import Rows, set_aside, track_later, track_now
from ding_like.policy.base import Policy
from ding_like.utils.batch import Batch
from ding_like.utils.errors import PipelineError

IDS_PER_MANAGER = 2**40
"""Each manager counts its episodes from 0, and a buffer joins rows that share an id, so each gets its own range."""
COUNTER_KEYS = ("env_step", "env_episode", "finished_episodes")


@dataclass(slots=True)
class Collection:
    """What one call of a collector has gathered."""

    env_steps: int
    finished_episodes: Sequence[dict[str, Any]] = ()
    """An `episode_record` for each episode that ended."""
    trajectories: Batch | None = None
    trajectory_end_idx: Sequence[int] = ()
    """The last row of each env's part of `trajectories`, which holds one env's steps after another's."""
    episodes: list[Batch] | None = None


def episode_record(
    env_step: int,
    episode_return: float,
    length: int,
    measures: Mapping[str, float] | None = None,
    info: Mapping[str, Any] | None = None,
) -> dict[str, Any]:
    """Return an entry of `ctx.finished_episodes`. `env_step` is the run's count at the episode's end.

    Each of the `measures` is a key of its own, and is logged. `info` is that of the last step, and is not.
    """
    record = {"env_step": env_step, "episode_return": episode_return, "episode_length": length}
    return {**record, **(measures or {}), "info": info or {}}


class Collector(Middleware):
    """The base of collectors. A subclass defines `collect`; calling it puts the result in the context, and counts."""

    role = Role.COLLECTOR
    writes: Sequence[str] = ("trajectories", "trajectory_end_idx", *COUNTER_KEYS)
    warm_up = 0
    """The env steps before which `ctx.warming_up` holds learners back."""
    policy: Policy | Any = None
    """None if none was given. It is not typed so, as a subclass that gives one should not have to test for that."""

    def __init__(self, policy: PolicyOrView | None = None) -> None:
        """The normalisers of `policy`, if it has any, are updated from the collected rows."""
        self.policy = None if policy is None else policy_of(self, policy, "collect_mode")

    def collect(self, ctx: OnlineRLContext) -> Collection:
        """Step the envs, and leave the context's counters as they are."""
        raise PipelineError(f"{type(self).__name__} must define collect(self, ctx), which returns a Collection.")

    def __call__(self, ctx: OnlineRLContext) -> None:
        set_aside(ctx)
        collection = self.collect(ctx)
        rows: Rows | None = None
        if collection.episodes is not None:
            rows = ctx.episodes = collection.episodes
        if collection.trajectories is not None:
            rows = ctx.trajectories = collection.trajectories
            ctx.trajectory_end_idx = list(collection.trajectory_end_idx)
        if rows is not None and self.policy is not None:
            track_later(ctx, self.policy, rows)
        ctx.finished_episodes += collection.finished_episodes
        ctx.env_episode += len(collection.finished_episodes)
        ctx.env_step += collection.env_steps
        ctx.warming_up = ctx.env_step < self.warm_up

    def on_iteration_end(self, ctx: OnlineRLContext) -> None:
        track_now(ctx)  # For a script that has no data_pusher.


def take_collected(user: object, ctx: OnlineRLContext) -> Batch:
    """Remove `ctx.trajectories`, or else `ctx.episodes`, and return it as one batch."""
    if ctx.trajectories is not None:
        batch, ctx.trajectories = Batch.of(ctx.trajectories), None
    elif ctx.episodes is not None:
        batch, ctx.episodes = Batch.of(ctx.episodes), None
    else:
        raise PipelineError(
            f"{type(user).__name__} found neither trajectories nor episodes. Put a collector before it."
        )
    return batch
