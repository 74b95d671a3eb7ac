"""Updating an off-policy algorithm's normalisers from what it learns from, after the user's middleware has shaped it.

Each collected row counts once. Rewards that are changed after the draw, as RND's and HER's are, count at the update.
"""

from dataclasses import dataclass, field
from itertools import compress

import numpy as np

from ding_like.framework.context import Context
from ding_like.policy.base import Policy
from ding_like.utils.batch import Batch
from ding_like.utils.router import router
from ding_like.utils.tree import to_arrays

Rows = Batch | list[Batch]
_ROW_ID = np.dtype([("env_data_id", np.int64), ("episode_step", np.int64)])


@dataclass
class Pending:
    """The rows of this iteration that normalisers have yet to see, each with its policy."""

    latest: tuple[Policy, Rows] | None = None
    """The collection that is now in the context, where middleware may still change or replace it."""
    earlier: list[tuple[Policy, Batch]] = field(default_factory=list)
    counted: dict[Policy, list[Batch]] = field(default_factory=dict)
    drawn_rewards: np.ndarray | None = None
    """Those of the latest batch, as replay holds them."""
    battle: dict[Policy, Batch] = field(default_factory=dict)
    """What a `BattleCollector` has gathered for each policy."""
    withheld: dict[Policy, Rows] = field(default_factory=dict)
    """Those of its collections that are neither in the context nor counted."""


def pending_in(ctx: Context) -> Pending:
    """Return the iteration's own. Without normalisers nothing asks for one, so the hot paths below only look."""
    pending: Pending = ctx.__dict__.get("_pending") or ctx.__dict__.setdefault("_pending", Pending())
    return pending


def _tracks_collections(policy: Policy) -> bool:
    """An on-policy learner updates its normalisers itself, between its uses of them. Offline, they stay as fitted."""
    return not (policy.data_spec.on_policy or policy.data_spec.offline)


def track_later(ctx: Context, policy: Policy, collected: Rows) -> None:
    has_normalisers = policy.settings.obs_norm or policy.settings.reward_norm
    # A remote collector's normalisers are the learner's, which tracks the collection.
    if has_normalisers and _tracks_collections(policy) and not router.is_worker:
        pending_in(ctx).latest = policy, collected


def set_aside(ctx: Context) -> None:
    """Keep the waiting collection as it stands, before another replaces it. It may yet be merged into that one."""
    if "_pending" in ctx.__dict__ and (pending := pending_in(ctx)).latest is not None:
        (policy, collected), pending.latest = pending.latest, None
        pending.earlier.append((policy, _as_it_stands(ctx, collected)))


def track_now(ctx: Context, pushed: Batch | None = None) -> None:
    """Track the waiting collections that were `pushed`, or, for a script's own pushing, all as they now stand."""
    if "_pending" not in ctx.__dict__:
        return
    pending = pending_in(ctx)
    batch = _as_it_stands(ctx, pending.latest[1]) if pushed is None and pending.latest is not None else pushed
    if batch is not None:
        _track_merged(pending, batch)
    while pushed is None and pending.earlier:
        _track(pending, *pending.earlier.pop(0))


def _track_merged(pending: Pending, batch: Batch) -> None:
    """Track `batch` for the policies whose collections it holds. The other collections go on waiting."""
    latest, pending.latest = pending.latest, None
    if not pending.earlier:
        if latest is not None:
            _track(pending, latest[0], batch)
        return
    collections = pending.earlier if latest is None else [*pending.earlier, (latest[0], Batch.of(latest[1]))]
    merged = _merged_into(batch, [rows for _, rows in collections])
    merged[-1] |= latest is not None and not any(merged)
    for policy in dict.fromkeys(policy for policy, _ in compress(collections, merged)):
        _track(pending, policy, batch)
    pending.earlier = [each for each, is_in in zip(collections, merged, strict=True) if not is_in]


def _as_it_stands(ctx: Context, collected: Rows) -> Batch:
    return Batch.of(next(data for data in (ctx.trajectories, ctx.episodes, collected) if data is not None))


def _merged_into(batch: Batch, collections: list[Batch]) -> list[bool]:
    """Say which collections have rows in `batch`. If it has lost their ids, it holds the newest that fit."""
    if all(map(_has_ids, (batch, *collections))):
        return [bool(np.isin(_row_ids(rows), _row_ids(batch)).any()) for rows in collections]
    return list(np.cumsum([len(rows) for rows in reversed(collections)])[::-1] <= len(batch))


def _has_ids(batch: Batch) -> bool:
    return "env_data_id" in batch.arrays and "episode_step" in batch.arrays


def _row_ids(batch: Batch) -> np.ndarray:
    return np.rec.fromarrays([batch.arrays["env_data_id"], batch.arrays["episode_step"]], _ROW_ID)


def _track(pending: Pending, policy: Policy, batch: Batch) -> None:
    counted = pending.counted.setdefault(policy, [])
    if _has_ids(batch):
        for earlier in counted:
            batch = batch[~np.isin(_row_ids(batch), _row_ids(earlier))]
        counted.append(batch)
    if len(batch):
        policy.track_observations(batch)
        if policy.reward_scaler is not None and not policy.reward_scaler.follows_draws:
            policy.track_rewards(batch)


def note_draw(ctx: Context, drawn: list[Batch]) -> None:
    """Remember the rewards that replay holds for these rows, before anything changes them."""
    pending_in(ctx).drawn_rewards = np.concatenate([to_arrays(part.arrays["reward"]) for part in drawn])


def track_draw(ctx: Context, policy: Policy, batch: Batch) -> None:
    """From the first batch whose rewards are not those that were drawn, scale rewards by the batches themselves."""
    if (scaler := policy.reward_scaler) is None or not _tracks_collections(policy):
        return
    if not scaler.follows_draws:
        drawn = pending_in(ctx).drawn_rewards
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
