"""A run's logs as columns, and as a picture."""

import io
import os
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from ding_like.paths import anchored
from ding_like.tools.experiments import plotting
from ding_like.tools.experiments.curves import CurveReader, Measure
from ding_like.utils.errors import ConfigError

if TYPE_CHECKING:
    from matplotlib.figure import Figure

History = dict[str, dict[str, np.ndarray]]


def read_history(folder: Path | None) -> History:
    """Return the columns of each kind of row in `metrics.jsonl`. A row that lacks a key has NaN there."""
    rows: dict[str, list[dict[str, object]]] = {"episode": [], "eval": [], "train": [], "info": []}
    for row in () if folder is None else CurveReader(folder, Measure("", "")).rows():
        rows.setdefault(row.pop("kind"), []).append(row)
    return {kind: _columns(each) for kind, each in rows.items()}


def _columns(rows: list[dict[str, object]]) -> dict[str, np.ndarray]:
    keys = dict.fromkeys(key for row in rows for key in row)
    return {key: np.array([np.nan if row.get(key) is None else row[key] for row in rows]) for key in keys}


def plot_run(folder: Path, path: str | os.PathLike[str] | None, metric: str | None, force: bool) -> "Figure":
    if not isinstance(metric, str | None):
        raise ConfigError(f"plot draws one metric, not {metric!r}. Call it once for each.")
    if path is not None:
        plotting.plot([str(folder)], anchored(path), force, metric=metric)
    figure = plotting.figure_of([str(folder)], metric=metric)

    def as_png() -> bytes:
        figure.savefig(picture := io.BytesIO(), format="png")
        return picture.getvalue()

    vars(figure)["_repr_png_"] = as_png  # Else a notebook draws it only once pyplot has been used.
    return figure
