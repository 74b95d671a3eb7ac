"""Configs side by side: their scores over seeds, and the settings in which they differ."""

import logging
from collections.abc import Sequence
from typing import Any

import numpy as np

from ding_like.config.files.saving import override_text
from ding_like.data.datasets.source import printable
from ding_like.framework.metrics import finite_or_none
from ding_like.tools.experiments.curves import AXES, Curves, read_curves
from ding_like.tools.experiments.intervals import FEW_RUNS, interval, iqm, resampled_iqm
from ding_like.tools.experiments.records import Group, differing_keys, find_groups
from ding_like.utils.errors import DataError

logger = logging.getLogger("ding_like")

_TASK = ("env.env_id", "env.type", "env.kwargs.", "env.scorer", "league.evaluate_against", "ope.method")
_MOST_COLUMNS, _WIDEST_CELL = 4, 40


def compare(
    arguments: Sequence[str], metric: str | None, axis: str | None, smooth: int | None, score: str, at: float | None
) -> dict[str, Any]:
    measure, groups = read_curves(find_groups(arguments), metric, axis, smooth)
    unit = AXES[measure.axis]
    if at is None and (at := _reached_by_all(groups)) is not None:
        logger.warning("Some runs are unfinished, so all are compared at %s %s. --at picks another.", _count(at), unit)
    groups = [(group, kept) for group, curves in groups if (kept := _reaching(curves, at, unit))]
    if not groups:
        raise DataError("No run has got that far. Give a lower --at." if at else "No run has got beyond its start.")
    keys = differing_keys([group.settings for group, _ in groups])
    if unlike := [key for key in keys if key.startswith(_TASK)]:
        logger.warning("These configs differ in %s, so their scores may not be on one scale.", ", ".join(unlike))
    longest = max(curve.x[-1] for _, curves in groups for _, curve in curves)
    scores = [
        np.array([curve.score(score, at or _end(group, measure.axis, curves, longest)) for _, curve in curves])
        for group, curves in groups
    ]
    configs = []
    for number, ((group, curves), values) in enumerate(zip(groups, scores, strict=True)):
        config: dict[str, Any] = {"name": group.name, "iqm": float(iqm(values))}
        config["interval"] = interval(resampled_iqm(values)) if len(values) > 1 else None
        config["difference"] = float(iqm(values) - iqm(scores[0])) if number else None
        config["difference_interval"] = None
        if number and min(len(values), len(scores[0])) > 1:
            config["difference_interval"] = interval(resampled_iqm(values, stream=1) - resampled_iqm(scores[0]))
        config["settings"] = {key: finite_or_none(group.settings.get(key)) for key in keys}
        config["runs"] = [
            {"folder": str(run.folder), "seed": run.seed, "score": float(value), "stop_reason": run.stop_reason}
            for (run, _), value in zip(curves, values, strict=True)
        ]
        configs.append(config)
    report = {"metric": measure.metric, "x": measure.axis, "smooth": measure.window, "score": score, "at": at}
    return report | {"differing_keys": keys, "configs": configs}


def _reached_by_all(groups: Sequence[tuple[Group, Curves]]) -> float | None:
    ends = [curve.x[-1] for _, curves in groups for run, curve in curves if run.stop_reason is None and curve.x[-1]]
    return float(min(ends)) if ends else None


def _reaching(curves: Curves, at: float | None, unit: str) -> Curves:
    """A run that has finished keeps its last value from there on. An unfinished one has none beyond its end."""
    kept = []
    for run, curve in curves:
        if run.stop_reason is None and (at is None or curve.x[-1] < at):
            logger.warning("%s is left out: it is unfinished, at %s %s.", run.folder, _count(curve.x[-1]), unit)
        elif at is not None and curve.x[0] > at:
            logger.warning("%s is left out: its first value is at %s %s.", run.folder, _count(curve.x[0]), unit)
        else:
            kept.append((run, curve))
    return kept


def _end(group: Group, axis: str, curves: Curves, longest: float) -> float:
    """A mean spans the budget on this axis, or else the longest run of all, so that solving a task early counts."""
    return float(max(group.settings.get(f"max_{axis}", longest), *(curve.x[-1] for _, curve in curves)))


def _count(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def _number(value: float | None, sign: str = "") -> str:
    return "" if value is None else f"{value:{sign},.0f}" if abs(value) >= 1e4 else f"{value:{sign}.4g}"


def _span(ends: Sequence[float] | None, sign: str = "") -> str:
    return "" if ends is None else f"{_number(ends[0], sign)} to {_number(ends[1], sign)}"


def setting_text(value: object) -> str:
    text = "-" if value is None else value if isinstance(value, str) else override_text(value)
    return text if len(text) <= _WIDEST_CELL else f"{text[: _WIDEST_CELL // 2 - 3]}...{text[-_WIDEST_CELL // 2 :]}"


def _table(rows: Sequence[Sequence[str]]) -> list[str]:
    columns = [[printable(cell) for cell in column] for column in zip(*rows, strict=True) if any(column[1:])]
    padded = [[cell.ljust(max(map(len, column))) for cell in column] for column in columns]
    return ["  ".join(row).rstrip() for row in zip(*padded, strict=True)]


def describe(report: dict[str, Any]) -> str:
    configs, keys = report["configs"], report["differing_keys"]
    title = f"{report['score'].capitalize()} {report['metric']}"
    title += f", smoothed over {report['smooth']} rows" if report["smooth"] > 1 else ""
    title += f", up to {_count(report['at'])} {AXES[report['x']]}" if report["at"] else ""
    rows = [["config", "runs", "IQM", "95% interval", "minus the first", "95% interval"]]
    rows += [
        [
            *(each["name"], str(len(each["runs"])), _number(each["iqm"]), _span(each["interval"])),
            *(_number(each["difference"], "+"), _span(each["difference_interval"], "+")),
        ]
        for each in configs
    ]
    lines = [printable(title), "", *_table(rows)]
    if any(1 < len(each["runs"]) < FEW_RUNS for each in configs):
        lines += ["", f"With fewer than {FEW_RUNS} runs, an interval is much too narrow."]
    hidden = []
    if "policy.type" in keys:  # Two algorithms have dozens of keys that the other lacks.
        hidden = [key for key in keys if sum(each["settings"][key] is not None for each in configs) == 1]
        keys = [key for key in keys if key not in hidden]
    if keys:
        cells = [["config", *keys]]
        cells += [[each["name"], *(setting_text(each["settings"][key]) for key in keys)] for each in configs]
        is_wide = len(configs) <= _MOST_COLUMNS or len(keys) > len(configs)
        lines += ["", *_table(list(zip(*cells, strict=True)) if is_wide else cells)]
    if hidden:
        lines += ["", f"Keys that only one config has, which --json lists: {len(hidden)}"]
    return "\n".join(lines)
