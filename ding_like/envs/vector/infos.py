"""The `info` of a vector env: a list with one for each env, or a dict of columns."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
from gymnasium.vector import VectorEnv

from ding_like.envs.core.meter import Meter
from ding_like.envs.vector.masks import VectorInfo


def info_row(info: VectorInfo | Mapping[str, Any], index: int) -> dict[str, Any]:
    """Return one env's info. Gymnasium marks the envs that have an entry `key` in the entry `_key`."""
    if isinstance(info, list):
        return dict(info[index])
    row = {}
    for key, value in (info or {}).items():
        if (str(key).startswith("_") and key[1:] in info) or (f"_{key}" in info and not info[f"_{key}"][index]):
            continue
        if isinstance(value, Mapping):
            row[key] = info_row(value, index)
        elif isinstance(value, np.ndarray) and value.ndim and len(value) > index:
            row[key] = value[index].copy() if value.ndim > 1 else value[index]
    return row


def write_running(meter: Meter, info: VectorInfo, running: np.ndarray) -> None:
    """Give the meter the infos of the envs that are `running`. Those of the others may be from a reset."""
    if isinstance(info, list):
        for index in running.nonzero()[0].tolist():
            meter.write(index, info[index])
        return
    for key in meter.shapes:
        holder, name = info or {}, key
        while name not in holder and isinstance(holder.get(name.partition("/")[0]), Mapping) and "/" in name:
            outer, _, name = name.partition("/")
            holder = holder[outer]
        if isinstance(holder.get(name), Mapping):
            meter.write(0, {key: info_row(holder[name], 0)})  # Says that this is not a number.
        elif name in holder:
            meter.write_column(key, holder[name], running & holder.get(f"_{name}", True))


def keep_fractions(env: VectorEnv) -> None:
    """Gymnasium gives a column the type of the first env's entry, so after a cost of `0` it would store 0.5 as 0."""
    if "_add_info" not in vars(env):
        vars(env)["_add_info"] = partial(_add_info, env)


def _add_info(env: VectorEnv, columns: dict[str, Any], info: dict[str, Any], index: int) -> dict[str, Any]:
    for key, value in info.items():
        is_whole = isinstance(column := columns.get(key), np.ndarray) and column.dtype.kind in "biu"
        if is_whole and isinstance(value, int | float | np.number | np.ndarray):
            columns[key] = columns[key].astype(np.result_type(columns[key], value), copy=False)
    return type(env)._add_info(env, columns, info, index)
