"""A run's logs: `metrics.jsonl` and TensorBoard events, which a resume cuts back to its snapshot."""

import functools
import json
import math
import os
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import IO, Any, TypeVar, cast

import numpy as np

from ding_like.utils.storage import write_failure

_EVENT_FILES = "events.out.tfevents.*"
_Method = TypeVar("_Method", bound=Callable[..., Any])


def _naming_the_disk(method: _Method) -> _Method:
    @functools.wraps(method)
    def guarded(log: "MetricsLog", *args: Any, **kwargs: Any) -> Any:
        try:
            return method(log, *args, **kwargs)
        except OSError as error:
            raise write_failure(f"the logs in {log.folder}", error) from error

    return cast(_Method, guarded)


class MetricsLog:
    """Writes on the caller's thread, so that a position in the files is a point in the run."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._rows: IO[bytes] | None = None
        self._events: IO[bytes] | None = None
        self._started = self._flushed = time.monotonic()

    @_naming_the_disk
    def write_row(self, kind: str, values: Mapping[str, Any]) -> None:
        """Append a line to `metrics.jsonl`. `time` is the seconds that the run has spent, over all its resumes."""
        now = time.monotonic()
        row = {"kind": kind, "time": round(now - self._started, 3)} | {
            key: finite_or_none(values[key]) for key in values
        }
        if self._rows is None:
            self._rows = (self.folder / "metrics.jsonl").open("ab")
        self._rows.write(json.dumps(row).encode() + b"\n")
        self.flush_if_due()

    @_naming_the_disk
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
        if self._events is None:
            # TensorBoard reads a folder's files in the order of their names.
            number = len(list(self.folder.glob(_EVENT_FILES)))
            self._events = (self.folder / f"events.out.tfevents.{int(time.time())}.{number:04d}").open("wb")
            self._write_event(Event(wall_time=time.time(), file_version="brain.Event:2"))
        self._write_event(event)

    def _write_event(self, event: Any) -> None:
        from tensorboard.summary.writer.record_writer import RecordWriter

        RecordWriter(self._events).write(event.SerializeToString())

    def flush_if_due(self) -> None:
        if time.monotonic() - self._flushed > 1:
            self.flush()

    @_naming_the_disk
    def flush(self, sync: bool = False) -> None:
        self._flushed = time.monotonic()
        for file in filter(None, (self._rows, self._events)):
            file.flush()
            if sync:
                os.fsync(file.fileno())

    @_naming_the_disk
    def close(self) -> None:
        files, self._rows, self._events = (self._rows, self._events), None, None
        for file in filter(None, files):
            file.close()

    def _paths(self) -> list[Path]:
        return [*self.folder.glob("metrics.jsonl"), *self.folder.glob(_EVENT_FILES)]

    def state_dict(self) -> dict[str, Any]:
        self.flush(sync=True)
        return {
            "seconds": time.monotonic() - self._started,
            "sizes": {path.name: path.stat().st_size for path in self._paths()},
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Drop what was logged after the snapshot: the run is about to do it again."""
        self.close()
        self._started = time.monotonic() - state["seconds"]
        for path in self._paths():
            if path.name not in state["sizes"]:
                path.unlink()
            elif path.stat().st_size > state["sizes"][path.name]:
                os.truncate(path, state["sizes"][path.name])


def finite_or_none(value: Any) -> Any:
    """JSON has no infinity or NaN."""
    return None if isinstance(value, float) and not math.isfinite(value) else value
