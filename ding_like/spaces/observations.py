"""How observations are checked and stored."""

import sys
from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium import Space, spaces
from torch import Tensor

from ding_like.spaces.conversion import as_gymnasium_space
from ding_like.spaces.text import fitted_entries, without_text
from ding_like.utils.errors import ConfigError
from ding_like.utils.objects import has_methods
from ding_like.utils.tree import ArrayTree, Columns, tree_map

MASK = "action_mask"
"""The key of the action mask in an observation."""
LeafSpace = spaces.Box | spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary
Index = int | tuple[int | slice, ...]
_FLOATS = (np.dtype(np.float32), np.dtype(np.float64))
_BITS = frozenset({0, 1})
_FEW_OBSERVED = 512
_SIGN_AND_EXPONENT = slice(3 if sys.byteorder == "little" else 0, None, 4)
"""The byte of each float32 that has its sign and the top seven bits of its exponent."""


class ObservationError(ValueError):
    """An observation does not fit its space. The message starts with the field."""


def side_by_side(mask: object) -> Any:
    """Return a mask as one row. Gymnasium has a tuple for a MultiDiscrete space, with an array for each entry."""
    if isinstance(mask, tuple | list) and len(mask) and np.iterable(mask[0]):
        return np.concatenate([np.ravel(side_by_side(part)) for part in mask])
    return mask.ravel() if isinstance(mask, np.ndarray) and mask.ndim > 1 else mask


def _with_flat_mask(space: Space) -> Space:
    if not (isinstance(space, spaces.Dict) and isinstance(mask := space.spaces.get(MASK), spaces.Tuple)):
        return space
    return spaces.Dict([*{**space.spaces, MASK: spaces.MultiBinary(spaces.flatdim(mask))}.items()])


class Field:
    """The shape, dtype and limits of one array in an observation."""

    def __init__(self, space: LeafSpace, name: str) -> None:
        self.space, self.name, self.shape = space, name, tuple(space.shape or ())
        self.dtype = np.dtype(np.float32 if np.dtype(space.dtype).kind == "f" else space.dtype)
        self._is_mask = name == f"obs.{MASK}" and len(self.shape) == 1
        self.limits: tuple[Any, Any] | None = None
        if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
            start = np.asarray(space.start, np.int64)
            count = np.asarray(space.n if isinstance(space, spaces.Discrete) else space.nvec, np.int64)
            self.dtype, self.limits = np.dtype(np.int64), (start.tolist(), (start + count - 1).tolist())
        elif isinstance(space, spaces.MultiBinary):
            self.limits = (0, 1)
        self._is_few_bits = (
            isinstance(space, spaces.MultiBinary) and len(self.shape) == 1 and space.shape[0] <= _FEW_OBSERVED
        )
        # Arrays of these types need no look at their values before they are copied.
        self.safe_dtypes = _FLOATS if self.dtype.kind == "f" else () if self.limits else (self.dtype,)

    def checked(self, raw: Any) -> np.ndarray | int:
        if type(raw) is np.ndarray and raw.shape == self.shape:
            if raw.dtype in self.safe_dtypes:
                return raw
            if self._is_few_bits and raw.dtype.kind in "biuf" and _BITS.issuperset(raw.tolist()):
                return raw
        if type(raw) in (int, np.int64) and not self.shape and self.limits and self.limits[0] <= raw <= self.limits[1]:
            return raw
        try:
            if self._is_mask and type(raw) is not np.ndarray:
                raw = side_by_side(raw)
            value = np.asarray(raw.detach().cpu() if isinstance(raw, Tensor) else raw)
        except (TypeError, ValueError):
            value = np.asarray(None)
        if value.dtype.kind not in "biuf":
            raise ObservationError(f"{self.name} is {raw!r:.80}, but {self.space} holds numbers")
        if value.shape == (1,) and not self.shape:  # DI-engine wraps scalars in one-element arrays.
            value = value.reshape(())
        if value.shape != self.shape:
            raise ObservationError(f"{self.name} has shape {value.shape}, but its space has shape {self.shape}")
        if self.dtype.kind == "f":
            return value
        with np.errstate(invalid="ignore"):
            stored = value.astype(self.dtype)
        if (lost := stored != value).any():
            raise ObservationError(f"{self.name} holds {value[lost][0]}, which its space's {self.dtype} cannot store")
        if self.limits and (outside := (stored < self.limits[0]) | (stored > self.limits[1])).any():
            raise ObservationError(f"{self.name} holds {stored[outside][0]}, which is outside {self.space}")
        return stored


def _fields(space: Space, name: str) -> Any:
    """Return a `Field`, or a dict of such trees."""
    if isinstance(space, LeafSpace):
        return Field(space, name)
    if not isinstance(space, spaces.Dict | spaces.Tuple):
        raise ConfigError(
            f"{name} has a {type(space).__name__} space, which is not supported. Wrap the env so that it gives Box, "
            "Discrete, MultiDiscrete or MultiBinary values, or a Dict or Tuple of those."
        )
    parts = space.spaces if isinstance(space, spaces.Dict) else {str(i): part for i, part in enumerate(space.spaces)}
    if not parts or not all(isinstance(key, str) for key in parts):
        raise ConfigError(f"{name} has the space {space}. Give it at least one entry, and only text as keys.")
    return {key: _fields(part, f"{name}.{key}") for key, part in parts.items()}


def _write(fields: Columns, tree: Columns, index: Index, raw: Any, name: str) -> None:
    if type(raw) is not dict:
        if isinstance(raw, tuple | list | np.ndarray) and np.iterable(raw):
            raw = {str(position): part for position, part in enumerate(raw)}
        elif has_methods(raw, "items"):  # A treevalue or a pandas Series is no Mapping.
            raw = dict(raw.items())
        else:
            raise ObservationError(f"{name} is a {type(raw).__name__}, but its space has the entries {list(fields)}")
    entries = raw if raw.keys() == fields.keys() else fitted_entries(raw, fields)
    if entries is None:
        raise ObservationError(f"{name} has the entries {list(raw)}, but its space has {list(fields)}")
    for key, branch in fields.items():
        if type(branch) is Field:
            tree[key][index] = branch.checked(entries[key])
        else:
            _write(branch, tree[key], index, entries[key], f"{name}.{key}")


def _find_non_finite(fields: Field | Columns, tree: Any) -> tuple[int, str] | None:
    if not isinstance(fields, Field):
        for key, branch in fields.items():
            if found := _find_non_finite(branch, tree[key]):
                return found
        return None
    if fields.safe_dtypes is not _FLOATS:
        return None
    if tree.dtype is _FLOATS[0] and tree.size <= _FEW_OBSERVED:
        # NaN and inf have an exponent of all ones, and looking for that is quicker than starting `isfinite`.
        exponents = tree.tobytes()[_SIGN_AND_EXPONENT]
        if 0x7F not in exponents and 0xFF not in exponents:
            return None
    if np.isfinite(tree).all():
        return None
    place = tuple(np.argwhere(~np.isfinite(tree))[0].tolist())
    return place[0], f"{fields.name} holds {'NaN' if np.isnan(tree[place]) else 'inf'}"


class ObservationLayout:
    """Stores raw observations as a tree: one array, or nested dicts in the space's order.

    A Tuple becomes a dict with the keys "0", "1", ... Values are not encoded: Discrete and MultiDiscrete are int64
    and keep their start, float Boxes are float32, and the rest keep their dtype. `leaves` is the tree of leaf spaces,
    and `fields` that of their checks. Entries of text are left out, of `space` too.
    """

    def __init__(self, space: Space) -> None:
        self.space = _with_flat_mask(without_text(as_gymnasium_space(space)))
        self.fields = _fields(self.space, "obs")
        self.leaves = tree_map(lambda field: field.space, self.fields)
        self._only = self.fields if type(self.fields) is Field else None
        self.is_plain = bool(self._only and self._only.safe_dtypes)
        """Whether an observation is one array, which needs no check if it has the stored shape and dtype."""

    def empty(self, *lead: int) -> Any:
        """Return a tree of uninitialised arrays, [*lead, ...]."""
        if only := self._only:
            return np.empty(lead + only.shape, only.dtype)
        return tree_map(lambda field: np.empty(lead + field.shape, field.dtype), self.fields)

    def write(self, tree: Any, index: Index, raw_obs: object) -> None:
        """Copy one observation into `tree[index]`, or raise a ValueError that names the field that does not fit."""
        if only := self._only:
            tree[index] = only.checked(raw_obs)
        else:
            _write(self.fields, tree, index, raw_obs, "obs")

    def stack(self, raw_observations: Sequence[object]) -> Any:
        """Return a tree [B, ...]. Leaves may be tensors, and branches treevalues."""
        tree = self.empty(len(raw_observations))
        for index, raw_obs in enumerate(raw_observations):
            self.write(tree, index, raw_obs)
        return tree

    def find_non_finite(self, tree: ArrayTree) -> tuple[int, str] | None:
        """Return a row of a tree [B, ...] that holds NaN or inf, and a phrase that names the field; else None."""
        return _find_non_finite(self.fields, tree)
