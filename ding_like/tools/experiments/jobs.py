"""Runs in child processes: how many fit the cores, starting them, and leaving none behind."""

import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import click

from ding_like.config.files.overrides import override_key
from ding_like.config.files.saving import inline
from ding_like.config.tree import CompleteConfig, lookup
from ding_like.framework.folder_lock import FolderLock
from ding_like.framework.signals import DeferredSignals
from ding_like.framework.snapshot import snapshot_files
from ding_like.paths import anchored, from_here
from ding_like.recipes.base import recipe_for
from ding_like.utils.errors import CheckpointError, DingError
from ding_like.utils.machine import usable_cores

LOG = "output.log"
WORKER = (sys.executable, "-P", "-u", "-m", "ding_like.entry.job")
_SECONDS_PER_POLL, _SECONDS_TO_SAVE = 0.1, 60.0

Guard = Callable[[], None]
"""Raises if the folder of the seeds or the sweep has left its place, as its name may be another's by now."""


def share_cores(cfg: CompleteConfig, runs: int, jobs: int | None) -> tuple[int, list[str]]:
    """Return how many runs go at once, and the overrides that keep each within its share of the cores."""
    cores, is_large = usable_cores(), recipe_for(cfg).is_large
    if jobs is None:
        width = cfg.runtime.threads or 1
        if lookup(cfg, ("env", "manager", "type"), None) == "subprocess":
            width = max(width, min(cfg.env.manager.workers or cores, cfg.env.collector_env_num))
        width *= cfg.runtime.collectors + cfg.runtime.learners
        # Memory bounds these two before the cores do.
        jobs = 1 if is_large or cfg.policy.cuda else max(1, cores // width)
    jobs = min(jobs, runs)
    if jobs <= 1 or cfg.runtime.threads is not None:
        return jobs, []
    return jobs, [f"runtime.threads={max(1, cores // jobs) if is_large else 1}"]


def has_budget(cfg: CompleteConfig) -> bool:
    return bool(cfg.max_env_step or cfg.max_train_iter or cfg.policy.learn.get("train_epoch"))


def with_overrides(earlier: Sequence[str], later: Sequence[str]) -> list[str]:
    """Return both, without those of `earlier` that `later` replaces: a command takes each key only once."""
    replaced = tuple(f"{override_key(each)}." for each in later)
    return [*(each for each in earlier if not f"{override_key(each)}.".startswith(replaced)), *later]


class _MovedError(Exception):
    """The folder of the seeds or the sweep has left its place."""


def in_folder(folder: Path, work: Callable[[Path, Guard], None], again: Callable[[Path, Guard], None]) -> None:
    """Call `work` with the folder locked. If that is moved, the runs save, and `again` continues in its new place."""
    lock = FolderLock(anchored(folder), seconds=0)

    def guard() -> None:
        if not lock.is_in(place):
            raise _MovedError

    try:
        while True:
            place = anchored(folder)
            try:
                return work(Path(from_here(folder)), guard)
            except (_MovedError, DingError, OSError):
                if lock.is_in(place):
                    raise
            if (found := lock.find()) is None:
                raise CheckpointError(
                    f"{folder} is gone, so no more runs start. Those that were under way have saved themselves in "
                    f"folders named {folder}_*, where `ding-like resume` continues them."
                )
            click.echo(f"{folder} was moved. The runs continue in {found}")
            folder, work = found, again
    finally:
        lock.release()


def can_resume(folder: Path) -> bool:
    """Whether the run has a snapshot."""
    FolderLock(folder, _SECONDS_TO_SAVE).release()  # The child of a killed command may still be saving.
    return bool(snapshot_files(folder))


def train_command(source: str, overrides: Sequence[str], folder: Path, resume: bool) -> list[str]:
    # As YAML, since a bare override would lose spaces at the ends of the name.
    name = inline(str(folder))
    return ["train", "--", source, *with_overrides(overrides, [f"exp_name={name}", f"runtime.resume={resume}"])]


class Job:
    """One `ding-like` command, whose output goes to a file in its run's folder."""

    def __init__(self, arguments: Sequence[str], folder: Path) -> None:
        self.last_line = ""
        if (context := click.get_current_context(silent=True)) and context.meta.get("traceback"):
            arguments = ["--traceback", *arguments]
        variables = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "PYTHONIOENCODING": "utf-8:replace"}
        try:
            with (folder / LOG).open("ab") as log:
                self._log, self._read = folder / LOG, log.tell()
                self.process = subprocess.Popen(
                    [*WORKER, *arguments],
                    stdin=subprocess.PIPE,
                    stdout=log,
                    stderr=log,
                    env=variables,
                    cwd=anchored(os.curdir),
                )
        except OSError as error:
            raise CheckpointError(f"Cannot start the run in {folder}: {error}. Check the space and memory.") from error

    def stop(self) -> None:
        """Ask the run to save and stop."""
        assert self.process.stdin is not None
        self.process.stdin.close()

    def new_lines(self) -> list[str]:
        text = b""
        with suppress(OSError), self._log.open("rb") as log:
            log.seek(self._read)
            text = log.read()
        if self.process.returncode is None:
            text = text[: text.rfind(b"\n") + 1]
        self._read += len(text)
        lines = [line for line in text.decode(errors="replace").splitlines() if line.strip()]
        self.last_line = lines[-1] if lines else self.last_line
        return lines

    def failure(self) -> str:
        """Return why the ended command did not succeed."""
        self.new_lines()
        status = self.process.returncode
        if status < 0:
            return f"ended by signal {-status}" + ", perhaps for lack of memory" * (-status == signal.SIGKILL)
        return self.last_line.removeprefix("Error: ") or f"exit status {status}"


class Pool:
    """The jobs that are running."""

    def __init__(self, size: int, signals: DeferredSignals) -> None:
        self.size, self._signals = size, signals
        self.running: list[Job] = []

    @property
    def interrupted(self) -> bool:
        return self._signals.received is not None

    @property
    def has_room(self) -> bool:
        return len(self.running) < self.size and not self.interrupted

    def start(self, arguments: Sequence[str], folder: Path) -> Job:
        self.running.append(job := Job(arguments, folder))
        return job

    def wait(self) -> list[Job]:
        """Wait a moment, and return the jobs that have ended."""
        time.sleep(_SECONDS_PER_POLL)
        ended = [job for job in self.running if job.process.poll() is not None]
        for job in self.running if self.interrupted else ended:
            job.stop()
        self.running = [job for job in self.running if job not in ended]
        return ended

    def save_all(self) -> None:
        for job in self.running:
            job.stop()
        while self.running:
            self.wait()

    def end_all(self) -> None:
        """Each step leaves a run the time to end its own children: env workers and compilers."""
        for seconds, end in ((0.5, subprocess.Popen.terminate), (5.0, subprocess.Popen.kill)):
            deadline = time.monotonic() + seconds
            while self.running and time.monotonic() < deadline:
                self.wait()
            for job in self.running:
                end(job.process)
        self.save_all()


@contextmanager
def open_pool(size: int) -> Iterator[Pool]:
    """A first signal, or an error, lets every run save; a second signal does not. No job outlives the block."""
    with DeferredSignals() as signals:
        pool = Pool(size, signals)
        try:
            try:
                yield pool
            except Exception:
                pool.save_all()
                raise
        finally:
            pool.end_all()
