"""What the policies that learn from replay share."""

import functools
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import torch

from ding_like.executor.eager import Rows
from ding_like.policy.base import Policy
from ding_like.policy.optim import move_target
from ding_like.policy.updating import FEWEST_IN_SCAN
from ding_like.rl_utils.returns import bootstrap_discount
from ding_like.rl_utils.shapes import require_same_shape
from ding_like.utils.batch import Batch
from ding_like.utils.errors import PipelineError
from ding_like.utils.tree import tree_map


class Prelude(NamedTuple):
    """What the host decides for one update."""

    noise: tuple[np.ndarray, ...] = ()
    """The arguments of `update` after the batch."""
    phase: Mapping[str, bool] = {}
    """Its keywords."""
    target_share: float | None = None
    """How far the host then moves `target_model`, if at all."""


class ReplayPolicy(Policy):
    """Takes one update from each batch. As its preludes depend on no result, many updates can run in one call."""

    def update_columns(self, batch: Batch) -> dict[str, Any]:
        """Return the first argument of `update`. Each row of it depends on that row of the batch alone."""
        return replay_columns(batch, self.settings)

    def prelude(self, done: int, rows: int) -> Prelude:
        """Draw the noise and pick the phase of the update that follows `done` others."""
        return Prelude()

    def learn(self, batch: Batch) -> dict[str, Any]:
        columns = self.update_columns(batch)
        noise, phase, target_share = self.prelude(self.update_count, len(columns["action"]))
        output = self.run_update(columns, *noise, **phase)
        if target_share is not None:
            self.move_target_by(target_share)
        return output

    @property
    def can_loop(self) -> bool:
        return type(self).learn is _STOCK_LEARN and super().can_loop

    def learn_each(self, batches: Batch, steps: int, rows: int, clock: int | None = None) -> Iterator[dict[str, Any]]:
        """Do what `learn` would for `steps` batches of `rows`, given one after another, and yield each one's metrics.

        Observations may be `Rows`. With a `clock`, schedules stand there for the first update, and count updates.
        A call of the executor ends only where the phase changes, or the host moves a target or a schedule.
        """
        columns, first, is_scheduled = self.update_columns(batches), 0, clock is not None and bool(self._schedules)
        preludes = [self.prelude(self.update_count + step, rows) for step in range(steps)]
        for end, (noise, phase, target_share) in enumerate(preludes, 1):
            goes_on = end < steps and (preludes[end].phase, len(preludes[end].noise)) == (phase, len(noise))
            if goes_on and target_share is None and not is_scheduled:
                continue
            if clock is not None:
                self.set_env_step(clock + first)
            if end - first < FEWEST_IN_SCAN:  # As `run_updates` would, but without stacking them first.
                for step in range(first, end):
                    batch = tree_map(functools.partial(_rows_of, slice(step * rows, (step + 1) * rows)), columns)
                    yield self.run_update(batch, *preludes[step].noise, **phase)
            else:
                batch = tree_map(functools.partial(_stacked, slice(first * rows, end * rows), rows), columns)
                noises = map(np.array, zip(*(each.noise for each in preludes[first:end]), strict=True))
                yield from self.run_updates((batch, *noises), dict(phase))
            if target_share is not None:
                self.move_target_by(target_share)
            first = end

    def move_target_by(self, share: float) -> None:
        move_target(self.get_submodule("target_model"), self.model, share)


_STOCK_LEARN = ReplayPolicy.learn


def can_learn_each(policy: Policy) -> bool:
    return isinstance(policy, ReplayPolicy) and policy.can_loop


def _rows_of(span: slice, leaf: Any) -> Any:
    return leaf.table.take(leaf.index[span], 0) if isinstance(leaf, Rows) else leaf[span]


def _stacked(span: slice, rows: int, leaf: Any) -> Any:
    """From batches one after another to some of them, [T, B, ...]."""
    if isinstance(leaf, Rows):
        return Rows(leaf.table, leaf.index[span].reshape(-1, rows))
    return leaf[span].reshape(-1, rows, *leaf.shape[1:])


def replay_columns(batch: Batch, settings: Any) -> dict[str, Any]:
    """Return the inputs of a TD update. Rows that come from no sampler are taken as single steps."""
    arrays = batch.arrays
    reward = arrays["reward"]
    columns = {"obs": arrays["obs"], "action": arrays["action"], "reward": reward, "next_obs": arrays["next_obs"]}
    if "discount" in arrays:
        columns["discount"] = arrays["discount"]
    elif settings.nstep > 1:
        raise PipelineError(
            f"policy.nstep is {settings.nstep}, but these rows are single steps. Draw them with "
            "buffer.draw(size, rng, nstep, gamma), as OffPolicyLearner does, or set policy.nstep=1."
        )
    else:
        terminated = torch.from_numpy(arrays["terminated"])
        columns["discount"] = bootstrap_discount(
            terminated, settings.discount_factor, settings.learn.ignore_done
        ).numpy()
    if vars(settings).get("priority_IS_weight"):  # Pydantic takes a microsecond to find an attribute missing.
        columns["weight"] = arrays["priority_IS"] if "priority_IS" in arrays else np.ones(len(reward), np.float32)
    return columns


def weighted_mean(loss: torch.Tensor, batch: dict[str, Any]) -> torch.Tensor:
    if "weight" not in batch:
        return loss.mean()
    require_same_shape(loss=loss, priority_IS=batch["weight"])
    return (loss * batch["weight"]).mean()
