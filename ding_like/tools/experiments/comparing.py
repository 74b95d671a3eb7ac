"""Configs side by side: their scores over seeds, and the settings in which they differ."""

import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ding_like.config.files.saving import override_text
from ding_like.config.schema.best import Objective
from ding_like.data.datasets.source import printable
from ding_like.framework.metrics import finite_or_none
from ding_like.tools.experiments.curves import AXES, Curve, Curves
from ding_like.tools.experiments.goals import Panel, Verdict, judge, objective_of, read_panels
from ding_like.tools.experiments.intervals import FEW_RUNS, interval, iqm, resampled_iqm
from ding_like.tools.experiments.records import Group, differing_keys, find_groups
from ding_like.utils.errors import DataError

logger = logging.getLogger("ding_like")

_TASK = (
    "env.env_id",
    "env.type",
    "env.kwargs.",
    "env.evaluator_kwargs.",
    "env.scorer",
    "league.evaluate_against",
    "ope.method",
)
_MOST_COLUMNS, _WIDEST_CELL = 4, 40


def compare(
    arguments: Sequence[str],
    metric: str | None,
    axis: str | None,
    smooth: int | None,
    score: str,
    at: float | None,
    minimize: bool = False,
    subject_to: Sequence[str] = (),
) -> dict[str, Any]:
    found = find_groups(arguments)
    objective = objective_of([group.settings for group in found], metric, minimize, subject_to)
    panels = read_panels(found, objective, axis, smooth)
    measure, groups = panels[objective.measure]
    by_run = _curves_by_run(panels)
    groups = [(group, [each for each in curves if each[0].folder in by_run]) for group, curves in groups]
    unit = AXES[measure.axis]
    if at is None and (at := _reached_by_all(groups)) is not None:
        logger.warning("Some runs are unfinished, so all are compared at %s %s. --at picks another.", _count(at), unit)
    groups = [(group, kept) for group, curves in groups if (kept := _reaching(curves, at, unit))]
    if not groups:
        raise DataError(
            "No run has reached that point. Give a lower --at." if at else "No run has logged anything past its start."
        )
    keys = differing_keys([group.settings for group, _ in groups])
    if unlike := [key for key in keys if key.startswith(_TASK)]:
        logger.warning("These configs differ in %s, so their scores may not be on one scale.", ", ".join(unlike))
    longest = max(curve.x[-1] for _, curves in groups for _, curve in curves)
    verdicts = [
        [judge(objective, score, by_run[run.folder], at or _end(group, measure.axis, runs, longest)) for run, _ in runs]
        for group, runs in groups
    ]
    scores = [np.array([verdict.values[objective.measure] for verdict in each]) for each in verdicts]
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
    if objective.minimize or objective.bounds:
        report |= _ranking(objective, configs, verdicts)
    return report | {"differing_keys": keys, "configs": configs}


def _curves_by_run(panels: Mapping[str, Panel]) -> dict[Path, dict[str, Curve]]:
    """Return the curves of each run that has them all."""
    found: dict[Path, dict[str, Curve]] = {}
    for name, (_, groups) in panels.items():
        for run, curve in (each for _, curves in groups for each in curves):
            found.setdefault(run.folder, {})[name] = curve
    return {folder: curves for folder, curves in found.items() if len(curves) == len(panels)}


def _ranking(objective: Objective, configs: list[dict[str, Any]], verdicts: list[list[Verdict]]) -> dict[str, Any]:
    """Add to `configs` how they keep the bounds, and return which is the best, going by the IQM of each measure."""

    def standing(verdict: Verdict) -> dict[str, object]:
        bounded = {bound.measure: verdict.values[bound.measure] for bound in objective.bounds}
        return {"bounded": bounded, "keeps_bounds": verdict.rank.keeps_bounds}

    ranks = []
    for config, runs in zip(configs, verdicts, strict=True):
        typical = {name: float(iqm(np.array([run.values[name] for run in runs]))) for name in objective.names}
        ranks.append(objective.rank(typical.__getitem__))
        config |= standing(Verdict(typical, ranks[-1]))
        for entry, verdict in zip(config["runs"], runs, strict=True):
            entry |= standing(verdict)
    best = configs[ranks.index(max(ranks))]["name"] if max(ranks).keeps_bounds else None
    return {"minimize": objective.minimize, "subject_to": list(map(str, objective.bounds)), "best": best}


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
    if report.get("subject_to"):
        title += f", subject to {' and '.join(report['subject_to'])}"
        rows[0] += [*configs[0]["bounded"], "runs within bounds"]
        for row, each in zip(rows[1:], configs, strict=True):
            row += [*map(_number, each["bounded"].values()), str(sum(run["keeps_bounds"] for run in each["runs"]))]
    lines = [printable(title), "", *_table(rows)]
    if "best" in report:
        best = f"The {'lowest' if report['minimize'] else 'highest'}{' within bounds' * bool(report['subject_to'])}"
        lines += ["", printable(f"{best} is {report['best']}.") if report["best"] else "No config is within bounds."]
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
