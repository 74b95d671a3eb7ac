"""Middleware that saves a language model's best and final weights."""

import logging
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from torch import Tensor

from ding_like.framework.context import RLContext
from ding_like.framework.declarations import Middleware, Role
from ding_like.framework.eval_readers import rescorers_in
from ding_like.framework.experiment import in_this_run, write_in_run
from ding_like.llm.contracts import Problem
from ding_like.llm.model_folder import finish_replacing, free_name, replace_folder, saved_at
from ding_like.paths import anchored
from ding_like.utils.errors import CheckpointError, PipelineError, TrainingError
from ding_like.utils.objects import has_methods


class PretrainedSaver(Middleware):
    """Middleware that saves the best and the final model in Hugging Face's format.

    Put it between the evaluator and the learner, so that it saves the weights that were evaluated.

    - `<save_dir>/ckpt/best` has the model with the best evaluation so far.
    - `<save_dir>/ckpt/final` is written at the end. It is also written after an error, unless the weights are not
      finite.
    - Neither folder holds the value head, which is saved only with the state for resuming.
    - Files that you add to these folders are kept. If a save needs the name of a file that you added or edited, your
      file is renamed, for example to `README.md.kept`. `.written.json` lists the files that the run wrote.

    Args:
        problem: Any problem with a `save_pretrained(folder)` method.
        save_dir: The run's folder.
        rescore: For resuming with a different metric. It takes the best model's folder and returns that model's new
            score. It may load the model into the problem. If your own middleware sets `ctx.eval_value`, the model
            cannot be scored again, and moves to `ckpt/best.before` instead.
    """

    role = Role.EVALUATOR
    reads = ("train_iter",)
    state = ("best",)

    def __init__(self, problem: Problem, save_dir: str | Path, rescore: Callable[[Path], float] | None = None) -> None:
        if not has_methods(problem, "save_pretrained"):
            raise PipelineError(f"{type(problem).__name__} has no save_pretrained(folder). Give it that method.")
        self.problem: Any = problem
        self.folder, self.rescore, self.best = anchored(save_dir) / "ckpt", rescore, -math.inf
        self._middleware_rescores = False
        self._evaluated: list[Tensor] | None = None

    def review_best(self, ctx: RLContext, members: Sequence[object]) -> None:
        self._middleware_rescores = bool(rescorers_in(members))
        finish_replacing(best := in_this_run(self.folder / "best"))
        if self.rescore is None or not best.is_dir():
            return
        if self._middleware_rescores:  # Only an iteration gives a score that the user's middleware has seen.
            aside = best.rename(free_name(best, "before"))
            self.best, ctx.last_eval_iter = -math.inf, -1
            logging.getLogger("ding_like").warning(
                "The metric has changed, so the search for the best model restarts. The previous best is in %s.", aside
            )
        else:
            with self._restoring_weights():
                self.best = self.rescore(best)
        if ctx._run.experiment is not None:  # After a kill, nothing would tell that the metric had changed.
            ctx._run.experiment.save(ctx, members)

    def on_start(self, ctx: RLContext) -> None:
        is_resumed = ctx.total_step or (ctx._run.experiment is not None and ctx._run.experiment.resumed)
        for path in (in_this_run(self.folder / name) for name in ("best", "final")):
            finish_replacing(path)
            if path.exists() and not is_resumed:
                raise CheckpointError(
                    f"{path.parent} holds an earlier run's models. Move them, or choose another folder."
                )

    def __call__(self, ctx: RLContext) -> None:
        if ctx.eval_value == -math.inf:
            return
        if ctx.last_eval_iter != ctx.train_iter:
            raise PipelineError("The model has changed since it was evaluated. Put PretrainedSaver before the learner.")
        if self._middleware_rescores:  # The score is certain only at the end of the iteration, after more updates.
            self._evaluated = self._copy_weights()
        else:
            self._save_if_best(ctx)

    def on_iteration_end(self, ctx: RLContext) -> None:
        evaluated, self._evaluated = self._evaluated, None
        if evaluated is not None:
            with self._restoring_weights():
                self._load_weights(evaluated)
                self._save_if_best(ctx)

    def on_finish(self, ctx: RLContext) -> None:
        if ctx.last_eval_iter == ctx.train_iter:
            self._save_if_best(ctx)
        self._save("final", ctx.train_iter)

    def save_after_error(self, ctx: RLContext) -> None:
        """Write `final`, unless nothing was learned, the weights diverged, or the run got further before a resume."""
        if ctx.total_step and ctx.train_iter > saved_at(in_this_run(self.folder / "final")) and self._is_finite():
            self._save("final", ctx.train_iter)

    def _save_if_best(self, ctx: RLContext) -> None:
        is_beaten = ctx.eval_value < self.best and in_this_run(self.folder / "best").exists()
        if ctx.eval_value > -math.inf and not is_beaten:
            self._save("best", ctx.last_eval_iter)
            self.best = ctx.eval_value

    def _is_finite(self) -> bool:
        return all(weight.isfinite().all() for weight in self._weights())

    def _save(self, name: str, train_iter: int) -> None:
        if not self._is_finite():
            raise TrainingError("The model's weights are not finite, so they are not saved. Lower the learning rate.")
        write_in_run(self.folder / name, lambda path: replace_folder(path, self.problem.save_pretrained, train_iter))

    def _weights(self) -> list[Tensor]:
        """The problem may be any object with `save_pretrained`."""
        return [each.detach() for each in self.problem.parameters()] if has_methods(self.problem, "parameters") else []

    def _copy_weights(self) -> list[Tensor]:
        return [weight.to("cpu", copy=True) for weight in self._weights()]

    def _load_weights(self, values: Sequence[Tensor]) -> None:
        for weight, value in zip(self._weights(), values, strict=True):
            weight.copy_(value)

    @contextmanager
    def _restoring_weights(self) -> Iterator[None]:
        present = self._copy_weights()
        try:
            yield
        finally:
            self._load_weights(present)
