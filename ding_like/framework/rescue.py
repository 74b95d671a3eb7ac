"""What a run keeps when an error ends it."""

import copy
import math
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import torch

from ding_like.framework.context import Context
from ding_like.framework.experiment import Experiment
from ding_like.framework.members import with_hooks
from ding_like.framework.snapshot import snapshot_files
from ding_like.utils.storage import pack, unpack

SECONDS_BETWEEN_COPIES = 5.0
_MOST_BYTES = 128 << 20


class Throttle:
    """Spaces a recurring job so that it takes at most half a percent of the time."""

    def __init__(self, least_seconds: float = 0.0) -> None:
        self._least, self.due = least_seconds, time.monotonic() + least_seconds

    def __enter__(self) -> None:
        self._began = time.monotonic()

    def __exit__(self, *_: object) -> None:
        now = time.monotonic()
        self.due = now + max(self._least, 200 * (now - self._began))


class Rescue:
    """Holds a recent snapshot in memory, and writes it after an error.

    The state at the error itself is of no use: the iteration is half done, and a failed env cannot be saved.
    """

    def __init__(self, experiment: Experiment | None, members: Sequence[object], holds_copies: bool) -> None:
        self._experiment, self._members = experiment, members
        self._throttle, self._held = Throttle(SECONDS_BETWEEN_COPIES), dict[str, Any]()
        self._after: list[Path] = []
        """The snapshots on disk when the copy was made."""
        files = [] if experiment is None else snapshot_files(experiment.folder)
        if not (holds_copies and files and files[-1].stat().st_size < _MOST_BYTES):
            self._throttle.due = math.inf

    def between_iterations(self, ctx: Context) -> None:
        """Take the snapshot that is due, on disk or in memory."""
        if self._experiment is None:
            return
        if not self._experiment.save_if_due(ctx, self._members) and time.monotonic() >= self._throttle.due:
            with self._throttle:
                packed = pack(self._experiment.capture(ctx, self._members))
                if fits := _bytes_in(packed) < _MOST_BYTES:
                    self._held, self._after = copy.deepcopy(packed), snapshot_files(self._experiment.folder)
            if not fits:  # A large buffer would take twice its memory.
                self._throttle.due = math.inf

    def after(self, error: BaseException, ctx: Context, snapshot_only: bool) -> None:
        """Have the savers keep their policies, and write the snapshot. The error is never hidden."""
        savers = [] if snapshot_only else with_hooks(self._members)
        steps: list[Callable[[], None]] = [partial(each.save_after_error, ctx) for each in savers]
        for step in [*steps, self._store]:
            try:
                step()
            except Exception as later:
                error.add_note(f"Saving the run then raised {type(later).__name__}: {later}")

    def _store(self) -> None:
        if self._experiment is not None and self._held:
            on_disk = {path.name for path in snapshot_files(self._experiment.folder)}
            if on_disk <= {path.name for path in self._after}:  # Else a later one is there.
                self._experiment.store(unpack(self._held))


def _bytes_in(value: object) -> int:
    """Count whole storages, which is what a deep copy takes."""
    if isinstance(value, torch.Tensor):
        return value.untyped_storage().nbytes() if value.layout == torch.strided else 0
    if isinstance(value, dict | list | tuple):
        return sum(map(_bytes_in, value.values() if isinstance(value, dict) else value))
    return 8
