"""`ctx.run`: what the middleware of one task share for a whole run."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol, Self

from ding_like.utils.errors import PipelineError

if TYPE_CHECKING:
    from gymnasium import Space

    from ding_like.config.tree import CompleteConfig
    from ding_like.envs import VecEnv
    from ding_like.framework.metrics import MetricsLog


class OpenExperiment(Protocol):
    """What middleware may use of the run that `ding_init` opened."""

    cfg: "CompleteConfig"
    resumed: bool
    metrics: "MetricsLog"
    ending: Any
    """The last evaluation of the run that is being resumed, if that run had finished."""

    @property
    def folder(self) -> Path: ...

    @property
    def inexact(self) -> list[str]:
        """Why this run may differ from one that was never stopped."""

    @property
    def save(self) -> Callable[..., None]:
        """`save(ctx, members)` takes a snapshot now."""


@dataclass(eq=False)
class Run:
    """What all middleware share during one `task.run()`. Read it as `ctx.run`.

    It is never saved or sent to another process, and `task.stop()` empties it.
    """

    experiment: OpenExperiment | None = None
    """The run's `folder`, its `cfg`, and whether it is `resumed`. `None` without `ding_init`."""
    stages: Sequence[object] = ()
    """The pipeline's middleware, in order. Empty on Ray, or after `task.use_wrapper`."""
    last_step: float = math.inf
    """The `total_step` of the last iteration that `task.run(max_step)` allows."""
    is_finishing: Callable[[], bool] = bool
    """Returns the task's `finish`."""
    limits: dict[str, float] = field(default_factory=dict)
    """The `env_step` and `train_iter` at which `termination_checker` stops the run. Complete after `on_start`."""
    envs: "dict[VecEnv, str | None]" = field(default_factory=dict)
    """Each manager that is stepped, with the role of its middleware."""
    spaces: "tuple[Space, Space] | None" = None
    """The observation and action spaces of the built-in collector's env, from that collector's `on_start` on."""
    fetchers: list[Callable[..., None]] = field(default_factory=list)
    """Internal: the `serve` methods of the dataset fetchers that are waiting for a trainer."""
    served: list[Callable[..., None]] = field(default_factory=list)
    """Internal: the `serve` methods that the latest trainer took from `fetchers`."""
    joined_batches: int = 1
    """Internal: how many batches the fetcher has joined in `ctx.train_data`, for the trainer after it."""

    @property
    def training_envs(self) -> "VecEnv":
        """The first collector's env manager, for `call`, `get_attr` and `set_attr`."""
        return self._envs_of("collector")

    @property
    def eval_envs(self) -> "VecEnv":
        """The first evaluator's env manager."""
        return self._envs_of("evaluator")

    def _envs_of(self, role: str) -> "VecEnv":
        for envs, owner in self.envs.items():
            if owner == role:
                return envs
        raise PipelineError(
            f"No {role} has started to step envs in this process. On Ray, give the middleware "
            f"`role = Role.{role.upper()}`."
        )

    def clear(self) -> None:
        """Drop all references, so that a context that outlives its task does not keep buffers in memory."""
        vars(self).update(vars(Run()))

    def __deepcopy__(self, memo: object) -> Self:
        return self  # A copy of a context belongs to the same run.

    def __reduce__(self) -> tuple[type[Self], tuple[()]]:
        return type(self), ()  # A pickled context leaves the open files and envs behind.
