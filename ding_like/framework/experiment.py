"""The run folder: its config, logs and snapshots."""

import logging
import math
import os
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, ClassVar

import torch

from ding_like.config import load_config
from ding_like.config.checks.model import keep_saved_encoder
from ding_like.config.files.saving import config_text
from ding_like.config.run_folder.folder import (
    CONFIG,
    REPORTS,
    Starter,
    file_in_the_way,
    holds_run,
    home_of,
    mark_as_begun,
    save_own_config,
    start_if_never_begun,
    unused_folder,
)
from ding_like.config.run_folder.stored_data import keep_saved_reading
from ding_like.config.tree import CompleteConfig
from ding_like.framework import snapshot
from ding_like.framework.context import Context
from ding_like.framework.members import executors_of
from ding_like.framework.run_folder import RunFolder, spellings
from ding_like.framework.state import RunState
from ding_like.framework.state.in_memory import InMemory
from ding_like.paths import anchored, anchoring, from_here
from ding_like.utils.errors import CheckpointError, ConfigError, DingError, PipelineError
from ding_like.utils.registry import RUN_TOOLS
from ding_like.utils.router import router
from ding_like.utils.state import State
from ding_like.utils.streams import set_pkg_seed

logger = logging.getLogger("ding_like")

_SECONDS_BETWEEN_CHECKS = 1.0


def ding_init(cfg: CompleteConfig) -> None:
    """Set the seed, and turn on logs and snapshots in the folder `cfg.exp_name` until the task stops.

    Call it before you build the policy, whose first weights depend on the seed. It validates the config again, so a key
    that you misspelt or added after loading is an error.

    With `cfg.runtime.resume`, the next `task.run()` continues from the folder's snapshot. The script uses its own
    config, not the folder's, so repeat the original overrides. Without `resume`, a folder that holds a run or a
    `config.yaml` of your own is left alone, and `cfg.exp_name` becomes a new, time-stamped folder.

    A script that does not call this takes no snapshots, and `runtime.resume=true` is then an error.
    """
    if not hasattr(cfg, "runtime"):
        raise ConfigError("ding_init needs a complete config. Pass the result of load_config or compile_config.")
    Experiment.close_current()
    with anchoring(home_of(cfg)):
        # The script may have changed it since it was compiled. Without the id, no env is built just for this check.
        load_config(
            cfg if cfg.env.get("type") or not cfg.env.get("env_id") else {**cfg, "env": {**cfg.env, "env_id": None}}
        )
        RUN_TOOLS.get("prepare_config")(cfg)
        open_experiment(cfg)


def open_experiment(cfg: CompleteConfig) -> "Experiment":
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
    latest_cfg: ClassVar[CompleteConfig | None] = None
    """Outlives its run, as a script may go on to use the same config in a task that only evaluates."""

    def __init__(self, cfg: CompleteConfig) -> None:
        self._asked_for = spellings(anchored(cfg.exp_name))
        router.adopt(cfg)
        if not router.is_active and (cfg.runtime.collectors or cfg.runtime.learners > 1):
            raise ConfigError(
                "runtime.collectors and runtime.learners start processes only under `ding-like train`. Start a script "
                "with `ding-like launch SCRIPT --collectors N`."
            )
        if not router.is_worker:
            start_if_never_begun(cfg)
            if not cfg.runtime.resume and (obstacle := _obstacle(cfg)):
                used, cfg.exp_name = cfg.exp_name, unused_folder(cfg.exp_name)
                logger.warning("%s already holds %s, so this run goes to %s.", used, obstacle, cfg.exp_name)
        self.cfg, self.resumed = cfg, bool(cfg.runtime.resume) and not router.is_worker
        self.effective_config: Callable[[], Any] = lambda: cfg
        """Gives the config with what a script has decided in its place."""
        self._name = self.given_name = cfg.exp_name
        """`given_name` is what `cfg.exp_name` was last set to here, so that an edit by the script shows."""
        self._place = RunFolder(anchored(cfg.exp_name), self._note_move)
        self.metrics = self._place.metrics
        self.has_begun, self.state = False, RunState()
        self._inexact: list[str] = []
        self._members: Sequence[object] = ()
        self._by_script = True
        self.given_envs: State = {}
        """By role, the description of envs that the caller gave as objects, at which the config only guesses."""
        self.in_memory: InMemory | None = None
        self._intact: str | None = None
        """The name of the newest snapshot that is known to be undamaged."""
        self._to_restore: dict[str, Any] | None = None
        self._lost: set[str] = set()
        self.roles_from_code = False
        """Whether the run was begun by 0.1.0, which gave a middleware its role on Ray by the names in its code."""
        self.ending: State | None = None
        self._saved_at = self._checked_at = time.monotonic()
        with ExitStack() as cleanup:
            cleanup.enter_context(anchoring())
            cleanup.callback(self._place.close)
            if not router.is_worker:  # Of a run's processes, only the chief uses the folder.
                self._open_folder()
            self._cleanup = cleanup.pop_all()
        self._refresh_name()
        torch.set_num_threads(cfg.runtime.threads or 1)  # Until the network's size is known.

    @property
    def folder(self) -> Path:
        """Where the run's folder is at present. Someone may move it, so ask again at each use."""
        return Path(self._place)

    def _open_folder(self) -> None:
        if self.resumed and not self.folder.is_dir():
            raise CheckpointError(f"Cannot resume {self.cfg.exp_name}: there is no such folder.")
        self._place.lock()
        if self.resumed:
            self._open_snapshot()
        elif holds_run(self.folder):  # It began while this one waited for the lock.
            raise CheckpointError(f"Another process has just run in {self.folder}. Choose another exp_name.")

    def _note_move(self, folder: Path) -> None:
        self.cfg.exp_name = self._name = self.given_name = str(folder)

    def _refresh_name(self) -> None:
        """Scripts build paths from `cfg.exp_name`, so it must name the folder from wherever the process is."""
        if self.cfg.exp_name == self.given_name:
            self.cfg.exp_name = self.given_name = from_here(self._name)

    @classmethod
    def close_current(cls) -> None:
        experiment, cls.current = cls.current, None
        if experiment is not None:
            with experiment._cleanup:
                experiment._refresh_name()

    @property
    def inexact(self) -> list[str]:
        """Why this run may differ from an unbroken one. An executor finds its reasons only as its steps come up."""
        reasons = [reason for executor in executors_of(self._members) for reason in executor.inexact]
        return list(dict.fromkeys(self._inexact + reasons))

    def _open_snapshot(self) -> None:
        intact, self._to_restore = snapshot.read_snapshot(self.folder)
        self._intact, self.given_envs = intact.name, self._to_restore.get("given_envs", {})
        self.roles_from_code = self._to_restore.get("roles_from_code", True)
        keep_saved_encoder(self.cfg)
        keep_saved_reading(self.cfg)
        for key, began_with in self._to_restore["identity"].items():
            if (now := self._identity()[key]) != began_with:
                raise CheckpointError(
                    f"The run began with {key}={began_with}, and cannot resume with {now}. Start a new run."
                )
        if (before := self._to_restore.get("collectors", 0) > 0) != (self.cfg.runtime.collectors > 0):
            raise CheckpointError(
                f"The run began {'with' if before else 'without'} remote collectors, and must resume so; only their "
                f"number may change. To reuse its weights, start a new run with init_from={self.cfg.exp_name}."
            )
        if self.cfg.runtime.threads not in (None, self._to_restore["threads"]):
            logger.warning("The run keeps runtime.threads=%d, which it began with.", self._to_restore["threads"])
        self.cfg.runtime.threads = self._to_restore["threads"]

    def require_config_pipeline(self) -> None:
        """Note that the config describes the whole pipeline, and refuse to resume a run for which it did not."""
        if self._to_restore is not None and self._to_restore["by_script"] and self.in_memory is None:
            raise CheckpointError(
                f"{self.cfg.exp_name} was begun by a script, whose pipeline its config does not describe. Run that "
                "script again with runtime.resume=true. For an agent, call ding_like.load(RUN, env, exp_name=RUN), "
                "add any middleware again with use(), and call learn()."
            )
        self._by_script = False

    def redirect(self, path: Path) -> Path:
        """Move a path in a folder that this run asked for, or once had, into the one that it has."""
        plain = Path(os.path.normpath(path))
        for name in (*reversed(self._place.names), *self._asked_for):
            if plain.is_relative_to(name):
                return self.folder / plain.relative_to(name)
        return path

    def _identity(self) -> dict[str, Any]:
        cfg = self.cfg
        return {
            "seed": cfg.seed,
            "env.env_id": cfg.env.get("env_id"),
            "env.type": cfg.env.get("type"),
            "policy.type": cfg.policy.type,
        }

    def _save_config(self, starter: Starter | None = None) -> None:
        ran = self.effective_config()
        settings = {**ran, "exp_name": self._name, "runtime": {**ran["runtime"], "resume": False}}
        write_in_run(self.folder / CONFIG, lambda path: save_own_config(settings, path, starter))

    def begin(self, ctx: Context, members: Sequence[object]) -> None:
        """Restore the snapshot that is being resumed, or take the first one."""
        content, self._to_restore = self._to_restore, None
        is_first, self.has_begun = not self.has_begun, True
        self._refresh_name()
        self.state.survey(ctx, members)
        self._members = members
        if content is None:
            self._apply_edits()
            first = self.state.capture(ctx, members, strict=is_first)
            starter: Starter = "script" if self._by_script else "config"
            self._save_config(starter if is_first else None)  # A snapshot is of no use without its config.
            self.store(self._with_run_facts(first))
            write_in_run(self.folder / CONFIG, mark_as_begun)
            return
        reasons = self.state.restore(content, ctx, members, self.in_memory)
        self._apply_edits()
        if (before := content.get("learners", 1)) != self.cfg.runtime.learners:
            reasons.append(f"It had {before} learners, and now has {self.cfg.runtime.learners}.")
        for reason in reasons:
            logger.warning("This resume is inexact. %s", reason)
        self._inexact, self.ending = content["inexact"] + reasons, content.get("ending")
        self.metrics.load_state_dict(content["logs"])
        self._save_config()  # Only now: overrides that were refused must not spoil the run's config.

    def _apply_edits(self) -> None:
        if self.in_memory is not None and self.in_memory.policy is not None:
            self.in_memory.edits.apply(self.in_memory.policy)

    def save_if_due(self, ctx: Context, members: Sequence[object]) -> bool:
        """Return whether it took a snapshot."""
        now = time.monotonic()
        if now - self._checked_at > _SECONDS_BETWEEN_CHECKS:
            self._checked_at = now
            self._refresh_name()
            if not (self.folder / "snapshot").is_dir():  # It was deleted, so the training is only in memory.
                self._saved_at = -math.inf
        if is_due := now - self._saved_at >= self.cfg.runtime.snapshot_seconds:
            self.save(ctx, members)
        return bool(is_due)

    def save(self, ctx: Context, members: Sequence[object]) -> None:
        self.store(self.capture(ctx, members))

    def capture(self, ctx: Context, members: Sequence[object]) -> dict[str, Any]:
        """Return a snapshot's content, without writing it."""
        return self._with_run_facts(self.state.capture(ctx, members, strict=False))

    def _with_run_facts(self, content: State) -> dict[str, Any]:
        self.warn_of_lost(content)
        return content | {
            "identity": self._identity(),
            "threads": torch.get_num_threads(),
            "collectors": self.cfg.runtime.collectors,
            "learners": self.cfg.runtime.learners,
            "by_script": self._by_script,
            "roles_from_code": self.roles_from_code,
            "inexact": self.inexact,
            "logs": self.metrics.state_dict(),
            **({"given_envs": self.given_envs} if self.given_envs else {}),
            **({"agent_middleware": list(self.in_memory.names)} if self.in_memory and self.in_memory.names else {}),
        }

    def warn_of_lost(self, content: State) -> None:
        """Warn once of each thing that a capture, here or in a worker, could not save."""
        for reason in content["lost"] if self.in_memory is None else ():  # An agent keeps its own middleware.
            if reason not in self._lost:
                self._lost.add(reason)
                logger.warning("A resume of this run will be inexact. %s", reason)

    def store(self, content: State) -> None:
        write_in_run(self.folder, lambda folder: self._write_into(folder, content))
        self._saved_at = time.monotonic()

    def _write_into(self, folder: Path, content: State) -> None:
        if not (folder / CONFIG).exists():
            self._save_config()
        intact = None if self._intact is None else folder / "snapshot" / self._intact
        self._intact = snapshot.write_snapshot(folder, content, intact).name


def _obstacle(cfg: CompleteConfig) -> str | None:
    """Return what a new run would overwrite in the folder that it asks for."""
    if holds_run(cfg.exp_name):
        return "a run"
    name = file_in_the_way(cfg.exp_name)
    with suppress(OSError):  # A script may have saved this very config there.
        if name == CONFIG and (anchored(cfg.exp_name) / name).read_bytes() == config_text(cfg):
            name = next((each for each in REPORTS if (anchored(cfg.exp_name) / each).exists()), None)
    return name and f"a {name} that no run wrote"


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
