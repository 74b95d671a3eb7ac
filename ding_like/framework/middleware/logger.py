"""The logger: `metrics.jsonl`, TensorBoard and the progress display."""

import math
import statistics
from collections import deque
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch

from ding_like.config.schema.measures import EPISODE_FIELDS
from ding_like.envs.core.measures import known_mean, measure_columns, measure_statistics
from ding_like.framework.context import RLContext
from ding_like.framework.declarations import Role, Skippable, require_interval
from ding_like.framework.experiment import current_experiment
from ding_like.framework.middleware.progress import ProgressDisplay
from ding_like.framework.run import OpenExperiment
from ding_like.utils.interval import is_due, next_due

_HISTOGRAM = "[histogram]"
_ROW_KEYS = ("kind", "time", "env_step", "train_iter")


class online_logger(Skippable):
    """Writes `metrics.jsonl` and TensorBoard's files in the run's folder, and shows progress.

    It needs `ding_init`, and may go anywhere in the pipeline. `metrics.jsonl` has one JSON object per line, in the
    order of `env_step`. Each has `kind`, `env_step` and `time`: the run's seconds, summed over all resumes. A resume
    drops the lines that were written after its snapshot.

    | `kind` | Further keys | TensorBoard tags |
    |---|---|---|
    | `episode` | `episode_return`, `episode_length`, each measure | `basic/collect_<key>_mean` |
    | `train` | `train_iter`, each output of the update except `priority` | `basic/train_<key>` |
    | `eval` | `train_iter`, `episode_return_{mean,std,min,max}`, the same for each measure | `basic/eval_<key>` |
    | `info` | `train_iter`, the entries of `ctx.info_for_logging` | `info/<key>` |

    The `collect` tags are means of the return and the measures over the last 100 episodes. They are plotted with each
    `train` row, and at the end.

    **Values.** An array is logged as its mean, and a nested dict as `outer/inner`. NaN and infinity become `null` in
    JSON. Text goes to JSON only. A key that every row has, such as `time`, becomes `time_`. A key `[histogram]name`
    becomes the TensorBoard histogram `name`.

    **Measures** are the entries of `env.info_keys`. They work with every env manager and on Ray, and in a game each
    seat has its own values. A step that lacks an entry is skipped, and has 0 in the batch's column. If a whole episode
    lacks it, its `sum` is 0. Its other reductions are `null`, and are left out of the mean over episodes.

    **Progress.** A terminal shows a bar with steps per second, returns and the time left. A pipe gets the same as a
    line every 5 seconds. `runtime.progress=false` turns both off.

    Args:
        record_train_iter: Plot against updates as well as env steps. Each tag becomes two, which end in `-env_step` and
            `-train_iter`.
        train_show_freq: The number of updates between `train` rows. A row describes its iteration's last update.
    """

    role = Role.LEARNER
    reads: Sequence[str] = ("env_step",)
    counters: Sequence[str] = ("env_step", "train_iter")
    state = ("logged_iter", "recent_returns", "recent_measures", "unplotted")

    def __init__(self, record_train_iter: bool = False, train_show_freq: int = 100) -> None:
        self.experiment: OpenExperiment = current_experiment(type(self).__name__)
        self.record_train_iter = record_train_iter
        self.every = require_interval(self, "train_show_freq", train_show_freq)
        self.logged_iter, self._eval_iter_seen, self._was_called = -1, -1, False
        self._has_iterated, self._logged_before = False, dict[str, Any]()
        self._info_seen: object = None
        self.recent_returns: deque[float] = deque(maxlen=100)
        self.recent_measures: deque[dict[str, float]] = deque(maxlen=100)
        self.unplotted = 0
        """Episodes since TensorBoard last got a mean of the recent returns."""
        self.display = ProgressDisplay(self.experiment.cfg.runtime.progress, self.counters)

    def on_start(self, ctx: RLContext) -> None:
        self.experiment = ctx._run.experiment or current_experiment(type(self).__name__)  # It may be a later run.
        self._eval_iter_seen, self._has_iterated = ctx.last_eval_iter, False
        self._logged_before = self.experiment.ending or {}
        self.display.start(ctx)

    def __call__(self, ctx: RLContext) -> None:
        self._was_called = True

    def on_iteration_end(self, ctx: RLContext) -> None:
        if not self._was_called:  # A middleware that holds this one chose to skip it.
            return
        self._was_called, self._has_iterated = False, True
        # Rows stay in the order of their env steps, whether the evaluator is before the collector or after it.
        evaluated, axis = ctx.eval_value > -math.inf, self.counters[0]
        evaluated_first = evaluated and self._steps(ctx, ctx.eval_output)[axis] < self._steps(ctx)[axis]
        if evaluated_first:
            self._log_evaluation(ctx)
        for episode in getattr(ctx, "finished_episodes", ()):
            self._log_episode(episode)
        if ctx.faults:
            self._log_faults(ctx)
        if is_due(ctx.train_iter, self.logged_iter, self.every):
            self._log_update(ctx)
        if ctx.info_for_logging:
            self._log_info(ctx)
        if evaluated and not evaluated_first:
            self._log_evaluation(ctx)
        self.display.update(ctx, self.recent_returns)

    def quiet_until(self, ctx: RLContext) -> float:
        return next_due(self.logged_iter, self.every)

    def take_evaluation(self, ctx: RLContext) -> None:
        """Log a result that a remote evaluator delivers between the last iteration and the final evaluation."""
        self._log_evaluation(ctx)

    def take_info(self, ctx: RLContext) -> None:
        """Log what middleware and hooks have added since the last iteration."""
        if ctx.info_for_logging and ctx.info_for_logging is not self._info_seen and self._is_the_end(ctx):
            self._log_info(ctx)

    def _is_the_end(self, ctx: RLContext) -> bool:
        """An unbroken run logs nothing where this one was interrupted, and a finished run has logged its end."""
        return ctx.stop_reason != "interrupted" and (self._has_iterated or ctx.eval_value > -math.inf)

    def on_finish(self, ctx: RLContext) -> None:
        if ctx.eval_value > -math.inf and ctx.last_eval_iter != self._eval_iter_seen:
            self._log_evaluation(ctx)
        if self._is_the_end(ctx):
            self._plot_returns(ctx)
        self.display.update(ctx, self.recent_returns, last=True)
        self.display.close()

    def on_close(self) -> None:
        self.display.close()

    def _log_episode(self, episode: Mapping[str, Any]) -> None:
        row = {name: episode[name] for name in episode if name != "info"}
        self.experiment.metrics.write_row("episode", row)
        self.recent_returns.append(row["episode_return"])
        self.recent_measures.append(
            {
                name: float(value)
                for name, value in row.items()
                if name not in EPISODE_FIELDS and isinstance(value, float)
            }
        )
        self.unplotted += 1

    def _log_faults(self, ctx: RLContext) -> None:
        ctx.keep("env_faults")
        for text in ctx.faults:
            ctx.env_faults += 1
            self._log("fault", "basic/", self._steps(ctx), {"env_faults": ctx.env_faults, "message": text})

    def _log_update(self, ctx: RLContext) -> None:
        outputs = ctx.train_output if isinstance(ctx.train_output, list) else [ctx.train_output]
        if outputs and (last := outputs[-1]) is not None:
            self.logged_iter = ctx.train_iter
            values = last if isinstance(last, Mapping) else {"output": last}
            values = {key: value for key, value in values.items() if key != "priority"}
            self._log("train", "basic/train_", self._steps(ctx), values)
            self._plot_returns(ctx)

    def _log_info(self, ctx: RLContext) -> None:
        self._info_seen = ctx.info_for_logging
        self._log("info", "info/", self._steps(ctx), ctx.info_for_logging)

    def _log_evaluation(self, ctx: RLContext) -> None:
        self._eval_iter_seen = ctx.last_eval_iter
        if self._logged_before:  # A run that is given a larger budget may repeat what it ended with.
            at, score = self._logged_before["last_eval_iter"], self._logged_before["last_eval_value"]
            if 0 <= ctx.last_eval_iter < at or (ctx.last_eval_iter, ctx.eval_value) == (at, score):
                return
        values = {"episode_return_mean": ctx.eval_value}
        for name in ("std", "min", "max"):
            if ctx.has_attr(f"eval_value_{name}"):
                values[f"episode_return_{name}"] = getattr(ctx, f"eval_value_{name}")
        measures = ctx.eval_output.get("measures", {})
        values |= measure_statistics({name: np.array(each, float) for name, each in measures.items()})
        if "replaced_episodes" in (output := ctx.eval_output):
            values |= {"env_faults": len(output["faults"]), "replaced_episodes": output["replaced_episodes"]}
        self._log("eval", "basic/eval_", self._steps(ctx, ctx.eval_output), values)

    def _steps(self, ctx: RLContext, earlier: Mapping[str, Any] | None = None) -> dict[str, int]:
        return {counter: int((earlier or {}).get(counter, getattr(ctx, counter))) for counter in self.counters}

    def _plot_returns(self, ctx: RLContext) -> None:
        if self.unplotted:
            self.unplotted = 0
            means = {"episode_return": statistics.fmean(self.recent_returns)}
            for name, values in measure_columns(self.recent_measures).items():
                means[name] = known_mean(values)
            self._plot(self._steps(ctx), {f"basic/collect_{name}_mean": mean for name, mean in means.items()})

    def _log(self, kind: str, prefix: str, steps: dict[str, int], values: Mapping[str, Any]) -> None:
        row, plots = _split(values)
        row = {f"{name}_" if name in _ROW_KEYS else name: value for name, value in row.items()}
        self.experiment.metrics.write_row(kind, steps | row)
        self._plot(steps, {prefix * (type(value) is not np.ndarray) + name: value for name, value in plots.items()})

    def _plot(self, steps: dict[str, int], values: Mapping[str, Any]) -> None:
        axes = {f"-{name}": step for name, step in steps.items()} if self.record_train_iter else {"": steps["env_step"]}
        for suffix, step in axes.items():
            self.experiment.metrics.write_summary(step, {tag + suffix: value for tag, value in values.items()})


class offline_logger(online_logger):
    """`online_logger` for a run without env steps. It plots against updates, and each tag ends in `-train_iter`."""

    reads = counters = ("train_iter",)

    def __init__(self, train_show_freq: int = 100) -> None:
        super().__init__(True, train_show_freq)


def _split(values: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return what goes to the JSON row and what goes to TensorBoard. An array is logged as its mean."""
    row: dict[str, Any] = {}
    plots: dict[str, Any] = {}
    for key, value in values.items():
        name = str(key)
        if value is None:
            continue
        if type(value) is float and not name.startswith(_HISTOGRAM):
            row[name] = plots[name] = value
            continue
        if isinstance(value, Mapping):
            inner_row, inner_plots = _split({f"{name}/{part}": item for part, item in value.items()})
            row, plots = row | inner_row, plots | inner_plots
            continue
        if (array := _as_numbers(value)) is None:
            row[name] = str(value)
        elif name.startswith(_HISTOGRAM):
            plots[name.removeprefix(_HISTOGRAM)] = array.reshape(-1)
        elif array.size:
            row[name] = plots[name] = array.item() if array.size == 1 else float(array.mean())
    return row, plots


def _as_numbers(value: object) -> np.ndarray | None:
    if isinstance(value, torch.Tensor):
        return value.detach().cpu().double().numpy()
    if isinstance(value, list | tuple | deque):
        value = [_as_numbers(item) if isinstance(item, torch.Tensor) else item for item in value]
    try:
        array = np.asarray(value)
    except ValueError:  # It is ragged.
        return None
    return array if array.dtype.kind in "biuf" else None
