"""Moving an off-policy algorithm's normalisers once for each collection, after the user's middleware has shaped it."""

from typing import Any

from ding_like.policy.base import Policy
from ding_like.utils.batch import Batch
from ding_like.utils.router import router


def track_later(ctx: Any, policy: Policy, collected: Any) -> None:
    if router.is_guest:  # A remote collector's normalisers are the learner's, which tracks the collection.
        return
    # An on-policy learner moves its normalisers itself, between its uses of them. An offline one's stay as fitted.
    if not (policy.on_policy or policy.offline) and (policy.settings.obs_norm or policy.settings.reward_norm):
        ctx._untracked = policy, collected


def track_now(ctx: Any, pushed: Batch | None = None) -> None:
    """Track the waiting collection, if any: as it was `pushed`, or, for a script's own pushing, as it now stands."""
    if (waiting := ctx.__dict__.pop("_untracked", None)) is None:
        return
    policy, collected = waiting
    batch = Batch.of(next(data for data in (pushed, ctx.trajectories, ctx.episodes, collected) if data is not None))
    if len(batch):
        policy.track_observations(batch)
        policy.track_rewards(batch)
