"""A run's logs: `metrics.jsonl` and TensorBoard events, which a resume cuts back to its snapshot."""

import functools
import json
import logging
import math
import os
import re
import shutil
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import IO, Any, Concatenate, ParamSpec, TypeVar

import numpy as np

from ding_like.config.run_folder.folder import set_aside
from ding_like.framework.folder_lock import is_same_file
from ding_like.framework.tfrecord import framed
from ding_like.utils.files import atomic_write, sync_to_disk, write_failure

logger = logging.getLogger("ding_like")

_ROWS, _EVENTS = "metrics.jsonl", "events.out.tfevents"
_P = ParamSpec("_P")
_T = TypeVar("_T")


def _explaining_disk_errors(
    method: Callable[Concatenate["MetricsLog", _P], _T],
) -> Callable[Concatenate["MetricsLog", _P], _T]:
    @functools.wraps(method)
    def guarded(log: "MetricsLog", /, *args: _P.args, **kwargs: _P.kwargs) -> _T:
        try:
            return method(log, *args, **kwargs)
        except OSError as error:
            raise write_failure(f"the logs in {log.folder}", error) from error

    return guarded


class MetricsLog:
    """Writes on the caller's thread, so that a position in the files is a point in the run.

    `folder` is asked for its path at each use, so it may be one that moves.
    """

    def __init__(self, folder: os.PathLike[str]) -> None:
        self._folder = folder
        self._open: dict[str, IO[bytes]] = {}
        self._events = ""
        self._stamp = int(time.time())
        """In the name of each event file of this run, and so of no other writer's."""
        self._started = self._flushed = time.monotonic()

    @property
    def folder(self) -> Path:
        return Path(self._folder)

    @_explaining_disk_errors
    def write_row(self, kind: str, values: Mapping[str, Any]) -> None:
        """Append a line to `metrics.jsonl`. `time` is the seconds that the run has spent, over all its resumes."""
        now = time.monotonic()
        row = {"kind": kind, "time": round(now - self._started, 3)} | {
            key: finite_or_none(values[key]) for key in values
        }
        if _ROWS not in self._open:
            self._open[_ROWS] = (self.folder / _ROWS).open("a+b")
        self._open[_ROWS].write(json.dumps(row).encode() + b"\n")
        self.flush_if_due()

    @_explaining_disk_errors
    def write_summary(self, step: int, values: Mapping[str, float | np.ndarray]) -> None:
        """Add a TensorBoard event: a scalar for each number, and a histogram for each array."""
        from tensorboard.compat.proto.event_pb2 import Event  # Slow to import.

        event = Event(wall_time=time.time(), step=step)
        for tag, value in values.items():
            if not isinstance(value, np.ndarray):
                event.summary.value.add(tag=tag, simple_value=value)
            elif (finite := value[np.isfinite(value)].astype(np.float64)).size:
                # Given a count of bins instead, NumPy refuses a range that is too narrow to split.
                counts, edges = np.histogram(finite, np.sort(np.linspace(finite.min(), finite.max(), 31)))
                totals = {"num": finite.size, "sum": finite.sum(), "sum_squares": np.square(finite).sum()}
                buckets = {"min": finite.min(), "max": finite.max(), "bucket_limit": edges[1:], "bucket": counts}
                event.summary.value.add(tag=tag, histo=totals | buckets)
        if self._events not in self._open:
            # TensorBoard reads a folder's files in the order of their names.
            numbers = [int(path.suffix[1:]) for path in self._event_files(self._stamp)]
            self._events = f"{_EVENTS}.{self._stamp}.{max(numbers, default=-1) + 1:04d}"
            self._open[self._events] = (self.folder / self._events).open("a+b")
            header = Event(wall_time=time.time(), file_version="brain.Event:2")
            self._open[self._events].write(framed(header.SerializeToString()))
        self._open[self._events].write(framed(event.SerializeToString()))

    def flush_if_due(self) -> None:
        if time.monotonic() - self._flushed > 1:
            self.flush()

    @_explaining_disk_errors
    def flush(self, sync: bool = False) -> None:
        self._flushed = time.monotonic()
        for file in self._open.values():
            file.flush()
            if sync:
                sync_to_disk(file.fileno())

    @_explaining_disk_errors
    def close(self) -> None:
        files, self._open = self._open, {}
        for file in files.values():
            file.close()

    def is_in(self, folder: Path) -> bool:
        """Whether `folder` has a file that this log is writing to."""
        return any(is_same_file(folder / name, os.fstat(file.fileno())) for name, file in self._open.items())

    @_explaining_disk_errors
    def put_back(self) -> None:
        """Write anew each log that was deleted or replaced under us. Its content lasts as long as it is open."""
        folder = self.folder
        for name, file in list(self._open.items()):
            if is_same_file(path := folder / name, os.fstat(file.fileno())):
                continue
            if os.path.lexists(path):
                logger.warning(
                    "%s was replaced during the run. That version is kept as %s.", path, set_aside(path).name
                )
            with atomic_write(path) as copy:
                file.seek(0)
                shutil.copyfileobj(file, copy)
            self._open[name] = path.open("a+b")
            file.close()

    def _event_files(self, stamp: int | None) -> list[Path]:
        """Return those with the stamp, or with any. A user's SummaryWriter puts a host where we have a number."""
        ours = re.compile(rf"{re.escape(_EVENTS)}\.{stamp or '[0-9]+'}\.[0-9]{{4,5}}")
        return [path for path in self.folder.glob(f"{_EVENTS}.*") if ours.fullmatch(path.name)]

    def state_dict(self) -> dict[str, Any]:
        self.put_back()
        self.flush(sync=True)
        paths = [*self.folder.glob(_ROWS), *self._event_files(self._stamp)]
        return {
            "seconds": time.monotonic() - self._started,
            "stamp": self._stamp,
            "sizes": {path.name: path.stat().st_size for path in paths},
        }

    @_explaining_disk_errors
    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Drop what was logged after the snapshot: the run is about to do it again."""
        self.close()
        self._started, self._stamp = time.monotonic() - state["seconds"], state.get("stamp", self._stamp)
        sizes = state["sizes"]
        _cut_rows(self.folder / _ROWS, sizes.get(_ROWS, 0), state["seconds"])
        if (self.folder / _ROWS).exists():  # Now, as only an open log can be put back.
            self._open[_ROWS] = (self.folder / _ROWS).open("a+b")
        for path in self._event_files(state.get("stamp")):  # A snapshot of version 2 has none.
            if path.name not in sizes:
                path.unlink()
            elif path.stat().st_size > sizes[path.name]:
                os.truncate(path, sizes[path.name])


def _cut_rows(path: Path, size: int, seconds: float) -> None:
    """Leave the whole rows from the run's first `seconds`, which took `size` bytes when they were written."""
    if not path.exists():
        if size:
            logger.warning("%s is missing, so a new log starts here. Training is not affected.", path)
        return
    if not size:
        path.unlink()
        return
    if _reaches(path, size, seconds):
        if path.stat().st_size > size:
            os.truncate(path, size)
        return
    found = path.read_bytes()
    times = ((line, _time_of(line)) for line in found.decode(json.detect_encoding(found), "replace").splitlines())
    rows = [line.rstrip() for line, at in times if at is not None and at <= round(seconds, 3)]
    kept = "".join(f"{row}\n" for row in rows).encode()
    is_only_cut = kept.startswith(found[: found.rfind(b"}") + 1]) and b"\n" not in found[len(kept) :]
    copy = "" if is_only_cut else f" The file as it was found is {set_aside(path).name}."
    with atomic_write(path) as file:
        file.write(kept)
    logger.warning(
        "%s was cut or edited since the snapshot. The log continues after %d intact rows. Training is not affected.%s",
        *(path, len(rows), copy),
    )


def _reaches(path: Path, size: int, seconds: float) -> bool:
    """Whether the log's first `size` bytes end with the last row from its first `seconds`."""
    with path.open("rb") as file:
        file.seek(start := max(size - 4096, 0))
        before, after = file.read(size - start), file.readline()
    if len(before) < size - start or not before.endswith(b"\n"):
        return False
    # Times are rounded. A row that is longer than what was read, or that a kill cut off, tells nothing.
    last, following = _time_of(before.splitlines()[-1]), _time_of(after)
    return (last or 0) <= seconds + 0.001 and (following or math.inf) >= seconds - 0.001


def _time_of(line: bytes | str) -> float | None:
    try:
        return float(json.loads(line)["time"])
    except (ValueError, KeyError, TypeError):
        return None


def finite_or_none(value: object) -> object:
    """JSON has no infinity or NaN."""
    return None if isinstance(value, float) and not math.isfinite(value) else value
