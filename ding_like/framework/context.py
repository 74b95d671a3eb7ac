"""Contexts: what the middleware of one iteration say to each other."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar, Self

from torch import Tensor, nn

from ding_like.framework.run import Run
from ding_like.utils.batch import Batch
from ding_like.utils.state import State
from ding_like.utils.tree import Columns, to_tensors

__all__ = ["Context", "OfflineRLContext", "OnlineRLContext", "RLContext"]


class _OccasionalKeys:
    """Stock keys that only some iterations have. They are no fields, so that making a context stays cheap."""

    eval_value_min: float
    eval_value_max: float
    eval_value_std: float
    """These three are set by an evaluation that played episodes."""
    evaluated: tuple[nn.Module | None, State] = (None, {})
    """The policy that this iteration evaluated, and its weights at that time."""
    nstep: int | None = None
    """Set by `nstep_reward_enhancer`."""
    warming_up: bool = False
    """True until `random_collect_size` env steps are made. Learners from replay wait for that."""
    faults: Sequence[str] = ()
    """A sentence for each fault that the collectors' envs have survived in this iteration."""
    env_faults: int = 0
    """How many they have survived in the run. The logger counts them."""


class _SharedRun:
    """`ctx.run`. A user's own key of that name hides it, so the stock middleware read `ctx._run`."""

    def __get__(self, ctx: "Context | None", owner: type | None = None) -> Run:
        return Run() if ctx is None else ctx._run


@dataclass
class Context(_OccasionalKeys):
    """Lives for one iteration. Any attribute may be set, and only the kept ones reach the next iteration."""

    _always_kept: ClassVar[frozenset[str]] = frozenset()
    run = _SharedRun()
    """What the middleware share for the whole run: its folder, its limits and its pipeline."""

    total_step: int = 0
    stop_reason: str | None = field(default=None, kw_only=True)
    """Set this to end the run after the current iteration."""

    def __post_init__(self) -> None:
        """For subclasses, which call `keep` here."""

    @functools.cached_property
    def _run(self) -> Run:
        return Run()

    def keep(self, *keys: str) -> None:
        """Carry these keys into every later iteration, and into snapshots."""
        self._kept = self.kept_keys.union(keys)

    @property
    def kept_keys(self) -> frozenset[str]:
        return vars(self).get("_kept", self._always_kept)

    def kept_values(self) -> dict[str, Any]:
        return {key: getattr(self, key) for key in self.kept_keys if self.has_attr(key)}

    def renew(self) -> Self:
        """Return the context of the next iteration."""
        fresh = type(self)()
        old, new = self.__dict__, fresh.__dict__
        new["_kept"] = kept = old.get("_kept", self._always_kept)
        new["_run"] = self._run
        for key in kept:
            if key in old:
                new[key] = old[key]
            elif self.has_attr(key):
                new[key] = getattr(self, key)
        fresh.total_step = self.total_step + 1
        return fresh

    def has_attr(self, key: str) -> bool:
        return hasattr(self, key) and (key != "run" or self.run is not self._run)

    if TYPE_CHECKING:

        def __getattr__(self, key: str) -> Any: ...
        def __setattr__(self, key: str, value: object) -> None: ...


@dataclass
class RLContext(Context):
    """What the online and the offline context share. `X | Any` is an `X` unless your own middleware put it there."""

    _always_kept = frozenset({"train_iter", "last_eval_iter", "last_eval_value", "wandb_url"})

    train_iter: int = 0
    train_data: Batch | Any = None
    train_output: dict[str, Any] | Any = None
    """The metrics of the update, or a list of them if there were several."""
    eval_value: float = -math.inf
    """Finite only in an iteration that evaluated."""
    last_eval_iter: int = -1
    last_eval_value: float = -math.inf
    eval_output: dict[str, Any] = field(default_factory=dict)
    info_for_logging: dict[str, Any] = field(default_factory=dict)
    wandb_url: str = ""


class _AsTensors:
    """A field that `defer_tensors` can fill with arrays. Few iterations read it, so they become tensors only then."""

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __get__(self, ctx: "OnlineRLContext | None", owner: type | None = None) -> Any:
        if ctx is None or self.name not in (arrays := ctx._arrays):
            return None
        return vars(ctx).setdefault(self.name, to_tensors(arrays[self.name]))


def defer_tensors(ctx: Context, arrays: Columns) -> None:
    """Set `obs` and `action` from trees of arrays."""
    values = ctx.__dict__
    for name in arrays:
        if type(ctx) is OnlineRLContext:
            values.pop(name, None)
        else:  # A user's class may have its own fields.
            setattr(ctx, name, to_tensors(arrays[name]))
    values["_arrays"] = arrays


@dataclass
class OnlineRLContext(RLContext):
    """The context of a run that collects from envs."""

    _always_kept = RLContext._always_kept | {"env_step", "env_episode"}
    _arrays: ClassVar[Columns] = {}

    env_step: int = 0
    env_episode: int = 0
    collect_kwargs: dict[str, Any] = field(default_factory=dict)
    obs: Tensor | Any = _AsTensors()
    action: Tensor | Any = _AsTensors()
    inference_output: Columns | Any = None
    """These three are of the collector's last step."""
    trajectories: Batch | None = None
    episodes: list[Batch] | None = None
    trajectory_end_idx: list[int] = field(default_factory=list)
    """The last row of each env's part of `trajectories`."""
    finished_episodes: list[dict[str, Any]] = field(default_factory=list)
    """`env_step`, `episode_return` `episode_length`, measures and last `info` of each episode that ended just now."""


@dataclass
class OfflineRLContext(RLContext):
    """The context of a run that learns from a dataset."""

    _always_kept = RLContext._always_kept | {"trained_env_step", "train_epoch"}

    trained_env_step: int = 0
    train_epoch: int = 0


def counters(ctx: RLContext) -> dict[str, int]:
    """Return `env_step` and `train_iter`, as checkpoints and evaluations record them. Offline, the first is 0."""
    return {"env_step": int(getattr(ctx, "env_step", 0)), "train_iter": int(ctx.train_iter)}
