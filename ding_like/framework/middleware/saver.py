"""Checkpoints and the final result."""

import contextlib
import itertools
import logging
import math
import re
import shutil
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

from ding_like.config.files.saving import plain_env, to_plain
from ding_like.config.own_keys import own_keys
from ding_like.config.run_folder.folder import MANIFEST, restore_best, set_aside, unused_folder
from ding_like.config.schema.best import RETURN, BestConfig, Objective
from ding_like.framework.context import RLContext, counters
from ding_like.framework.declarations import Role, Skippable, require_interval
from ding_like.framework.eval_setup import differences, eval_setup_in, eval_setup_of
from ding_like.framework.experiment import in_this_run, write_in_run
from ding_like.framework.metrics import finite_or_none
from ding_like.framework.middleware.best import measures_for, rank_of
from ding_like.framework.rescue import Throttle
from ding_like.framework.state.finite import WeightsCopy, is_finite, require_finite
from ding_like.paths import anchored
from ding_like.policy.base import Policy
from ding_like.policy.checkpoint import acting_state, read_checkpoint, save_checkpoint
from ding_like.utils.errors import CheckpointError, PipelineError
from ding_like.utils.files import write_json
from ding_like.utils.interval import is_due, next_due
from ding_like.utils.state import State

logger = logging.getLogger("ding_like")

_OUR_CHECKPOINTS = re.compile(r"(eval|final|iteration_\d+|eval_until_[\d_]+)\.pth\.tar")


class CkptSaver(Skippable):
    """Saves checkpoints of the policy in `<save_dir>/ckpt`. It may go anywhere in the pipeline.

    | File | Holds |
    |---|---|
    | `eval.pth.tar` | The weights of the best evaluation, as they were evaluated. The later one wins a tie |
    | `final.pth.tar` | The last weights, if `save_finish`. After an error, the last finite weights |
    | `iteration_<n>.pth.tar` | The weights every `train_freq` updates, if that is given |

    Best means the highest `ctx.eval_value`, unless `policy.eval.best` names another measure. That may also be a number
    that your own evaluator or middleware has put into `ctx.eval_output`. If you resume with a changed env, only the
    evaluations since the change compete.

    Unless the run is resumed, an earlier run's checkpoints first move to `ckpt_<time>`, with a warning.
    """

    role = Role.LEARNER
    reads = ("train_iter",)
    state = ("policy", "best", "saved_at")

    def __init__(
        self, policy: Policy, save_dir: str | Path, train_freq: int | None = None, save_finish: bool = True
    ) -> None:
        if not isinstance(policy, Policy):
            raise PipelineError(f"CkptSaver takes the whole policy, but was given a {type(policy).__name__}.")
        self.policy, self.save_finish = policy, save_finish
        self.train_freq = require_interval(self, "train_freq", train_freq) if train_freq else None
        self.folder = anchored(save_dir if Path(save_dir).name == "ckpt" else Path(save_dir, "ckpt"))
        self.best, self.saved_at = -math.inf, 0
        self._objective = (policy.settings.eval.best or BestConfig()).objective
        self._best_measures: dict[str, float] = {}
        self._has_started = self._has_hooks = self._was_called = False
        self._eval_setup: State = {}
        self._saved_output: object = None
        self._throttle = Throttle()
        self._last_good: tuple[WeightsCopy, State] | None = None

    def review_best(self, ctx: RLContext, members: Sequence[object]) -> None:
        """On a resume, take the score to beat from the file, unless that was measured in another way."""
        experiment = ctx._run.experiment
        self._eval_setup = eval_setup_of({} if experiment is None else experiment.cfg, members, self._objective)
        if experiment is None or not experiment.resumed or self._has_started:
            return
        if (experiment.folder / MANIFEST).is_file():
            restore_best(experiment.folder)
        self.best, path = -math.inf, in_this_run(self.folder / "eval.pth.tar")
        if (saved := _read(path)) is None:
            return
        setup = saved.get("yardstick") or eval_setup_in(saved, own_keys(experiment.cfg.get("env") or {}))
        if not (changed := differences(setup, self._eval_setup)):
            # The file may be newer, and better, than the snapshot.
            self.best, self._best_measures = saved.get("eval_value", -math.inf), saved.get("eval_measures", {})
            return
        endings = itertools.chain([""], (f"_{number}" for number in itertools.count(2)))
        names = (path.with_name(f"eval_until_{ctx.train_iter}{ending}.pth.tar") for ending in endings)
        aside = path.rename(next(name for name in names if not name.exists()))
        ctx.last_eval_iter, ctx.last_eval_value, experiment.ending = -1, -math.inf, None
        logger.warning(
            "After a change of %s, earlier scores are not comparable. The previous best checkpoint is now %s.",
            *(" and ".join(changed), aside),
        )

    def on_start(self, ctx: RLContext) -> None:
        if not self._has_started and _may_hold_another_runs(ctx, self.folder):
            self._set_earlier_aside(in_this_run(self.folder))
        self._has_started = self._has_hooks = True

    def _set_earlier_aside(self, folder: Path) -> None:
        """The earlier files move, not ours: a script goes on to load its own from the path that it gave."""
        if earlier := [path for path in folder.glob("*.pth.tar") if _OUR_CHECKPOINTS.fullmatch(path.name)]:
            aside = Path(unused_folder(folder))
            for path in earlier:
                shutil.move(path, aside / path.name)
            logger.warning("%s held an earlier run's checkpoints. They are now in %s.", folder, aside)

    def __call__(self, ctx: RLContext) -> Iterator[None] | None:
        self._was_called = True
        return self._second_half(ctx) if self.train_freq or not self._has_hooks else None

    def quiet_until(self, ctx: RLContext) -> float:
        return next_due(self.saved_at, self.train_freq) if self.train_freq else math.inf

    def _second_half(self, ctx: RLContext) -> Iterator[None]:
        yield
        if not self._has_hooks and ctx.eval_value > -math.inf:  # An iteration by hand.
            self.take_evaluation(ctx)
        if self.train_freq and is_due(ctx.train_iter, self.saved_at, self.train_freq):
            self._save_present(ctx, f"iteration_{ctx.train_iter}", counters(ctx))
            self.saved_at = ctx.train_iter

    def on_iteration_end(self, ctx: RLContext) -> None:
        # Only here is the score certain: any second half may still change it.
        if ctx.eval_value > -math.inf and self._was_called:
            self.take_evaluation(ctx)
        self._was_called = False
        if time.monotonic() >= self._throttle.due:
            with self._throttle:
                require_finite(self.policy, type(self.policy).__name__)
                self._last_good = WeightsCopy(self.policy), counters(ctx)

    def on_finish(self, ctx: RLContext) -> None:
        self._has_hooks = False
        if ctx.eval_value > -math.inf and ctx.eval_output is not self._saved_output:
            self.take_evaluation(ctx)
        if self.save_finish:
            self._save_present(ctx, "final", counters(ctx))
        if self._objective != Objective() and ctx.stop_reason != "interrupted":
            self._warn_if_unmet()

    def _warn_if_unmet(self) -> None:
        if self.best == -math.inf:
            logger.warning("policy.eval.best picked no checkpoint, because the run never evaluated.")
        elif not rank_of(self._objective, self.best, self._best_measures).keeps_bounds:
            values = {RETURN: self.best} | self._best_measures
            reached = ", ".join(f"{bound.measure} at {values[bound.measure]:.4g}" for bound in self._objective.bounds)
            logger.warning(
                "No evaluation satisfied %s. The best checkpoint is the closest, with %s.",
                *(self._objective.conditions, reached),
            )

    def save_after_error(self, ctx: RLContext) -> None:
        """Write `final.pth.tar`, unless nothing was learned or the run had got further before a resume."""
        if not self.save_finish or not ctx.total_step:
            return
        if is_finite(self.policy):
            self._last_good = WeightsCopy(self.policy), counters(ctx)
        if self._last_good is None:
            return
        weights, facts = self._last_good
        earlier = _read(in_this_run(self.folder / "final.pth.tar")) or {}
        if facts["train_iter"] > earlier.get("train_iter", 0):
            with weights.in_place():
                self._save_present(ctx, "final", facts)

    def take_evaluation(self, ctx: RLContext) -> None:
        """Save what was evaluated, unless that is another policy or an earlier result was better."""
        policy, state = ctx.evaluated
        self._saved_output = output = ctx.eval_output
        if policy not in (None, self.policy):
            return
        objective, measures = self._objective, measures_for(self._objective, ctx)
        # The score breaks ties, which are common: a rate of success soon reaches 1.
        ours = rank_of(objective, ctx.eval_value, measures), ctx.eval_value
        is_worse = ours < (rank_of(objective, self.best, self._best_measures), self.best)
        if is_worse and self.best > -math.inf and in_this_run(self.folder / "eval.pth.tar").exists():
            return
        facts: State = {"eval_value": float(ctx.eval_value), "yardstick": self._eval_setup}
        facts |= {"eval_measures": measures} if measures else {}
        if policy is self.policy:
            self._save(ctx, "eval", state, facts | {key: output[key] for key in ("env_step", "train_iter")})
        else:
            self._save_present(ctx, "eval", facts | counters(ctx))
        self.best, self._best_measures = facts["eval_value"], measures

    def _save_present(self, ctx: RLContext, name: str, facts: State) -> None:
        require_finite(self.policy, type(self.policy).__name__)
        self._save(ctx, name, acting_state(self.policy), facts)

    def _save(self, ctx: RLContext, name: str, state: State, facts: State) -> None:
        cfg = {} if ctx._run.experiment is None else ctx._run.experiment.cfg
        sections = {"league": to_plain(cfg["league"])} if cfg.get("league") else {}
        sections["env"] = plain_env(cfg["env"]) if cfg else None
        write_in_run(
            self.folder / f"{name}.pth.tar", lambda path: save_checkpoint(path, self.policy, state, **sections, **facts)
        )


def _read(path: Path) -> State | None:
    with contextlib.suppress(CheckpointError):
        return read_checkpoint(path)
    return None


def _may_hold_another_runs(ctx: RLContext, path: Path) -> bool:
    """A new run's own folder was unused, and a resumed run finds its own files anywhere."""
    experiment = ctx._run.experiment
    return experiment is None or not (experiment.resumed or in_this_run(path).is_relative_to(experiment.folder))


class final_ctx_saver(Skippable):
    """Writes a summary of the run to `<name>/result.json` when it ends.

    The file has the counters, the latest `eval_value`, the `stop_reason`, and `inexact_resume` if a resume was inexact.
    """

    role = Role.LEARNER
    reads = ("train_iter",)

    def __init__(self, name: str | Path) -> None:
        self.path = anchored(Path(name, "result.json"))
        self._last_step, self._has_started = 0, False
        self._latest: tuple[int, float] | None = None
        """The update of the latest evaluation, and its score as the middleware left it."""

    def __call__(self, ctx: RLContext) -> None:
        self._last_step = ctx.total_step

    def on_start(self, ctx: RLContext) -> None:
        self._last_step = max(ctx.total_step - 1, 0)  # For a finished run that is resumed, and stops at once.
        path = in_this_run(self.path)
        if ctx._run.experiment is not None and ctx._run.experiment.resumed:
            path.unlink(missing_ok=True)  # A resumed run has no result until it stops again.
        elif not self._has_started and _may_hold_another_runs(ctx, path) and path.exists():
            logger.warning("%s was not written by this run. It is now %s.", path, set_aside(path))
        self._has_started = True

    def on_iteration_end(self, ctx: RLContext) -> None:
        if ctx.eval_value > -math.inf:
            self._latest = ctx.last_eval_iter, ctx.eval_value

    def on_finish(self, ctx: RLContext) -> None:
        keys = ("train_iter", "last_eval_iter", "env_step", "env_episode", "trained_env_step")
        result: State = {"total_step": self._last_step}
        result |= {key: int(getattr(ctx, key)) for key in keys if ctx.has_attr(key)}
        self.on_iteration_end(ctx)
        score = self._latest[1] if self._latest and self._latest[0] == ctx.last_eval_iter else ctx.last_eval_value
        result |= {"eval_value": finite_or_none(float(score)), "stop_reason": str(ctx.stop_reason)}
        if ctx._run.experiment is not None and ctx._run.experiment.inexact:
            result["inexact_resume"] = ctx._run.experiment.inexact
        write_in_run(self.path, lambda path: write_json(path, result))
