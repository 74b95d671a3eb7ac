"""Checks the observations and rewards of N envs that arrive together, and finds the env at fault."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ding_like.envs.faults import Fault, as_number, explain
from ding_like.spaces import MASK, Field, ObservationError, ObservationLayout
from ding_like.utils.tree import Tree, tree_leaves, tree_map


class RowFault(Fault):
    """A fault in one row of a batch."""

    def __init__(self, row: int, text: str) -> None:
        super().__init__(text)
        self.row = row


def checked_observations(layout: ObservationLayout, raw: Any, count: int) -> Tree:
    """Return a copy of `count` observations, as the layout stores them."""
    tree = _copy(layout.fields, raw, count, "obs")
    if found := layout.find_non_finite(tree):
        raise RowFault(found[0], explain(ObservationError(found[1])))
    return tree


def checked_rewards(raw: Any, count: int) -> np.ndarray:
    """Return a float32 copy of `count` rewards."""
    given = column(raw, count, "reward")
    rewards = given.astype(np.float32)
    if 0 in (finite := np.isfinite(rewards)).tobytes():
        row = int(finite.argmin())
        try:
            as_number(given[row], "reward")
        except Fault as fault:
            raise RowFault(row, str(fault)) from None
    return rewards


def column(raw: Any, count: int, name: str) -> np.ndarray:
    values = to_numpy(raw)
    if values.shape != (count,) or values.dtype.kind not in "biuf":
        raise Fault(f"returned an invalid {name}: it is {values.dtype} {values.shape}, but must be {count} numbers.")
    return values


def to_numpy(raw: Any) -> np.ndarray:
    return raw.numpy(force=True) if hasattr(raw, "detach") else np.asarray(raw)


def same_arrays(first: Tree, second: Tree) -> bool:
    return all(tree_leaves(tree_map(lambda a, b: np.array_equal(a, b, equal_nan=a.dtype.kind == "f"), first, second)))


def _copy(fields: Tree, raw: Any, count: int, name: str) -> Tree:
    if type(fields) is Field:
        if type(raw) is tuple and name == f"obs.{MASK}":
            raw = np.concatenate([to_numpy(part) for part in raw], 1)
        return _copy_leaf(fields, to_numpy(raw), count)
    if isinstance(raw, tuple | list):
        raw = {str(position): part for position, part in enumerate(raw)}
    if not isinstance(raw, Mapping) or raw.keys() != fields.keys():
        given = f"has the entries {list(raw)}" if isinstance(raw, Mapping) else f"is a {type(raw).__name__}"
        raise ObservationError(f"{name} {given}, but its space has the entries {list(fields)}")
    return {key: _copy(branch, raw[key], count, f"{name}.{key}") for key, branch in fields.items()}


def _copy_leaf(field: Field, raw: np.ndarray, count: int) -> np.ndarray:
    if raw.shape != (count, *field.shape) or raw.dtype.kind not in "biuf":
        raise ObservationError(f"{field.name} is {raw.dtype} {raw.shape}, but must have shape {(count, *field.shape)}")
    if raw.dtype in field.safe_dtypes or field.dtype.kind == "f":
        return raw.astype(field.dtype, order="C")
    with np.errstate(invalid="ignore"):
        stored = raw.astype(field.dtype, order="C")
    wrong = stored != raw
    if field.limits:
        wrong |= (stored < field.limits[0]) | (stored > field.limits[1])
    if wrong.any():
        row = int(np.argwhere(wrong)[0, 0])
        try:
            field.checked(raw[row])
        except ObservationError as error:
            raise RowFault(row, explain(error)) from None
    return stored
