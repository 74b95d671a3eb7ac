"""Learning curves as a picture: a line and a band for each config."""

import io
import logging
import textwrap
import warnings
from collections.abc import Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ding_like.data.datasets.source import printable
from ding_like.tools.experiments.comparing import setting_text
from ding_like.tools.experiments.curves import AXES, Curves
from ding_like.tools.experiments.goals import Panel, objective_of, read_panels
from ding_like.tools.experiments.intervals import FEW_RUNS, interval, iqm, resampled_iqm
from ding_like.tools.experiments.records import Group, differing_keys, find_groups
from ding_like.utils.errors import ConfigError
from ding_like.utils.extras import import_extra
from ding_like.utils.files import atomic_write, refuse_existing

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure
    from matplotlib.lines import Line2D

# Without dates, the same runs give the same bytes.
_METADATA: dict[str, dict[str, None]] = {".png": {}, ".svg": {"Date": None}, ".pdf": {"CreationDate": None}}
_STYLE = {
    "text.parse_math": False,  # Names come from users, and may hold a $.
    "svg.fonttype": "none",
    "svg.hashsalt": "ding_like",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "grid.alpha": 0.25,
    "legend.frameon": False,
}
_VAGUE = (".start", ".end", ".decay", ".type", ".path", ".name")
"""Keys that mean nothing without their section."""
_DASHES = ("-", "--", "-.", ":")
_COLOURS, _MOST_POINTS, _RESAMPLES, _KEYS_IN_LEGEND, _LEGEND_WIDTH = 10, 300, 2000, 2, 80


class Band(NamedTuple):
    x: np.ndarray
    centre: np.ndarray
    low: np.ndarray
    high: np.ndarray


def band_of(curves: Curves) -> Band:
    """Return the IQM and its interval where every run has a value. A run that has finished keeps its last."""
    start = max(curve.x[0] for _, curve in curves)
    unfinished = [curve.x[-1] for run, curve in curves if run.stop_reason is None]
    end = min(unfinished) if unfinished else max(curve.x[-1] for _, curve in curves)
    x = np.unique(np.concatenate([curve.x for _, curve in curves]))
    x = x[(start <= x) & (x <= end)]
    if len(x) > _MOST_POINTS and len(curves) > 1:
        x = np.linspace(start, end, _MOST_POINTS)
    values = np.stack([curve.at(x) for _, curve in curves], axis=1)
    if len(curves) == 1:
        return Band(x, *[values[:, 0]] * 3)
    low, high = np.reshape([interval(resampled_iqm(row, _RESAMPLES)) for row in values], (-1, 2)).T
    return Band(x, iqm(values), low, high)


def plot(arguments: Sequence[str], out: Path, force: bool = False, **options: Any) -> None:
    """Write what `figure_of` draws."""
    if (suffix := out.suffix.lower()) not in _METADATA:
        raise ConfigError(f"Cannot tell the format of {out}. End its name with one of {', '.join(_METADATA)}.")
    refuse_existing(out, force)
    picture = io.BytesIO()
    with _our_style(), warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        figure_of(arguments, **options).savefig(picture, format=suffix[1:], dpi=130, metadata=_METADATA[suffix])
    if suffix != ".svg" and any("missing from" in str(each.message) for each in caught):
        logging.getLogger("ding_like").warning("The font lacks some characters of the names. An .svg shows them all.")
    with atomic_write(out) as file:
        file.write(picture.getvalue())


def _our_style() -> AbstractContextManager[None]:
    """From the defaults, as a matplotlibrc may send all text through TeX."""
    return import_extra("matplotlib.style", "plot", "plot").context(["default", _STYLE])


def figure_of(
    arguments: Sequence[str],
    title: str | None = None,
    metric: str | None = None,
    axis: str | None = None,
    smooth: int | None = None,
    subject_to: Sequence[str] = (),
) -> "Figure":
    """Draw the curves of runs, or of folders of runs. Each measure that has a bound gets a panel below."""
    with _our_style():
        groups = find_groups(arguments)
        objective = objective_of([group.settings for group in groups], metric, subject_to=subject_to)
        panels = read_panels(groups, objective, axis, smooth)
        if any(1 < len(curves) < FEW_RUNS for _, curves in panels[objective.measure][1]):
            logging.getLogger("ding_like").warning("With fewer than %d runs, a band is much too narrow.", FEW_RUNS)
        figure = draw(list(panels.values()), title)
        for bound in objective.bounds:
            figure.axes[objective.names.index(bound.measure)].axhline(bound.limit, color="0.3", linestyle=(0, (1, 1)))
    return figure


def draw(panels: Sequence[Panel], title: str | None) -> "Figure":
    """The first panel has the title and the legend."""
    from matplotlib.figure import Figure  # Not pyplot, which looks for a screen.
    from matplotlib.ticker import EngFormatter

    measure, groups = panels[0]
    labels, names = _labels(groups), [group.name for group, _ in groups]
    columns = 2 if len(labels) > 1 and max(map(len, labels)) < _LEGEND_WIDTH / 2 else 1
    legend_lines = sum(label.count("\n") + 1 for label in labels) / columns
    figure = Figure(figsize=(7, 2.3 + 1.6 * len(panels) + 0.21 * legend_lines), layout="constrained")
    stack, lines = figure.subplots(len(panels), sharex=True, squeeze=False)[:, 0], []
    for axes, (shown, its_groups) in zip(stack, panels, strict=True):
        lines += [
            _draw_group(axes, names.index(each.name), curves) for each, curves in its_groups if each.name in names
        ]
        name = printable(shown.describe())
        axes.set_ylabel(name if "." in name else name[0].upper() + name[1:])
    stack[-1].set_xlabel(AXES[measure.axis].capitalize())
    if measure.axis != "time":
        stack[-1].xaxis.set_major_formatter(EngFormatter(sep=""))
    envs = {str(group.settings.get("env.env_id", "")) for group, _ in groups}
    title = title if title is not None else envs.pop() if len(envs) == 1 else ""
    stack[0].set_title(textwrap.fill(printable(title), 60), loc="left")
    heading = (
        "Interquartile mean, with its 95% bootstrap interval" if any(len(each) > 1 for _, each in groups) else None
    )
    count = len(labels)
    legend = figure.legend(lines[:count], ["-"] * count, loc="outside lower center", ncols=columns, title=heading)
    for text, label in zip(legend.get_texts(), labels, strict=True):
        text.set_text(label)  # Only now, as a legend drops a label that starts with an underscore.
    return figure


def _draw_group(axes: "Axes", number: int, curves: Curves) -> "Line2D":
    colour, dashes = f"C{number % _COLOURS}", _DASHES[number // _COLOURS % len(_DASHES)]
    band = band_of(curves)
    (line,) = axes.plot(band.x, band.centre, color=colour, linestyle=dashes, marker="o" * (len(band.x) == 1))
    if len(curves) > 1:
        axes.fill_between(band.x, band.low, band.high, color=colour, alpha=0.2, linewidth=0)
    for _, curve in curves:
        # Where some run has no value yet, the others go on alone.
        end = band.x[-1] if len(band.x) else curve.x[0]
        if curve.x[-1] > end:
            x = np.append(end, curve.x[curve.x > end])
            axes.plot(x, curve.at(x), color=colour, linestyle=dashes, linewidth=0.7, alpha=0.6)
    return line


def _labels(groups: Sequence[tuple[Group, Curves]]) -> list[str]:
    keys, labels = differing_keys([group.settings for group, _ in groups]), []
    short = [".".join(key.split(".")[-2 if key.endswith(_VAGUE) else -1 :]) for key in keys]
    names = dict(zip(keys, short if len(set(short)) == len(keys) else keys, strict=True))
    for group, curves in groups:
        facts = [f"{names[key]}={setting_text(group.settings.get(key))}" for key in keys]
        facts = facts if len(keys) <= _KEYS_IN_LEGEND else []
        if len(curves) > 1:
            facts.append(f"{len(curves)} runs")
        if unfinished := sum(run.stop_reason is None for run, _ in curves):
            facts.append(f"{unfinished} unfinished" if len(curves) > 1 else "unfinished")
        label = f"{group.name} ({', '.join(facts)})" if facts else group.name
        labels.append(textwrap.fill(printable(label), _LEGEND_WIDTH))
    return labels
