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
    """Built-in keys that only some iterations have. They are no fields, so that making a context stays cheap."""

    eval_value_min: float
    """The lowest return of this iteration's evaluation. Set only if that played episodes."""
    eval_value_max: float
    """The highest return of that evaluation."""
    eval_value_std: float
    """The standard deviation of that evaluation's returns."""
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
    """The data of one iteration, which every middleware receives as `ctx`.

    You may set any attribute. Each iteration gets a new context, with only `total_step` and the attributes given to
    `keep` carried over. Annotate the argument, as in `def bonus(ctx: OnlineRLContext)`, and your editor completes the
    built-in attributes.
    """

    _always_kept: ClassVar[frozenset[str]] = frozenset()
    run = _SharedRun()
    """The `Run`: what all middleware share, such as the run's folder. Setting your own `ctx.run` hides it."""

    total_step: int = 0
    """The number of this iteration, counted from 0."""
    stop_reason: str | None = field(default=None, kw_only=True)
    """Set this to end the run after the current iteration."""

    def __post_init__(self) -> None:
        """For subclasses, which call `keep` here."""

    @functools.cached_property
    def _run(self) -> Run:
        return Run()

    def keep(self, *keys: str) -> None:
        """Carry these attributes into every later iteration, and restore them on a resume.

        They may hold the same values as `Middleware.state`.
        """
        self._kept = self.kept_keys.union(keys)

    @property
    def kept_keys(self) -> frozenset[str]:
        """The names of the attributes that reach the next iteration."""
        return vars(self).get("_kept", self._always_kept)

    def kept_values(self) -> dict[str, Any]:
        """Return the kept attributes by name."""
        return {key: getattr(self, key) for key in self.kept_keys if self.has_attr(key)}

    def renew(self) -> Self:
        """Return the next iteration's context, with the kept attributes and `total_step + 1`."""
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
        """Return whether the context has this attribute."""
        return hasattr(self, key) and (key != "run" or self.run is not self._run)

    if TYPE_CHECKING:

        def __getattr__(self, key: str) -> Any: ...
        def __setattr__(self, key: str, value: object) -> None: ...


@dataclass
class RLContext(Context):
    """The base of the online and offline contexts.

    `train_iter`, `last_eval_iter`, `last_eval_value` and `wandb_url` last for the whole run. The other attributes are
    reset in each iteration.
    """

    _always_kept = frozenset({"train_iter", "last_eval_iter", "last_eval_value", "wandb_url"})

    train_iter: int = 0
    """The number of gradient updates so far."""
    train_data: Batch | Any = None
    """The training batch, or `None` if there is none yet."""
    train_output: dict[str, Any] | Any = None
    """The metrics of the update, or a list of them if there were several."""
    eval_value: float = -math.inf
    """The score of this iteration's evaluation, usually the mean return. `-inf` if there was none."""
    last_eval_iter: int = -1
    """The `train_iter` of the latest evaluation."""
    last_eval_value: float = -math.inf
    """The score of the latest evaluation."""
    eval_output: dict[str, Any] = field(default_factory=dict)
    """The details of this iteration's evaluation.

    | Key | Holds |
    |---|---|
    | `episode_return`, `episode_length`, `episode_info` | Lists, with an entry for each episode |
    | `measures` | Such a list for each of `env.info_keys`, as in `["measures"]["cost"]` |
    | `cut_episodes` | How many episodes were stopped at `env.max_eval_episode_steps` |
    | `env_step`, `train_iter` | The counters when the evaluation ran |
    | `output` | The policy's last output |
    """
    info_for_logging: dict[str, Any] = field(default_factory=dict)
    """Your own metrics. The logger writes them at the end of the iteration."""
    wandb_url: str = ""
    """Set by `wandb_logger`: the run's page or, offline, the `file://` address of the folder for `wandb sync`."""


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
    """The context of a run that steps envs.

    `env_step` and `env_episode` last for the whole run. The other attributes are reset in each iteration.
    """

    _always_kept = RLContext._always_kept | {"env_step", "env_episode"}
    _arrays: ClassVar[Columns] = {}

    env_step: int = 0
    """The number of training steps so far, over all envs."""
    env_episode: int = 0
    """The number of training episodes that have ended."""
    collect_kwargs: dict[str, Any] = field(default_factory=dict)
    """Keyword arguments for the exploring policy, such as `eps`."""
    obs: Tensor | Any = _AsTensors()
    """The observations of the collector's last step."""
    action: Tensor | Any = _AsTensors()
    """The actions of the collector's last step."""
    inference_output: Columns | Any = None
    """The policy's whole output at the collector's last step."""
    trajectories: Batch | None = None
    """The new rollout. It exists from the collector until `data_pusher` or `gae_estimator` takes it."""
    episodes: list[Batch] | None = None
    """Whole episodes, which `EpisodeCollector` gives in place of `trajectories`."""
    trajectory_end_idx: list[int] = field(default_factory=list)
    """The last row of each env's part of `trajectories`."""
    finished_episodes: list[dict[str, Any]] = field(default_factory=list)
    """A dict for each episode that ended in this iteration.

    It has `env_step`, `episode_return`, `episode_length`, each of `env.info_keys`, and the last step's `info`.
    """


@dataclass
class OfflineRLContext(RLContext):
    """The context of a run that learns from a dataset."""

    _always_kept = RLContext._always_kept | {"trained_env_step", "train_epoch"}

    trained_env_step: int = 0
    """The number of transitions trained on so far. It lasts for the whole run."""
    train_epoch: int = 0
    """The number of passes over the dataset so far. It lasts for the whole run."""


def counters(ctx: RLContext) -> dict[str, int]:
    """Return `env_step` and `train_iter`, as checkpoints and evaluations record them. Offline, the first is 0."""
    return {"env_step": int(getattr(ctx, "env_step", 0)), "train_iter": int(ctx.train_iter)}
