"""What the policies that learn from replay share."""

import functools
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple, TypeGuard

import numpy as np
from torch import Tensor

from ding_like.config.schema import OffPolicyConfig, PolicyConfig, Schedule
from ding_like.executor.eager import Held, Phase, Rows
from ding_like.policy.base import Policy
from ding_like.policy.interface import ConfigT
from ding_like.policy.optim import Optimizer, move_target
from ding_like.policy.optimizers import make_optimizer
from ding_like.policy.sequences import one_step_discount
from ding_like.policy.updating import FEWEST_IN_SCAN, FINITE_LOSS, UPDATES_BETWEEN_CHECKS
from ding_like.rl_utils.shapes import require_same_shape
from ding_like.utils import stopwatch
from ding_like.utils.batch import Batch
from ding_like.utils.errors import PipelineError
from ding_like.utils.tree import Columns, tree_map


class UpdatePlan(NamedTuple):
    """What is decided in Python before one traced update."""

    noise: tuple[np.ndarray, ...] = ()
    """The arguments of `update` after the batch."""
    phase: Mapping[str, bool] = {}
    """Its keywords."""
    target_share: float | None = None
    """How far `target_model` moves after it, outside the traced step, if at all."""


class ReplayPolicy(Policy[ConfigT]):
    """Takes one update from each batch. As their plans depend on no result, many updates can run in one call."""

    def update_columns(self, batch: Batch) -> Columns:
        """Return the first argument of `update`. Each row of it depends on that row of the batch alone."""
        return replay_columns(batch, self.settings)

    def plan_update(self, update_count: int, rows: int) -> UpdatePlan:
        """Draw the noise and pick the phase of the update that follows `update_count` others."""
        return UpdatePlan()

    def optimizer_for(self, parameters: Iterable[Tensor], rate: float | Schedule) -> Optimizer:
        """Return a network's optimiser."""
        return make_optimizer(self.settings.learn, parameters, rate)

    def learn(self, batch: Batch) -> Columns:
        columns = self.update_columns(batch)
        noise, phase, target_share = self.plan_update(self.update_count, len(columns["action"]))
        output = self.run_update(columns, *noise, **phase)
        if target_share is not None:
            self.move_target_by(target_share)
        return output

    @property
    def can_loop(self) -> bool:
        return type(self).learn is _STOCK_LEARN and super().can_loop

    def learn_each(self, batches: Batch, steps: int, rows: int, clock: int | None = None) -> Iterator[Columns]:
        """Do what `learn` would for `steps` batches of `rows`, given one after another, and yield each one's metrics.

        Observations may be `Rows`. With a `clock`, schedules stand there for the first update, and count updates.
        A call of the executor ends only at an update with a `target_share`.
        """
        columns, first = self.update_columns(batches), 0
        plans = [self.plan_update(self.update_count + step, rows) for step in range(steps)]
        for end, (_, _, target_share) in enumerate(plans, 1):
            if end < steps and target_share is None:
                continue
            groups: dict[tuple[object, ...], list[int]] = {}
            for step, (noise, phase, _) in enumerate(plans[first:end]):
                groups.setdefault((len(noise), *phase.items()), []).append(step)
            if end - first < FEWEST_IN_SCAN * len(groups):
                for step in range(first, end):
                    if clock is not None:
                        self.set_env_step(clock + step)
                    batch = tree_map(functools.partial(_rows_of, slice(step * rows, (step + 1) * rows)), columns)
                    yield self.run_update(batch, *plans[step].noise, **plans[step].phase)
            else:
                phases = [_phase(columns, rows, plans, first, group) for group in groups.values()]
                yield from self._run_phases(phases, end - first, None if clock is None else clock + first)
            if target_share is not None:
                self.move_target_by(target_share)
            first = end

    def learn_in_place(self, batch: Batch) -> Iterator[Columns]:
        """At each step, do what `learn` would with the rows that the batch's arrays then hold, and yield the metrics.

        The next step may overwrite the arrays among those.
        """
        columns, held = self.update_columns(batch), dict[tuple[object, ...], Held]()
        rows = len(columns["action"])
        while True:
            if not held or not self.update_count % UPDATES_BETWEEN_CHECKS:
                self._before_updates(1)
            noise, phase, target_share = self.plan_update(self.update_count, rows)
            if (key := (len(noise), *phase.items())) not in held:
                held[key] = self.executor.hold(self, "update", dict(phase), True)
            output = self._counted(held[key]((columns, *noise), True))
            if target_share is not None:
                self.move_target_by(target_share)
            yield output

    def _run_phases(self, phases: list[Phase], steps: int, clock: int | None) -> Iterator[Columns]:
        self._before_updates(steps)
        clocks = range(0) if clock is None else range(clock, clock + steps)
        moving = {each: [each.at(now, self.max_env_step) for now in clocks] for each in self._schedules if clocks}
        schedules, start = [(each.value, values) for each, values in moving.items()], stopwatch.clock()
        outputs = self.executor.scan_phases(self, "update", phases, schedules, FINITE_LOSS)
        stopwatch.SECONDS["updates"] += stopwatch.clock() - start
        for step, output in enumerate(outputs):
            for schedule, values in moving.items():
                schedule.current = values[step]
            yield self._counted(output)

    def move_target_by(self, share: float) -> None:
        move_target(self.get_submodule("target_model"), self.model, share)


_STOCK_LEARN = ReplayPolicy.learn


def can_learn_each(policy: Policy) -> TypeGuard[ReplayPolicy]:
    return isinstance(policy, ReplayPolicy) and policy.can_loop


def _rows_of(span: slice, leaf: np.ndarray | Rows) -> np.ndarray:
    return leaf.table.take(leaf.index[span], 0) if isinstance(leaf, Rows) else leaf[span]


def _phase(columns: Columns, rows: int, plans: list[UpdatePlan], first: int, steps: list[int]) -> Phase:
    """Gather the inputs of some steps of a loop that begins at the batch `first`."""
    chosen = np.array(steps) + first

    def stacked(leaf: np.ndarray | Rows) -> np.ndarray | Rows:
        return Rows(leaf.table, by_step(leaf.index)) if isinstance(leaf, Rows) else by_step(leaf)

    def by_step(leaf: np.ndarray) -> np.ndarray:
        batches = leaf[: len(plans) * rows].reshape(len(plans), rows, *leaf.shape[1:])
        is_one_span = steps[-1] - steps[0] < len(steps)  # A slice copies nothing.
        return batches[chosen[0] : chosen[-1] + 1] if is_one_span else batches[chosen]

    noises = map(np.array, zip(*(plans[step].noise for step in chosen), strict=True))
    return Phase(steps, (tree_map(stacked, columns), *noises), dict(plans[chosen[0]].phase))


def replay_columns(batch: Batch, settings: PolicyConfig) -> Columns:
    """Return the inputs of a TD update. Rows that come from no sampler are taken as single steps."""
    arrays = batch.arrays
    reward = arrays["reward"]
    columns = {"obs": arrays["obs"], "action": arrays["action"], "reward": reward, "next_obs": arrays["next_obs"]}
    if "discount" in arrays:
        columns["discount"] = arrays["discount"]
    elif (nstep := getattr(settings, "nstep", 1)) > 1:
        raise PipelineError(
            f"policy.nstep is {nstep}, but these rows are single steps. Draw them with "
            "buffer.draw(size, rng, nstep, gamma), as OffPolicyLearner does, or set policy.nstep=1."
        )
    else:
        columns["discount"] = one_step_discount(batch, settings)
    if isinstance(settings, OffPolicyConfig) and settings.priority_IS_weight:
        columns["weight"] = arrays["priority_IS"] if "priority_IS" in arrays else np.ones(len(reward), np.float32)
    return columns


def weighted_mean(loss: Tensor, batch: Columns) -> Tensor:
    if "weight" not in batch:
        return loss.mean()
    require_same_shape(loss=loss, priority_IS=batch["weight"])
    return (loss * batch["weight"]).mean()
