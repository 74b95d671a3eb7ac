"""Measures beyond return: entries of `info`, as columns of each step and as one value for each episode."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from ding_like.config.schema.measures import SUCCESS


def measure_columns(episodes: Sequence[Mapping[str, float]]) -> dict[str, np.ndarray]:
    """Turn the measures of episodes into an array for each name. One that does not report success has failed."""
    names = dict.fromkeys(name for measures in episodes for name in measures)
    return {
        name: np.array([measures.get(name, 0.0 if name == SUCCESS else math.nan) for measures in episodes])
        for name in names
    }


def measure_statistics(columns: Mapping[str, np.ndarray]) -> dict[str, float]:
    """Return `NAME_mean`, `_std`, `_min` and `_max`, over the episodes that have a value. NaN if none has."""
    figures = {}
    for name, values in columns.items():
        known = values[~np.isnan(values)]
        for label, statistic in (("mean", np.mean), ("std", np.std), ("min", np.min), ("max", np.max)):
            figures[f"{name}_{label}"] = float(statistic(known)) if known.size else math.nan
    return figures
