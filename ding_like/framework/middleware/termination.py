"""Stopping at a budget."""

import math
from collections.abc import Iterator
from typing import SupportsFloat

from ding_like.framework.context import RLContext
from ding_like.framework.declarations import Role, Skippable
from ding_like.framework.experiment import Experiment
from ding_like.utils.errors import PipelineError


class termination_checker(Skippable):
    """Ends the run in the iteration that reaches a limit.

    With no arguments, it takes both limits from the config given to `ding_init`. A training script without this
    middleware still stops at a limit that you set yourself, but not at the limit of a built-in config.
    `ding_like.config` has the rules.
    """

    role = Role.LEARNER
    writes = ("stop_reason",)

    def __init__(self, max_env_step: float | None = None, max_train_iter: float | None = None) -> None:
        if max_env_step is None and max_train_iter is None and Experiment.current is not None:
            max_env_step, max_train_iter = Experiment.current.cfg.max_env_step, Experiment.current.cfg.max_train_iter
        limits = {"env_step": max_env_step, "train_iter": max_train_iter}
        self.limits = {counter: limit for counter, limit in limits.items() if limit is not None}
        if not all(isinstance(limit, SupportsFloat) for limit in self.limits.values()):
            raise PipelineError("termination_checker takes numbers, as in termination_checker(max_env_step=1e5).")
        self.reads = tuple(self.limits)

    def on_start(self, ctx: RLContext) -> None:
        for counter, limit in self.limits.items():
            ctx._run.limits[counter] = min(limit, ctx._run.limits.get(counter, limit))
        self._check(ctx)

    def __call__(self, ctx: RLContext) -> Iterator[None]:
        self._check(ctx)
        yield
        self._check(ctx)

    def quiet_until(self, ctx: RLContext) -> float:
        return self.limits.get("train_iter", math.inf) - 1  # The last update keeps an iteration of its own.

    def _check(self, ctx: RLContext) -> None:
        for counter, limit in self.limits.items():
            if getattr(ctx, counter) >= limit and ctx.stop_reason is None:
                ctx.stop_reason = f"max_{counter}"
