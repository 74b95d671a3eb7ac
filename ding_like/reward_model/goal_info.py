"""The `info` that `compute_reward` gets in hindsight: which entries must be stored, and how they are handed back."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np

from ding_like.envs.core.measures import entry_of, key_of_column, keys_in
from ding_like.envs.single.returns import Info
from ding_like.utils.tree import Columns

Rule = Callable[[np.ndarray, np.ndarray, Any], object]
"""Such as `compute_reward(achieved_goal, desired_goal, info)`."""


class _Watched(dict[str, Any]):
    """An `info` that notes the keys that are asked for."""

    def __init__(self, info: Info) -> None:
        super().__init__(info)
        self.asked: set[str] = set()

    def __contains__(self, key: object) -> bool:
        self.asked.add(str(key))
        return super().__contains__(key)

    def __getitem__(self, key: str) -> Any:
        self.asked.add(str(key))
        return super().__getitem__(key)

    def get(self, key: str, default: object = None) -> Any:
        return self[key] if key in self else default  # noqa: SIM401


def entries_read(
    rules: list[Rule], achieved: np.ndarray, desired: np.ndarray, info: Info
) -> dict[str, tuple[int, ...]]:
    """Return the shapes of the numbers that `rules` ask of one step's `info`, on the goal and off it.

    An entry that this step lacks counts as one number.
    """
    watched = _Watched(info)
    for rule in rules:
        for goal in (desired, achieved, achieved + 1000.0):
            for arguments in ((achieved, goal, watched), (achieved[None], goal[None], np.full(1, watched))):
                with suppress(Exception), np.errstate(all="ignore"):  # It need not take both forms.
                    rule(*arguments)
    shapes = {}
    for key in keys_in({key: info.get(key, 0.0) for key in sorted(watched.asked)}):
        with suppress(ValueError):  # It is ragged.
            if (value := entry_of(info, key)) is None or np.asarray(value).dtype.kind in "biuf":
                shapes[key] = np.asarray(value).shape
    return shapes


def stored_info(rows: Columns, part: slice = slice(None)) -> Columns:
    """Return the entries of `info` that are among a batch's columns. NaN stands where a step did not give one."""
    keys = {name: key_of_column(name) for name, column in rows.items() if isinstance(column, np.ndarray)}
    return {key: rows[name][part] for name, key in keys.items() if key}


def as_rows(info: Columns, count: int) -> np.ndarray:
    """Return an array of one dict for each row, as Stable-Baselines3 passes."""
    if not info:
        return np.full(count, {})
    dicts = np.array([{} for _ in range(count)])
    for key, column in info.items():
        values = column.tolist() if column.ndim == 1 else column
        for row in np.flatnonzero(~np.isnan(column).reshape(count, -1).all(1)).tolist():
            _put(dicts[row], key, values[row])
    return dicts


def as_columns(info: Columns, count: int) -> dict[str, Any]:
    """Return one dict of arrays [B, ...], for a rule that is written as for a single step."""
    columns: dict[str, Any] = {}
    for key, column in info.items():
        _put(columns, key, np.nan_to_num(column))
    return columns


def _put(info: dict[str, Any], key: str, value: object) -> None:
    """`costs/energy` may have been that key, or one inside `costs`."""
    info[key] = value
    outer, _, inner = key.partition("/")
    if inner and isinstance(nested := info.setdefault(outer, {}), dict):
        _put(nested, inner, value)
