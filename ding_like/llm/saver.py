"""Middleware that judges a language model during a run, and keeps the best."""

import logging
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch

from ding_like.framework.declarations import Middleware, Role, require_interval
from ding_like.framework.eval_readers import usages_in
from ding_like.framework.experiment import in_this_run, write_in_run
from ding_like.llm.contracts import Problem, require_number
from ding_like.llm.evaluation import evaluate_prompts
from ding_like.llm.model_folder import finish_replacing, free_name, replace_folder, saved_at
from ding_like.llm.preference import DPO, DPOStep
from ding_like.llm.stress_testing import checked_prompts
from ding_like.paths import anchored
from ding_like.utils.errors import CheckpointError, PipelineError, TrainingError
from ding_like.utils.interval import is_due

_LOGGED_SAMPLES, _PAIRS_AT_ONCE = 4, 16


class _Evaluator(Middleware):
    """Evaluates at the start, every `every` updates, and at the end. The figures go to a `text` row of the logs."""

    role = Role.EVALUATOR
    reads = ("train_iter", "last_eval_iter")
    writes = ("eval_value", "eval_output", "last_eval_iter", "last_eval_value")

    def __init__(self, every: int) -> None:
        self.every = require_interval(self, "every", every)

    def measure(self) -> tuple[float, dict[str, Any]]:
        raise NotImplementedError

    def __call__(self, ctx: Any) -> None:
        if is_due(ctx.train_iter, ctx.last_eval_iter, self.every):
            self._evaluate(ctx)

    def on_finish(self, ctx: Any) -> None:
        if ctx.train_iter > ctx.last_eval_iter and ctx.stop_reason != "interrupted":
            self._evaluate(ctx)

    def _evaluate(self, ctx: Any) -> None:
        value, figures = self.measure()
        counters = {name: getattr(ctx, name) for name in ("env_step", "train_iter") if ctx.has_attr(name)}
        ctx.eval_value = ctx.last_eval_value = value
        ctx.eval_output, ctx.last_eval_iter = figures | counters, ctx.train_iter
        if ctx.run.experiment is not None:
            numbers = {name: figure for name, figure in figures.items() if name != "samples"}
            samples = {"samples": figures["samples"][:_LOGGED_SAMPLES]} if "samples" in figures else {}
            ctx.run.experiment.metrics.write_row("text", counters | numbers | samples)
            plots = {f"text/{name}": figure for name, figure in numbers.items()}
            ctx.run.experiment.metrics.write_summary(next(iter(counters.values())), plots)


class prompt_evaluator(_Evaluator):
    """`ctx.eval_value` is the mean reward on held-out prompts, and `ctx.eval_output` what `evaluate_prompts` gives."""

    def __init__(self, problem: Problem[str, str], prompts: Sequence[str], every: int = 100, seed: int = 0) -> None:
        super().__init__(every)
        self.problem, self.prompts, self.seed = problem, checked_prompts(prompts), seed

    def measure(self) -> tuple[float, dict[str, Any]]:
        figures = evaluate_prompts(self.problem, self.prompts, self.seed)
        return figures["reward"], figures


class pair_evaluator(_Evaluator):
    """`ctx.eval_value` is minus the loss on held-out pairs, and `ctx.eval_output` has the algorithm's logs."""

    def __init__(self, algorithm: DPO[Any, Any], pairs: Sequence[DPOStep], every: int = 100) -> None:
        super().__init__(every)
        require_number(self, "number of pairs", len(pairs), 1)
        self.algorithm, self.pairs = algorithm, list(pairs)

    @torch.no_grad()
    def measure(self) -> tuple[float, dict[str, Any]]:
        self.pairs = self.algorithm.with_reference(self.pairs)
        parts = [
            (self.algorithm.step(batch)[1], weight)
            for batch, weight in self.algorithm.micro_batches(self.pairs, _PAIRS_AT_ONCE)
        ]
        figures = {name: sum(weight * logs[name] for logs, weight in parts) for name in parts[0][0]}
        return -figures["training/loss"], figures


class PretrainedSaver(Middleware):
    """Calls the problem's `save_pretrained` on `<save_dir>/ckpt/best`, at the best evaluation so far, and on
    `ckpt/final` at the end or after an error. It stands between the evaluator and the learner, to save the weights that
    were evaluated.

    `rejudge` is for a resume with another measure: given the best model's folder, it returns that model's new score,
    and may load it into the problem for that.
    """

    role = Role.EVALUATOR
    reads = ("train_iter",)
    state = ("best",)

    def __init__(self, problem: Any, save_dir: str | Path, rejudge: Callable[[Path], float] | None = None) -> None:
        if not callable(getattr(problem, "save_pretrained", None)):
            raise PipelineError(f"{type(problem).__name__} has no save_pretrained(folder). Give it that method.")
        self.problem, self.folder, self.rejudge, self.best = problem, anchored(save_dir) / "ckpt", rejudge, -math.inf
        self._is_rescored = False
        self._evaluated: list[torch.Tensor] | None = None

    def review_best(self, ctx: Any, members: Sequence[Any]) -> None:
        """Called before `on_start`, with the whole pipeline."""
        self._is_rescored = any(place.rescores for place in usages_in([(member, member) for member in members]))
        finish_replacing(best := in_this_run(self.folder / "best"))
        if self.rejudge is None or not best.is_dir():
            return
        if self._is_rescored:  # Only an iteration gives a score that the user's middleware has seen.
            aside = best.rename(free_name(best, "before"))
            self.best, ctx.last_eval_iter = -math.inf, -1
            logging.getLogger("ding_like").warning("The best model is judged afresh. The last one is in %s.", aside)
        else:
            with _restoring(self.problem):
                self.best = self.rejudge(best)
        if ctx.run.experiment is not None:  # After a kill, nothing would tell that the measure had changed.
            ctx.run.experiment.save(ctx, members)

    def on_start(self, ctx: Any) -> None:
        goes_on = ctx.total_step or (ctx.run.experiment is not None and ctx.run.experiment.resumed)
        for path in (in_this_run(self.folder / name) for name in ("best", "final")):
            finish_replacing(path)
            if path.exists() and not goes_on:
                raise CheckpointError(
                    f"{path.parent} holds an earlier run's models. Move them, or choose another folder."
                )

    def __call__(self, ctx: Any) -> None:
        if ctx.eval_value == -math.inf:
            return
        if ctx.last_eval_iter != ctx.train_iter:
            raise PipelineError("The model has changed since it was evaluated. Put PretrainedSaver before the learner.")
        if self._is_rescored:  # The score is certain only at the end of the iteration, after more updates.
            self._evaluated = _copy_weights(self.problem)
        else:
            self._save_if_best(ctx)

    def on_iteration_end(self, ctx: Any) -> None:
        evaluated, self._evaluated = self._evaluated, None
        if evaluated is not None:
            with _restoring(self.problem):
                _put_weights(self.problem, evaluated)
                self._save_if_best(ctx)

    def on_finish(self, ctx: Any) -> None:
        if ctx.last_eval_iter == ctx.train_iter:
            self._save_if_best(ctx)
        self._save("final", ctx.train_iter)

    def save_after_error(self, ctx: Any) -> None:
        """Write `final`, unless nothing was learned, the weights diverged, or the run got further before a resume."""
        if ctx.total_step and ctx.train_iter > saved_at(in_this_run(self.folder / "final")) and self._is_finite():
            self._save("final", ctx.train_iter)

    def _save_if_best(self, ctx: Any) -> None:
        is_beaten = ctx.eval_value < self.best and in_this_run(self.folder / "best").exists()
        if ctx.eval_value > -math.inf and not is_beaten:
            self._save("best", ctx.last_eval_iter)
            self.best = ctx.eval_value

    def _is_finite(self) -> bool:
        return all(weight.isfinite().all() for weight in _weights(self.problem))

    def _save(self, name: str, train_iter: int) -> None:
        if not self._is_finite():
            raise TrainingError("The model's weights are not finite, so they are not saved. Lower the learning rate.")
        write_in_run(self.folder / name, lambda path: replace_folder(path, self.problem.save_pretrained, train_iter))


def _weights(problem: Any) -> list[torch.Tensor]:
    return [weight.detach() for weight in getattr(problem, "parameters", tuple)()]


def _copy_weights(problem: Any) -> list[torch.Tensor]:
    return [weight.to("cpu", copy=True) for weight in _weights(problem)]


def _put_weights(problem: Any, values: Sequence[torch.Tensor]) -> None:
    for weight, value in zip(_weights(problem), values, strict=True):
        weight.copy_(value)


@contextmanager
def _restoring(problem: Any) -> Iterator[None]:
    present = _copy_weights(problem)
    try:
        yield
    finally:
        _put_weights(problem, present)
