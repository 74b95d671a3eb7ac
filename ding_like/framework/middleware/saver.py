"""Checkpoints and the final result."""

import contextlib
import json
import logging
import math
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ding_like.config.folder import unused_folder
from ding_like.config.saving import to_plain
from ding_like.framework.declarations import Middleware, Role, require_interval
from ding_like.framework.experiment import Experiment, in_this_run
from ding_like.framework.metrics import finite_or_none
from ding_like.policy.base import Policy
from ding_like.policy.checkpoint import acting_state, read_checkpoint, save_checkpoint
from ding_like.utils.errors import CheckpointError, PipelineError
from ding_like.utils.interval import is_due
from ding_like.utils.storage import atomic_write


class CkptSaver(Middleware):
    """Writes `eval.pth.tar` (the best evaluation; the later of equals), `final.pth.tar`, and every `train_freq`
    updates `iteration_<n>.pth.tar`, into `<save_dir>/ckpt`. It works in its second half, so it may stand anywhere.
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
        self.folder = (Path(save_dir) if Path(save_dir).name == "ckpt" else Path(save_dir, "ckpt")).absolute()
        self.best, self.saved_at = -math.inf, 0
        self._has_started = False

    def on_start(self, ctx: Any) -> None:
        self.folder = in_this_run(self.folder)
        experiment, is_first, self._has_started = Experiment.current, not self._has_started, True
        if experiment is not None and experiment.resumed:
            # The file may be newer, and better, than the snapshot knows.
            with contextlib.suppress(CheckpointError):
                self.best = max(self.best, read_checkpoint(self.folder / "eval.pth.tar")["eval_value"])
        elif is_first and (experiment is None or not self.folder.is_relative_to(experiment.folder)):
            self._set_earlier_aside()

    def _set_earlier_aside(self) -> None:
        """The earlier files move, not ours: a script goes on to load its own from the path that it gave."""
        if earlier := [
            path for name in ("eval", "final", "iteration_*") for path in self.folder.glob(f"{name}.pth.tar")
        ]:
            aside = Path(unused_folder(self.folder))
            for path in earlier:
                shutil.move(path, aside / path.name)
            logging.getLogger("ding_like").warning(
                "%s held an earlier run's checkpoints. They are now in %s.", self.folder, aside
            )

    def __call__(self, ctx: Any) -> Iterator[None]:
        yield
        if ctx.eval_value > -math.inf:
            self.take_evaluation(ctx)
        if self.train_freq and is_due(ctx.train_iter, self.saved_at, self.train_freq):
            self._save(f"iteration_{ctx.train_iter}", acting_state(self.policy), _counters(ctx))
            self.saved_at = ctx.train_iter

    def on_finish(self, ctx: Any) -> None:
        if ctx.eval_value > -math.inf:
            self.take_evaluation(ctx)
        if self.save_finish:
            self._save("final", acting_state(self.policy), _counters(ctx))

    def take_evaluation(self, ctx: Any) -> None:
        """Save what was evaluated, unless that is another policy or an earlier result was better."""
        policy, state = getattr(ctx, "evaluated", (None, {}))
        if ctx.eval_value < self.best or policy not in (None, self.policy):
            return
        output, facts = ctx.eval_output, {"eval_value": float(ctx.eval_value)}
        if policy is self.policy:
            self._save("eval", state, facts | {key: output[key] for key in ("env_step", "train_iter")})
        else:
            self._save("eval", acting_state(self.policy), facts | _counters(ctx))
        self.best = facts["eval_value"]

    def _save(self, name: str, state: dict[str, Any], facts: dict[str, Any]) -> None:
        cfg = {} if Experiment.current is None else Experiment.current.cfg
        league = {"league": to_plain(cfg["league"])} if cfg.get("league") else {}
        env = to_plain(cfg["env"]) if cfg else None
        save_checkpoint(self.folder / f"{name}.pth.tar", self.policy, state, env=env, **league, **facts)


def _counters(ctx: Any) -> dict[str, Any]:
    return {"env_step": int(getattr(ctx, "env_step", 0)), "train_iter": int(ctx.train_iter)}


class final_ctx_saver(Middleware):
    """Writes the counters, the latest evaluation and the reason for stopping to `<name>/result.json`."""

    role = Role.LEARNER
    reads = ("train_iter",)

    def __init__(self, name: str | Path) -> None:
        self.path = Path(name, "result.json").absolute()
        self._last_step = 0

    def __call__(self, ctx: Any) -> None:
        self._last_step = ctx.total_step

    def on_start(self, ctx: Any) -> None:
        self.path = in_this_run(self.path)
        self._last_step = max(ctx.total_step - 1, 0)  # For a finished run that is resumed, and stops at once.
        if Experiment.current is not None and Experiment.current.resumed:
            self.path.unlink(missing_ok=True)  # A resumed run has no result until it stops again.

    def on_finish(self, ctx: Any) -> None:
        counters = ("train_iter", "last_eval_iter", "env_step", "env_episode", "trained_env_step")
        result: dict[str, Any] = {"total_step": self._last_step}
        result |= {key: int(getattr(ctx, key)) for key in counters if ctx.has_attr(key)}
        latest = ctx.eval_value if ctx.eval_value > -math.inf else ctx.last_eval_value
        result |= {"eval_value": finite_or_none(float(latest)), "stop_reason": str(ctx.stop_reason)}
        if Experiment.current is not None and Experiment.current.inexact:
            result["inexact_resume"] = Experiment.current.inexact
        with atomic_write(self.path) as file:
            file.write(json.dumps(result, indent=2).encode() + b"\n")
