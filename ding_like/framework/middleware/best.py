"""Ranking a run's evaluations by `policy.eval.best`."""

import math
from collections.abc import Mapping
from numbers import Real

import numpy as np

from ding_like.config.schema.best import RETURN, BestConfig, Objective, Rank
from ding_like.config.schema.measures import SUCCESS
from ding_like.envs.core.measures import measure_statistics
from ding_like.framework.context import RLContext
from ding_like.utils.errors import ConfigError, did_you_mean


def measures_for(objective: Objective, ctx: RLContext) -> dict[str, float]:
    """Return those figures of this iteration's evaluation that the objective names, but for the score itself."""
    if not (names := [name for name in objective.names if name != RETURN]):
        return {}
    output = ctx.eval_output
    # An episode that does not report success has failed, and so has an evaluation in which none does.
    columns = {SUCCESS: [0.0], RETURN: output.get("episode_return", []), **output.get("measures", {})}
    known = measure_statistics({name: np.asarray(values, float) for name, values in columns.items()})
    own = {name: float(value) for name, value in output.items() if isinstance(value, Real)}
    known = own | known | {name: known[f"{name}_mean"] for name in columns} | {f"{RETURN}_mean": ctx.eval_value}
    for name in names:
        if name not in known:
            raise ConfigError(
                f"policy.eval.best names '{name}', which the evaluation does not measure.{did_you_mean(name, columns)} "
                f"For an entry of the env's info, add env.info_keys.{name}=sum, or mean, max, min or last."
            )
    return {name: float(known[name]) for name in names}


def require_only_the_score(best: BestConfig | None) -> None:
    """For a run that is scored on its data, which would otherwise find out only after training up to an evaluation."""
    for name in best.objective.names if best else ():
        if name not in (RETURN, f"{RETURN}_mean"):
            raise ConfigError(
                f"policy.eval.best names '{name}', which only episodes in an env can measure, but this run is scored "
                "on its data. Give it an env and leave ope.method out, or else leave policy.eval.best out."
            )


def rank_of(objective: Objective, score: float, measures: Mapping[str, float]) -> Rank:
    return objective.rank(lambda name: score if name == RETURN else measures.get(name, math.nan))
