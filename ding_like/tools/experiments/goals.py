"""What `compare`, `sweep` and `plot` go by: a measure, its direction, and bounds on others."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ding_like.config.schema.best import BestConfig, Bound, Objective, Rank
from ding_like.tools.experiments.curves import Curve, Curves, Measure, logged_as, read_curves
from ding_like.tools.experiments.records import Group, Settings
from ding_like.utils.errors import ConfigError


def objective_of(
    configs: Sequence[Settings], metric: str | None = None, minimize: bool = False, subject_to: Sequence[str] = ()
) -> Objective:
    """Lay a command's options over the `policy.eval.best` that all configs share. Another metric starts afresh."""
    shared = {_configured(settings) for settings in configs}
    base = shared.pop() if len(shared) == 1 else Objective()
    if metric is not None:  # `cost`, `cost_mean` and `eval.cost_mean` are one measure, with one direction.
        is_same = logged_as(metric)[0] == logged_as(base.measure)[0]
        base = base._replace(measure=metric) if is_same else Objective(metric)
    try:
        bounds = tuple(map(Bound.parse, subject_to))
    except ValueError:
        raise ConfigError(
            f"--subject-to takes a measure, one of <=, <, >= and >, and a number, in quotes: 'cost <= 10'. "
            f"It was given {', '.join(map(repr, subject_to))}."
        ) from None
    return Objective(base.measure, minimize or base.minimize, bounds or base.bounds)


def _configured(settings: Settings) -> Objective:
    given = {name: settings.get(f"policy.eval.best.{name}") for name in BestConfig.model_fields}
    return BestConfig(**given).objective


class Verdict(NamedTuple):
    values: dict[str, float]
    """Of each measure that the objective names."""
    rank: Rank


def judge(objective: Objective, score: str, curves: Mapping[str, Curve], end: float | None = None) -> Verdict:
    """Score one run's curves up to `end`. For `best`, all are read at one point: where the best checkpoint would be."""
    main = curves[objective.measure]
    end = main.x[-1] if end is None else end
    if score == "best":
        x = np.append(main.x[main.x < end], end)[::-1]  # Of equals, the later.
        columns = {name: curve.at(x).tolist() for name, curve in curves.items()}
        rows = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
    else:
        rows = [{name: curve.mean(end) if score == "mean" else float(curve.at(end)) for name, curve in curves.items()}]
    return max((Verdict(row, objective.rank(row.__getitem__)) for row in rows), key=lambda verdict: verdict.rank)


Panel = tuple[Measure, list[tuple[Group, Curves]]]


def read_panels(
    groups: Sequence[Group], objective: Objective, axis: str | None, smooth: int | None
) -> dict[str, Panel]:
    """Return the curves of each measure that the objective names, against one axis."""
    panels = {objective.measure: read_curves(groups, objective.measure, axis, smooth)}
    axis = panels[objective.measure][0].axis
    return panels | {name: read_curves(groups, name, axis, smooth) for name in objective.names[1:]}
