"""Checks the actions, observations and rewards of N envs that come together, and finds the env at fault."""

from collections.abc import Mapping, Sized
from typing import Any, TypeVar

import numpy as np
import torch

from ding_like.envs.faults import Fault, NonFiniteError, as_number, invalid_observation
from ding_like.spaces import MASK, Field, ObservationError, ObservationLayout
from ding_like.spaces.text import fitted_entries
from ding_like.utils.tree import ArrayTree, tree_leaves, tree_map

SizedT = TypeVar("SizedT", bound=Sized)


def one_for_each(actions: SizedT, count: int) -> SizedT:
    if len(actions) != count:
        raise ValueError(f"Give one action for each of the {count} envs.")
    return actions


def active_flags(active: np.ndarray, count: int) -> np.ndarray | None:
    """Return the flags as booleans, or None if every env moves."""
    if np.shape(active) != (count,):
        raise ValueError(f"Give one `active` flag for each of the {count} envs.")
    return None if np.all(active) else np.asarray(active, bool)


def checked_observations(layout: ObservationLayout, raw: object, count: int) -> ArrayTree:
    """Return a copy of `count` observations, as the layout stores them."""
    return require_finite(layout, _copy(layout.fields, raw, count, "obs"))


def require_finite(layout: ObservationLayout, observations: ArrayTree, prefix: str = "") -> ArrayTree:
    if found := layout.find_non_finite(observations):
        raise invalid_observation(found[0], prefix + found[1], NonFiniteError)
    return observations


def checked_rewards(raw: object, count: int, dtype: type[np.floating] = np.float32) -> np.ndarray:
    """Return a copy of `count` rewards, all of which float32 can hold."""
    given = column(raw, count, "reward")
    if 0 in (finite := np.isfinite(given.astype(np.float32))).tobytes():
        as_number(given[row := int(finite.argmin())], "reward", row)  # Says what is wrong with it.
    return given.astype(dtype)


def column(raw: object, count: int, name: str) -> np.ndarray:
    values = to_numpy(raw)
    if values.shape != (count,) or values.dtype.kind not in "biuf":
        raise Fault(f"returned an invalid {name}: it is {values.dtype} {values.shape}, but must be {count} numbers.")
    return values


def to_numpy(raw: object) -> np.ndarray:
    return raw.numpy(force=True) if isinstance(raw, torch.Tensor) else np.asarray(raw)


def same_arrays(first: ArrayTree, second: ArrayTree) -> bool:
    return all(tree_leaves(tree_map(lambda a, b: np.array_equal(a, b, equal_nan=a.dtype.kind == "f"), first, second)))


def with_rows(tree: ArrayTree, mask: np.ndarray, other: ArrayTree) -> ArrayTree:
    """Return a copy of `tree` that has the rows of `other` where `mask` is true."""
    return tree_map(lambda old, new: np.where(mask.reshape(-1, *[1] * (old.ndim - 1)), new, old), tree, other)


def as_mask(indices: list[int], count: int) -> np.ndarray:
    mask = np.zeros(count, bool)
    mask[indices] = True
    return mask


def _copy(fields: Field | dict[str, Any], raw: object, count: int, name: str) -> ArrayTree:
    if isinstance(fields, Field):
        if type(raw) is tuple and name == f"obs.{MASK}":
            raw = np.concatenate([to_numpy(part) for part in raw], 1)
        return _copy_leaf(fields, to_numpy(raw), count)
    if isinstance(raw, tuple | list):
        raw = {str(position): part for position, part in enumerate(raw)}
    if isinstance(raw, Mapping) and raw.keys() != fields.keys():
        raw = fitted_entries(raw, fields) or raw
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
            raise invalid_observation(row, error) from None
    return stored
