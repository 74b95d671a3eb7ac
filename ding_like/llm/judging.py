"""Middleware that judges a language model during a run, and keeps the best."""

import math
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch

from ding_like.framework.declarations import Middleware, Role, require_interval
from ding_like.framework.experiment import Experiment, in_this_run, write_in_run
from ding_like.llm.contracts import Problem, require_number
from ding_like.llm.evaluation import evaluate_prompts
from ding_like.llm.model_folder import finish_replacing, replace_folder
from ding_like.llm.preference import DPO, DPOStep
from ding_like.llm.stress_testing import checked_prompts
from ding_like.paths import anchored
from ding_like.utils.errors import CheckpointError, PipelineError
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
        if Experiment.current is not None:
            numbers = {name: figure for name, figure in figures.items() if name != "samples"}
            samples = {"samples": figures["samples"][:_LOGGED_SAMPLES]} if "samples" in figures else {}
            Experiment.current.metrics.write_row("text", counters | numbers | samples)
            plots = {f"text/{name}": figure for name, figure in numbers.items()}
            Experiment.current.metrics.write_summary(next(iter(counters.values())), plots)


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
    `ckpt/final` at the end. It stands between the evaluator and the learner, to save the weights that were evaluated.

    `rejudge` is for a resume with another measure: given the best model's folder, it returns that model's new score.
    """

    role = Role.EVALUATOR
    reads = ("train_iter",)
    state = ("best",)

    def __init__(self, problem: Any, save_dir: str | Path, rejudge: Callable[[Path], float] | None = None) -> None:
        if not callable(getattr(problem, "save_pretrained", None)):
            raise PipelineError(f"{type(problem).__name__} has no save_pretrained(folder). Give it that method.")
        self.problem, self.folder, self.rejudge, self.best = problem, anchored(save_dir) / "ckpt", rejudge, -math.inf

    def on_start(self, ctx: Any) -> None:
        best, final = (in_this_run(self.folder / name) for name in ("best", "final"))
        goes_on = ctx.total_step or (Experiment.current is not None and Experiment.current.resumed)
        for path in (best, final):
            finish_replacing(path)
            if path.exists() and not goes_on:
                raise CheckpointError(
                    f"{path.parent} holds an earlier run's models. Move them, or choose another folder."
                )
        if self.rejudge is not None:
            self.best = self.rejudge(best) if best.is_dir() else -math.inf

    def __call__(self, ctx: Any) -> None:
        if ctx.eval_value > -math.inf and ctx.last_eval_iter != ctx.train_iter:
            raise PipelineError("The model has changed since it was evaluated. Put PretrainedSaver before the learner.")
        self._save_if_best(ctx)

    def on_finish(self, ctx: Any) -> None:
        if ctx.last_eval_iter == ctx.train_iter:
            self._save_if_best(ctx)
        self._save("final")

    def _save_if_best(self, ctx: Any) -> None:
        if ctx.eval_value > -math.inf and (
            ctx.eval_value >= self.best or not in_this_run(self.folder / "best").exists()
        ):
            self._save("best")
            self.best = ctx.eval_value

    def _save(self, name: str) -> None:
        write_in_run(self.folder / name, lambda path: replace_folder(path, self.problem.save_pretrained))
