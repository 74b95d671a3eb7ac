"""From collected steps to an on-policy training batch."""

import numpy as np

from ding_like.config.tree import CompleteConfig
from ding_like.data import DequeBuffer
from ding_like.framework.context import OnlineRLContext
from ding_like.framework.declarations import Middleware, Role
from ding_like.framework.middleware.arguments import PolicyOrView, policy_of
from ding_like.framework.middleware.collecting import take_collected
from ding_like.policy.on_policy import OnPolicy
from ding_like.utils.batch import Batch
from ding_like.utils.errors import PipelineError
from ding_like.utils.gaps import mark_gaps


class gae_estimator(Middleware):
    """Turns the rollout into an on-policy training batch, by generalised advantage estimation.

    It adds the columns `value`, `adv` and `traj_flag`, and bootstraps at time limits. The batch moves to
    `ctx.train_data`, or into `buffer_` if you give one. Pass `policy.collect_mode` as `policy`.

    An on-policy algorithm of your own that does not extend PPO or A2C gets only `traj_flag`, which marks the last row
    of each trajectory. It must compute its own returns.
    """

    role = Role.LEARNER
    reads = ("trajectories|episodes",)
    clears = ("trajectories", "episodes")
    state = ("policy", "buffer")

    def __init__(self, cfg: CompleteConfig, policy: PolicyOrView, buffer_: DequeBuffer | None = None) -> None:
        policy = policy_of(self, policy, "collect_mode", cfg)
        if not policy.data_spec.on_policy:
            raise PipelineError(f"{type(policy).__name__} learns from replay. Use data_pusher and OffPolicyLearner.")
        self.policy, self.buffer = policy, buffer_
        self.writes = ("train_data",) if buffer_ is None else ("replay",)

    def __call__(self, ctx: OnlineRLContext) -> None:
        batch = take_collected(self, ctx)
        if not len(batch):
            return
        batch.arrays["traj_flag"] = _trajectory_ends(batch, ctx.trajectory_end_idx)
        if isinstance(self.policy, OnPolicy):
            self.policy.track_rewards(batch)
            if self.buffer is None:
                self.policy.keep_on_device(batch)
            batch.arrays.update(self.policy.estimate_advantages(batch))
        else:
            self.policy.prepare(batch)
        if self.buffer is None:
            ctx.train_data = batch
        else:
            self.buffer.push(batch)


def _trajectory_ends(batch: Batch, end_indices: list[int]) -> np.ndarray:
    """Mark each row that the next one does not continue."""
    arrays = batch.arrays
    ends = arrays["terminated"] | arrays["truncated"]
    ends[-1] = True
    if "env_data_id" in arrays and "episode_step" in arrays:
        # Unlike the indices, these stay right when a middleware drops rows.
        mark_gaps(ends[:-1], arrays)
    else:
        ends[end_indices] = True
    return ends
