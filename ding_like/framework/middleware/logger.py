"""The logger: `metrics.jsonl`, TensorBoard and the progress display."""

import math
import statistics
from collections import deque
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import torch

from ding_like.framework.context import OnlineRLContext
from ding_like.framework.declarations import Middleware
from ding_like.framework.experiment import current_experiment
from ding_like.framework.middleware.progress import ProgressDisplay
from ding_like.utils.interval import is_due

_HISTOGRAM = "[histogram]"


class online_logger(Middleware):
    """Logs each episode and evaluation, `ctx.info_for_logging`, and the last update every `train_show_freq` updates.

    It works in its second half, so it may stand anywhere.
    """

    reads = ("env_step",)
    state = ("logged_iter", "recent_returns", "unplotted")

    def __init__(self, record_train_iter: bool = False, train_show_freq: int = 100) -> None:
        self.experiment = current_experiment("online_logger")
        self.record_train_iter, self.every = record_train_iter, train_show_freq
        self.logged_iter, self._eval_iter_seen = -1, -1
        self.recent_returns: deque[float] = deque(maxlen=100)
        self.unplotted = 0
        """Episodes since TensorBoard last got a mean of the recent returns."""
        self.display = ProgressDisplay(self.experiment.limits, self.experiment.cfg.runtime.progress)

    def on_start(self, ctx: OnlineRLContext) -> None:
        self._eval_iter_seen = ctx.last_eval_iter
        self.display.start(ctx)

    def __call__(self, ctx: OnlineRLContext) -> Iterator[None]:
        yield
        # Rows stay in the order of their env steps, whether the evaluator stands before the collector or after it.
        evaluated = ctx.eval_value > -math.inf
        evaluated_first = evaluated and ctx.eval_output.get("env_step", ctx.env_step) < ctx.env_step
        if evaluated_first:
            self._log_evaluation(ctx)
        for episode in ctx.finished_episodes:
            self.experiment.metrics.write_row("episode", episode)
            self.recent_returns.append(episode["episode_return"])
            self.unplotted += 1
        if ctx.train_output and is_due(ctx.train_iter, self.logged_iter, self.every):
            self.logged_iter = ctx.train_iter
            last = ctx.train_output[-1] if isinstance(ctx.train_output, list) else ctx.train_output
            self._log("train", "basic/train_", ctx.env_step, ctx.train_iter, last)
            self._plot_returns(ctx)
        if ctx.info_for_logging:
            self._log("info", "info/", ctx.env_step, ctx.train_iter, ctx.info_for_logging)
        if evaluated and not evaluated_first:
            self._log_evaluation(ctx)
        self.display.update(ctx, self.recent_returns)

    def on_finish(self, ctx: OnlineRLContext) -> None:
        if ctx.eval_value > -math.inf and ctx.last_eval_iter != self._eval_iter_seen:
            self._log_evaluation(ctx)
        self._plot_returns(ctx)
        self.display.update(ctx, self.recent_returns, last=True)
        self.display.close()

    def on_close(self) -> None:
        self.display.close()

    def _log_evaluation(self, ctx: OnlineRLContext) -> None:
        self._eval_iter_seen = ctx.last_eval_iter
        values = {"episode_return_mean": ctx.eval_value}
        for name in ("std", "min", "max"):
            if ctx.has_attr(f"eval_value_{name}"):
                values[f"episode_return_{name}"] = getattr(ctx, f"eval_value_{name}")
        steps = (ctx.eval_output.get(counter, getattr(ctx, counter)) for counter in ("env_step", "train_iter"))
        self._log("eval", "basic/eval_", next(steps), next(steps), values)

    def _plot_returns(self, ctx: OnlineRLContext) -> None:
        if self.unplotted:
            self.unplotted = 0
            mean = statistics.fmean(self.recent_returns)
            self._plot(ctx.env_step, ctx.train_iter, {"basic/collect_episode_return_mean": mean})

    def _log(self, kind: str, prefix: str, env_step: int, train_iter: int, values: Mapping[str, Any]) -> None:
        row, plots = _split(values)
        self.experiment.metrics.write_row(kind, {"env_step": int(env_step), "train_iter": int(train_iter)} | row)
        self._plot(
            env_step, train_iter, {prefix * (np.ndim(value) == 0) + name: value for name, value in plots.items()}
        )

    def _plot(self, env_step: int, train_iter: int, values: Mapping[str, Any]) -> None:
        clocks = {"-env_step": env_step, "-train_iter": train_iter} if self.record_train_iter else {"": env_step}
        for suffix, step in clocks.items():
            self.experiment.metrics.write_summary(int(step), {tag + suffix: value for tag, value in values.items()})


def _split(values: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return what goes to the JSON row and what goes to TensorBoard. An array is logged as its mean."""
    row: dict[str, Any] = {}
    plots: dict[str, Any] = {}
    for key, value in values.items():
        name = str(key)
        if name in ("priority", "kind", "time", "env_step", "train_iter") or value is None:
            continue
        if isinstance(value, Mapping):
            inner_row, inner_plots = _split({f"{name}/{part}": item for part, item in value.items()})
            row, plots = row | inner_row, plots | inner_plots
            continue
        array = np.asarray(value.detach().cpu().double() if isinstance(value, torch.Tensor) else value)
        if array.dtype.kind not in "biuf":
            row[name] = str(value)
        elif name.startswith(_HISTOGRAM):
            plots[name.removeprefix(_HISTOGRAM)] = array.reshape(-1)
        elif array.size:
            row[name] = plots[name] = array.item() if array.size == 1 else float(array.mean())
    return row, plots
