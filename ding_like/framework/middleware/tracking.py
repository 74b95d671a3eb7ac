"""Moving an off-policy algorithm's normalisers by what it learns from, after the user's middleware has shaped it.

Each collected row counts once. Rewards that are changed after the draw, as RND's and HER's are, count at the update.
"""

from itertools import compress
from typing import Any

import numpy as np

from ding_like.policy.base import Policy
from ding_like.utils.batch import Batch
from ding_like.utils.router import router
from ding_like.utils.tree import to_arrays

_Collection = tuple[Policy, Batch]
_NAME = np.dtype([("env_data_id", np.int64), ("episode_step", np.int64)])


def track_later(ctx: Any, policy: Policy, collected: Any) -> None:
    if router.is_worker:  # A remote collector's normalisers are the learner's, which tracks the collection.
        return
    # An on-policy learner moves its normalisers itself, between its uses of them. An offline one's stay as fitted.
    if not (policy.data_spec.on_policy or policy.data_spec.offline) and (
        policy.settings.obs_norm or policy.settings.reward_norm
    ):
        ctx._untracked = policy, collected


def set_aside(ctx: Any) -> None:
    """Keep the waiting collection as it stands, before another replaces it. It may yet be merged into that one."""
    if (waiting := ctx.__dict__.pop("_untracked", None)) is not None:
        policy, collected = waiting
        ctx.__dict__.setdefault("_set_aside", []).append((policy, _as_it_stands(ctx, collected)))


def track_now(ctx: Any, pushed: Batch | None = None) -> None:
    """Track the waiting collections that were `pushed`, or, for a script's own pushing, all as they now stand."""
    waiting, collections = ctx.__dict__.pop("_untracked", None), ctx.__dict__.pop("_set_aside", [])
    batch = _as_it_stands(ctx, waiting[1]) if pushed is None and waiting is not None else pushed
    if batch is not None and (waiting is not None or collections):
        collections = _track_merged(ctx, batch, collections, waiting)
    if pushed is None:
        for policy, rows in collections:
            _track(ctx, policy, rows)
    elif collections:
        ctx._set_aside = collections


def _track_merged(ctx: Any, batch: Batch, earlier: list[_Collection], latest: Any) -> list[_Collection]:
    """Track `batch` for the policies whose collections it holds, and return the other collections."""
    if not earlier:
        _track(ctx, latest[0], batch)
        return []
    collections = earlier if latest is None else [*earlier, (latest[0], Batch.of(latest[1]))]
    merged = _merged_into(batch, [rows for _, rows in collections])
    merged[-1] |= latest is not None and not any(merged)
    for policy in dict.fromkeys(policy for policy, _ in compress(collections, merged)):
        _track(ctx, policy, batch)
    return [each for each, is_in in zip(collections, merged, strict=True) if not is_in]


def _as_it_stands(ctx: Any, collected: Any) -> Batch:
    return Batch.of(next(data for data in (ctx.trajectories, ctx.episodes, collected) if data is not None))


def _merged_into(batch: Batch, collections: list[Batch]) -> list[bool]:
    """Say which collections have rows in `batch`. If it has lost their names, it holds the newest that fit."""
    if all(map(_has_names, (batch, *collections))):
        return [bool(np.isin(_names(rows), _names(batch)).any()) for rows in collections]
    return list(np.cumsum([len(rows) for rows in reversed(collections)])[::-1] <= len(batch))


def _has_names(batch: Batch) -> bool:
    return "env_data_id" in batch.arrays and "episode_step" in batch.arrays


def _names(batch: Batch) -> np.ndarray:
    return np.rec.fromarrays([batch.arrays["env_data_id"], batch.arrays["episode_step"]], _NAME)


def _track(ctx: Any, policy: Policy, batch: Batch) -> None:
    counted = ctx.__dict__.setdefault("_counted", {}).setdefault(policy, [])
    if _has_names(batch):
        for earlier in counted:
            batch = batch[~np.isin(_names(batch), _names(earlier))]
        counted.append(batch)
    if len(batch):
        policy.track_observations(batch)
        if policy.reward_scaler is not None and not policy.reward_scaler.follows_draws:
            policy.track_rewards(batch)


def note_draw(ctx: Any, drawn: list[Batch]) -> None:
    """Remember the rewards that replay holds for these rows, before anything changes them."""
    ctx._drawn_rewards = np.concatenate([to_arrays(part.arrays["reward"]) for part in drawn])


def track_draw(ctx: Any, policy: Policy, batch: Batch) -> None:
    """From the first batch whose rewards are not those that were drawn, scale rewards by the batches themselves."""
    if (scaler := policy.reward_scaler) is None or policy.data_spec.on_policy or policy.data_spec.offline:
        return
    if not scaler.follows_draws:
        drawn = ctx.__dict__.get("_drawn_rewards")
        if drawn is None or _are_among(to_arrays(batch.arrays["reward"]), drawn):
            return
        if not policy.update_count:  # No value has been learned on the scale of the collections.
            scaler.forget()
    scaler.observe_draw(batch)


def _are_among(rewards: np.ndarray, drawn: np.ndarray) -> bool:
    """A middleware may shuffle, drop or repeat rows without changing what they pay."""
    if rewards.shape != drawn.shape:
        return bool(np.isin(rewards, drawn).all())
    return np.array_equal(rewards, drawn) or np.array_equal(np.sort(rewards), np.sort(drawn))
