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
    """What `Collector.collect` returns. Give `trajectories` with `trajectory_end_idx`, or else `episodes`."""

    env_steps: int
    """The number of steps taken, over all envs."""
    finished_episodes: Sequence[dict[str, Any]] = ()
    """An `episode_record` for each episode that ended."""
    trajectories: Batch | None = None
    """The rollout."""
    trajectory_end_idx: Sequence[int] = ()
    """The last row of each env's part of `trajectories`, which holds one env's steps after another's."""
    episodes: list[Batch] | None = None
    """Whole episodes, one batch each."""


def episode_record(
    env_step: int,
    episode_return: float,
    length: int,
    measures: Mapping[str, float] | None = None,
    info: Mapping[str, Any] | None = None,
) -> dict[str, Any]:
    """Return an entry of `ctx.finished_episodes`. `env_step` is the run's count at the episode's end.

    Each of the `measures` becomes a key of the entry, and is logged. `info` is the last step's, and is not logged.
    """
    record = {"env_step": env_step, "episode_return": episode_return, "episode_length": length}
    return {**record, **(measures or {}), "info": info or {}}


class Collector(Middleware):
    """The base class of collectors. Define `collect`, which returns a `Collection`.

    The base class puts the rollout in the context, advances the counters, and updates the policy's normalisers. This
    collector plays eight one-step episodes, in which action 1 pays:

    ```python
    class BanditCollector(mw.Collector):
        def collect(self, ctx):
            obs = np.eye(4, dtype=np.float32).repeat(2, axis=0)
            action = self.policy.explore(obs, eps=0.5)["action"]
            rows = Batch(
                obs=obs, action=action, reward=action, next_obs=obs, done=[True] * 8
            )
            ended = [
                mw.episode_record(ctx.env_step + i + 1, float(action[i]), length=1)
                for i in range(8)
            ]
            return mw.Collection(env_steps=8, finished_episodes=ended, trajectories=rows)
    ```

    Add it with `task.use(BanditCollector(policy.collect_mode))`.

    - With several envs, put one env's rows after another's, and list each env's last row in `trajectory_end_idx`.
    - For n-step returns, add the columns `env_data_id` and `episode_step`, which `Batch` describes.
    - Store every output of `policy.explore` as a column. PPO needs `logp`.
    - The `action` from `explore` is on the policy's scale. `policy.actions.to_env(action)` gives what each env's `step`
      takes.
    - For an exact resume, list your random generators and counters in `state`.
    """

    role = Role.COLLECTOR
    writes: Sequence[str] = ("trajectories", "trajectory_end_idx", *COUNTER_KEYS)
    warm_up = 0
    """The number of env steps before the first update. Until then, `ctx.warming_up` is true."""
    policy: Policy | Any = None
    """The policy that was given, or `None`."""

    def __init__(self, policy: PolicyOrView | None = None) -> None:
        """The normalisers of `policy`, if it has any, are updated from the collected rows."""
        self.policy = None if policy is None else policy_of(self, policy, "collect_mode")

    def collect(self, ctx: OnlineRLContext) -> Collection:
        """Step the envs and return the rollout. Do not advance the context's counters: the base class does that."""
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
