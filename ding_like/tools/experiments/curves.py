"""Learning curves out of `metrics.jsonl`, and the names that they go by."""

import json
import logging
import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ding_like.config.schema.best import RETURN
from ding_like.config.schema.measures import SUCCESS
from ding_like.tools.experiments.records import Group, Run
from ding_like.utils.errors import DataError, did_you_mean

logger = logging.getLogger("ding_like")

EVALUATION, EPISODES = "eval.episode_return_mean", "episode.episode_return"
AXES = {"env_step": "env steps", "train_iter": "updates", "time": "seconds"}
_EPISODES_AVERAGED = 100


class Curve(NamedTuple):
    x: np.ndarray
    """Strictly rising."""
    y: np.ndarray

    def at(self, x: np.ndarray | float) -> np.ndarray:
        """Interpolate. Beyond an end, the value at that end holds."""
        return np.asarray(np.interp(x, self.x, self.y))

    def mean(self, end: float) -> float:
        """Return the mean over the axis, up to `end`."""
        y = self.at(x := np.append(self.x[self.x < end], end))
        return float(np.average((y[1:] + y[:-1]) / 2, weights=np.diff(x)) if len(x) > 1 else y[0])


def logged_as(name: str) -> list[str]:
    """Return the metrics that a name may stand for, the likeliest first. `cost` is the mean over an evaluation."""
    key = f"episode_{name}" if name.removesuffix(_statistic_in(name)) == RETURN else name
    if "." in name:
        return [name, f"eval.{name}_mean", f"episode.{name}"]
    return [f"eval.{key}"] * bool(_statistic_in(name)) + [f"eval.{key}_mean", f"episode.{key}"]


def _statistic_in(name: str) -> str:
    return next((ending for ending in ("_mean", "_std", "_min", "_max") if name.endswith(ending)), "")


class Measure(NamedTuple):
    metric: str
    """A row's kind and one of its keys, as in `train.total_loss`."""
    axis: str
    smooth: int | None = None

    @property
    def window(self) -> int:
        return self.smooth or (_EPISODES_AVERAGED if self.metric.startswith("episode.") else 1)

    def describe(self) -> str:
        name = {EVALUATION: "evaluation score", EPISODES: "training return"}.get(self.metric, self.metric)
        if name.startswith("eval.") and name.endswith("_mean"):
            name = f"evaluation {name.removeprefix('eval.').removesuffix('_mean')}"
        return name if self.window == 1 else f"{name} (mean of the last {self.window})"


class CurveReader:
    """Follows a log that may still be growing."""

    def __init__(self, folder: Path, measure: Measure) -> None:
        self.path, self.measure, self.damaged = folder / "metrics.jsonl", measure, 0
        self._points: list[tuple[Any, Any]] = []
        self._offset = 0

    def read(self) -> Curve | None:
        kind, _, key = self.measure.metric.partition(".")
        unreported = 0.0 if key in (SUCCESS, f"{SUCCESS}_mean") else None  # Some envs speak only of successes.
        for row in self.rows(kind):
            if _is_number(x := row.get(self.measure.axis)) and _is_number(y := row.get(key, unreported)):
                self._points.append((x, y))
        if not self._points:
            return None
        points = np.array(self._points, dtype=float)
        steps, values = points[np.argsort(points[:, 0], kind="stable")].T
        if (window := min(self.measure.window, len(values))) > 1:
            sums = np.convolve(values, np.ones(window))[: len(values)]
            values = sums / np.minimum(np.arange(1, len(values) + 1), window)
        is_latest = np.append(steps[1:] > steps[:-1], True)
        return Curve(steps[is_latest], values[is_latest])

    def rows(self, kind: str | None = None) -> Iterator[dict[str, Any]]:
        """Yield the rows that are new since the last call."""
        marker = b"" if kind is None else json.dumps(kind).encode()
        try:
            with suppress(FileNotFoundError), self.path.open("rb") as file:
                if self.path.stat().st_size < self._offset:  # A resume has cut it back.
                    self._points.clear()
                    self._offset = 0
                file.seek(self._offset)
                for line in file:
                    if not line.endswith(b"\n"):  # It is being written, or a kill cut it off.
                        break
                    self._offset += len(line)
                    if marker in line and (row := self._parse(line)) and kind in (None, row["kind"]):
                        yield row
        except OSError as error:
            raise DataError(f"Cannot read {self.path}: {error.strerror}.") from error

    def _parse(self, line: bytes) -> dict[str, Any] | None:
        with suppress(ValueError, RecursionError):
            if isinstance(row := json.loads(line), dict) and "kind" in row:
                return row
        self.damaged += 1
        return None


def _is_number(value: object) -> bool:
    return isinstance(value, int | float) and abs(value) < math.inf


def explain_absence(folders: Iterable[Path], measure: Measure, name: str | None = None) -> DataError:
    """Return the error for runs that have no such curve, with what they do have. `name` is the user's for it."""
    axes_of: dict[str, set[str]] = {}
    for folder in folders:
        for row in CurveReader(folder, measure).rows():
            for key in row.keys() - AXES.keys():
                if _is_number(row[key]):
                    axes_of.setdefault(f"{row['kind']}.{key}", set()).update(row.keys() & AXES.keys())
    if not axes_of:
        return DataError("Nothing has been logged yet. Try again when the runs have got further.")
    if axes := axes_of.get(measure.metric):
        return DataError(f"{measure.metric} is not logged against {measure.axis}, only {' and '.join(sorted(axes))}.")
    name = name or measure.metric
    in_full = [each for each in axes_of if name in (each.partition(".")[2], each.replace(".", "/", 1))]
    means = (each for each in axes_of if each.startswith("eval.") and each.endswith("_mean") and each != EVALUATION)
    short = [RETURN, *(each.removeprefix("eval.").removesuffix("_mean") for each in means)]
    hint = f" Did you mean '{in_full[0]}'?" if in_full else did_you_mean(name, axes_of if "." in name else short)
    return DataError(f"No run has logged {name}. Name one of its env.info_keys, or a metric as KIND.KEY.{hint}")


Curves = list[tuple[Run, Curve]]


def read_curves(
    groups: Sequence[Group], metric: str | None, axis: str | None, smooth: int | None
) -> tuple[Measure, list[tuple[Group, Curves]]]:
    """Return the curves of each group that has any. What is not given is chosen so that the most runs have one."""
    runs = [run for group in groups for run in group.runs]
    metrics = logged_as(metric or RETURN)
    measures = [Measure(name, x, smooth) for name in metrics for x in ([axis] if axis else ["env_step", "train_iter"])]
    measure, found = measures[0], dict[Path, Curve]()
    for candidate in measures:
        curves = {run.folder: curve for run in runs if (curve := _read(run.folder, candidate)) is not None}
        # A run that has only just begun must not turn everyone's evaluations into training returns.
        if len(curves) > len(found) and (candidate.metric == measure.metric or not found):
            measure, found = candidate, curves
        if len(found) == len(runs):
            break
    if not found:
        raise explain_absence([run.folder for run in runs], measure, metric)
    for run in runs:
        if run.folder not in found:
            logger.warning("%s is left out: it has no %s against %s.", run.folder, measure.metric, measure.axis)
    pairs = [(group, [(run, found[run.folder]) for run in group.runs if run.folder in found]) for group in groups]
    return measure, [(group, curves) for group, curves in pairs if curves]


def _read(folder: Path, measure: Measure) -> Curve | None:
    curve = (reader := CurveReader(folder, measure)).read()
    if reader.damaged and curve is not None:
        logger.warning("%s has damaged lines, which are skipped: %d.", reader.path, reader.damaged)
    return curve
