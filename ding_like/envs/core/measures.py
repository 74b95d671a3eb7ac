"""Measures beyond return: how they are named and read, and their figures over several episodes."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress

import numpy as np

from ding_like.config.schema.measures import SUCCESS
from ding_like.envs.faults import Fault, as_number
from ding_like.envs.single.returns import Info

# The stock collectors, buffers and learners give these names to columns of their own.
_STOCK_COLUMNS = frozenset(
    {"obs", "action", "reward", "next_obs", "terminated", "truncated", "done", "traj_flag", "env_data_id", "seat"}
    | {"episode_step", "collect_train_iter", "logit", "logp", "value", "next_value", "adv", "return_", "discount"}
    | {"index", "priority", "priority_IS", "weight", "valid", "in_loss", "state", "prev_state", "next_state"}
    | {"intrinsic_reward", "next_action", "has_next_action", "has_next_obs", "final_obs", "lineup", "to_move", "table"}
)


def column_of(key: str) -> str:
    """Return the name of the batch column that holds an entry of `info`."""
    return f"info_{key}" if key in _STOCK_COLUMNS else key


def key_of_column(name: str) -> str | None:
    """Undo `column_of`. None for a built-in column."""
    if name in _STOCK_COLUMNS:
        return None
    return key if (key := name.removeprefix("info_")) in _STOCK_COLUMNS else name


def entry_of(info: Info, key: str) -> object:
    """Return `info[key]`, or None if it has none. The key `costs/energy` also finds `info["costs"]["energy"]`."""
    if (value := info.get(key)) is not None or "/" not in key:
        return value
    outer, _, inner = key.partition("/")
    return entry_of(nested, inner) if isinstance(nested := info.get(outer), Mapping) else None


def keys_in(info: Info) -> Iterator[str]:
    """Yield the keys under which `entry_of` finds the entries of `info`."""
    for key, value in info.items():
        yield from (f"{key}/{inner}" for inner in keys_in(value)) if isinstance(value, Mapping) else [str(key)]


def success_in(info: Info) -> dict[str, float]:
    """Return the measure that an episode's last `info` gives unasked. So a value that is no number is no error."""
    if SUCCESS in info:
        with suppress(Fault):
            return {SUCCESS: as_number(info[SUCCESS], SUCCESS)}
    return {}


def measure_columns(episodes: Sequence[Mapping[str, float]]) -> dict[str, np.ndarray]:
    """Turn the measures of episodes into an array for each name. One that does not report success has failed."""
    names = dict.fromkeys(name for measures in episodes for name in measures)
    return {
        name: np.array([measures.get(name, 0.0 if name == SUCCESS else math.nan) for measures in episodes])
        for name in names
    }


def known_mean(values: np.ndarray) -> float:
    known = values[~np.isnan(values)]
    return float(known.mean()) if known.size else math.nan


def measure_statistics(columns: Mapping[str, np.ndarray]) -> dict[str, float]:
    """Return `NAME_mean`, `_std`, `_min` and `_max`, over the episodes that have a value. NaN if none has."""
    figures = {}
    for name, values in columns.items():
        known = values[~np.isnan(values)]
        for label, statistic in (("mean", np.mean), ("std", np.std), ("min", np.min), ("max", np.max)):
            figures[f"{name}_{label}"] = float(statistic(known)) if known.size else math.nan
    return figures
