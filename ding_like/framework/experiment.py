"""The run folder: its config, logs and snapshots."""

import logging
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, ClassVar

import filelock
import torch

from ding_like.config import load_config
from ding_like.config.folder import holds_run, unused_folder
from ding_like.config.saving import save_config
from ding_like.framework import snapshot
from ding_like.framework.context import Context
from ding_like.framework.metrics import MetricsLog
from ding_like.framework.state import Originals, Undeclared
from ding_like.paths import anchored
from ding_like.utils.errors import CheckpointError, ConfigError, DingError, PipelineError
from ding_like.utils.router import router
from ding_like.utils.streams import set_pkg_seed

logger = logging.getLogger("ding_like")


def ding_init(cfg: Any) -> None:
    """Seed the process, and turn on logs and snapshots in `cfg.exp_name` until the task stops.

    With `cfg.runtime.resume`, the next `task.run()` continues from the folder's snapshot. Without it, a folder that
    holds a run is left alone, and `cfg.exp_name` becomes a new, time-stamped one.
    """
    if not hasattr(cfg, "runtime"):
        raise ConfigError("ding_init needs a complete config. Pass the result of load_config or compile_config.")
    # The script may have changed it since it was compiled. Without the id, no env is built just for this check.
    load_config(
        cfg if cfg.env.get("type") or not cfg.env.get("env_id") else {**cfg, "env": {**cfg.env, "env_id": None}}
    )
    open_experiment(cfg)


def open_experiment(cfg: Any) -> "Experiment":
    """Do what `ding_init` does, for a config that is known to be valid."""
    Experiment.close_current()
    Experiment.current, Experiment.latest_cfg = Experiment(cfg), cfg
    set_pkg_seed(cfg.seed)
    return Experiment.current


def current_experiment(user: str) -> "Experiment":
    if Experiment.current is None:
        raise PipelineError(f"{user} needs a run folder. Call ding_init(cfg) first.")
    return Experiment.current


class Experiment:
    current: ClassVar["Experiment | None"] = None
    latest_cfg: ClassVar[Any] = None
    """Outlives its run, as a script may go on to use the same config in a task that only evaluates."""

    def __init__(self, cfg: Any) -> None:
        self._asked_for = Path(cfg.exp_name).absolute()
        router.adopt(cfg)
        if not router.is_active and (cfg.runtime.collectors or cfg.runtime.learners > 1):
            raise ConfigError(
                "runtime.collectors and runtime.learners start processes only under `ding-like train`. Start a script "
                "with `ding-like launch SCRIPT --collectors N`."
            )
        self.cfg, self.resumed = cfg, bool(cfg.runtime.resume) and not router.is_guest
        if not self.resumed and not router.is_guest and holds_run(cfg.exp_name):
            used, cfg.exp_name = cfg.exp_name, unused_folder(cfg.exp_name)
            logger.warning("%s already holds a run, so this one goes to %s.", used, cfg.exp_name)
        self.folder = Path(cfg.exp_name).absolute()
        self.metrics = MetricsLog(self.folder)
        self.has_begun, self._originals = False, Originals()
        self.undeclared = Undeclared(self._originals)
        self._inexact: list[str] = []
        self._policies: list[Any] = []
        self._by_script = True
        self._whole: Path | None = None
        self._pending: dict[str, Any] | None = None
        self._lost: list[str] = []
        self._saved_at = time.monotonic()
        self._lock: filelock.BaseFileLock | None = None
        if not router.is_guest:  # Of a run's processes, only the leading learner uses the folder.
            self._open_folder()
        torch.set_num_threads(cfg.runtime.threads or 1)  # Until the network's size is known.

    def _open_folder(self) -> None:
        if self.resumed and not self.folder.is_dir():
            raise CheckpointError(f"Cannot resume {self.cfg.exp_name}: there is no such folder.")
        self._lock = lock_folder(self.folder, seconds=3)  # The workers of a killed run hold it for a moment.
        try:
            if self.resumed:
                self._open_snapshot()
            elif holds_run(self.folder):  # It began while this one waited for the lock.
                raise CheckpointError(f"Another process has just run in {self.folder}. Choose another exp_name.")
        except BaseException:
            self._lock.release()
            raise

    @classmethod
    def close_current(cls) -> None:
        experiment, cls.current = cls.current, None
        if experiment is not None:
            try:
                experiment.metrics.close()
            finally:
                if experiment._lock is not None:
                    experiment._lock.release()

    @property
    def inexact(self) -> list[str]:
        """Why this run may differ from an unbroken one. An executor finds its reasons only as its steps come up."""
        executors = (getattr(policy, "executor", None) for policy in self._policies)
        reasons = [reason for executor in executors for reason in getattr(executor, "inexact", ())]
        return list(dict.fromkeys(self._inexact + reasons))

    def _open_snapshot(self) -> None:
        self._whole, self._pending = snapshot.read_snapshot(self.folder)
        for key, began_with in self._pending["identity"].items():
            if (now := self._identity()[key]) != began_with:
                raise CheckpointError(
                    f"The run began with {key}={began_with}, and cannot resume with {now}. Start a new run."
                )
        if (before := self._pending.get("collectors", 0) > 0) != (self.cfg.runtime.collectors > 0):
            raise CheckpointError(
                f"The run began {'with' if before else 'without'} remote collectors, and must resume so; only their "
                f"number may change. To go on from its weights, start a new run with init_from={self.cfg.exp_name}."
            )
        if self.cfg.runtime.threads not in (None, self._pending["threads"]):
            logger.warning("The run keeps runtime.threads=%d, which it began with.", self._pending["threads"])
        self.cfg.runtime.threads = self._pending["threads"]

    def require_config_pipeline(self) -> None:
        """Note that the config describes the whole pipeline, and refuse to resume a run for which it did not."""
        if self._pending is not None and self._pending["by_script"]:
            raise CheckpointError(
                f"{self.cfg.exp_name} was begun by a script, whose pipeline its config does not describe. Run that "
                "script again with runtime.resume=true."
            )
        self._by_script = False

    def redirect(self, path: Path) -> Path:
        """Move a path in the folder that this run asked for into the one that it got, sparing the earlier run."""
        if path.is_relative_to(self._asked_for):
            return self.folder / path.relative_to(self._asked_for)
        return path

    def _identity(self) -> dict[str, Any]:
        cfg = self.cfg
        return {
            "seed": cfg.seed,
            "env.env_id": cfg.env.get("env_id"),
            "env.type": cfg.env.get("type"),
            "policy.type": cfg.policy.type,
        }

    def _save_config(self) -> None:
        save_config({**self.cfg, "runtime": {**self.cfg.runtime, "resume": False}}, self.folder / "config.yaml")

    def begin(self, ctx: Context, members: Sequence[Any]) -> None:
        """Restore the snapshot that is being resumed, or take the first one."""
        content, self._pending = self._pending, None
        is_first, self.has_begun = not self.has_begun, True
        self._originals.survey(snapshot.live_state(ctx, members))
        self._policies = [getattr(member, "policy", None) for member in members]
        if content is None:
            first = snapshot.capture(ctx, members, self._originals, strict=is_first)
            self._save_config()  # Only now, so that a run that is refused leaves its folder free.
            self._write(first)
            return
        fresh = snapshot.restore(content, ctx, members, self._originals)
        if (before := content.get("learners", 1)) != self.cfg.runtime.learners:
            fresh.append(f"It had {before} learners, and now has {self.cfg.runtime.learners}.")
        for reason in fresh:
            logger.warning("This resume is inexact. %s", reason)
        self._inexact = content["inexact"] + fresh
        self.metrics.load_state_dict(content["logs"])
        self._save_config()  # Only now: overrides that were refused must not spoil the run's config.

    def save_if_due(self, ctx: Context, members: Sequence[Any]) -> None:
        if time.monotonic() - self._saved_at >= self.cfg.runtime.snapshot_seconds:
            self.save(ctx, members)

    def save(self, ctx: Context, members: Sequence[Any]) -> None:
        self._write(snapshot.capture(ctx, members, self._originals, strict=False))

    def _write(self, content: dict[str, Any]) -> None:
        content["lost"] += self.undeclared.changes()
        for reason in content["lost"]:
            if reason not in self._lost:
                self._lost.append(reason)
                logger.warning("A resume of this run will be inexact. %s", reason)
        content |= {"identity": self._identity(), "threads": torch.get_num_threads(), "inexact": self.inexact}
        content |= {"by_script": self._by_script, "logs": self.metrics.state_dict()}
        content |= {"collectors": self.cfg.runtime.collectors, "learners": self.cfg.runtime.learners}
        self._whole = snapshot.write_snapshot(self.folder, content, self._whole)
        self._saved_at = time.monotonic()


def in_this_run(path: str | Path) -> Path:
    """Return where `path` is at present: a path in the run's folder goes wherever that folder does.

    The folder may be moved at any time, so keep the path that was given, and ask again at each use.
    """
    return anchored(path) if Experiment.current is None else Experiment.current.redirect(anchored(path))


def write_in_run(path: str | Path, write: Callable[[Path], object]) -> None:
    """Call `write` with the present place of `path`, and again if the run's folder went elsewhere meanwhile."""
    while True:
        place = in_this_run(path)
        try:
            write(place)
        except (OSError, DingError):
            if in_this_run(path) == place:
                raise
        if in_this_run(path) == place:
            return


def lock_folder(folder: Path, seconds: float) -> filelock.BaseFileLock:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock = filelock.FileLock(folder / ".lock", thread_local=False)
        lock.acquire(timeout=seconds)
    except filelock.Timeout:
        raise CheckpointError(f"Another process is running in {folder}. Stop it, or choose another exp_name.") from None
    except OSError as error:
        raise CheckpointError(f"Cannot use {folder} as a run folder: {error}. Choose another exp_name.") from error
    return lock
