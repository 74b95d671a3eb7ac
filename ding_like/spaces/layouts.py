"""How observations are stored, and how a policy's actions reach an env."""

import math
import sys
from collections import OrderedDict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from ding_like.spaces.bounds import literally, real_bounds
from ding_like.utils.errors import ConfigError, TrainingError
from ding_like.utils.tree import Tree, tree_map

MASK = "action_mask"
_LEAF_SPACES = (spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)
_FLOATS = (np.dtype(np.float32), np.dtype(np.float64))
_INDEX, _BITS = np.dtype(np.int64), frozenset({0, 1})
_FEW_NUMBERS, _FEW_OBSERVED = 8, 512
_SIGN_AND_EXPONENT = slice(3 if sys.byteorder == "little" else 0, None, 4)
"""The byte of each float32 that has its sign and the top seven bits of its exponent."""


class ObservationError(ValueError):
    """An observation does not fit its space. The message starts with the field."""


class UnitBox(spaces.Box):
    """The Box(-1, 1) of an env under `act_scale`. It remembers the `bounds` that the env maps its actions onto."""

    def __init__(self, bounds: Space) -> None:
        super().__init__(-1.0, 1.0, bounds.shape, np.float32)
        self.bounds = literally(bounds)


def is_float_vector(space: spaces.Space) -> bool:
    return isinstance(space, spaces.Box) and len(space.shape) == 1 and space.dtype.kind == "f"


def true_bounds(space: Space) -> Space:
    """Return the space of the actions that the env inside any `act_scale` gets."""
    return space.bounds if isinstance(space, UnitBox) else space


def side_by_side(mask: Any) -> Any:
    """Return a mask as one row. Gymnasium has a tuple for a MultiDiscrete space, with an array for each entry."""
    if isinstance(mask, tuple | list) and len(mask) and np.iterable(mask[0]):
        return np.concatenate([np.ravel(side_by_side(part)) for part in mask])
    return mask.ravel() if isinstance(mask, np.ndarray) and mask.ndim > 1 else mask


def _with_flat_mask(space: Space) -> Space:
    if not (isinstance(space, spaces.Dict) and isinstance(mask := space.spaces.get(MASK), spaces.Tuple)):
        return space
    return spaces.Dict([*{**space.spaces, MASK: spaces.MultiBinary(spaces.flatdim(mask))}.items()])


class Field:
    """One leaf of an observation."""

    def __init__(self, space: Any, name: str) -> None:
        self.space, self.name, self.shape = space, name, tuple(space.shape)
        self.dtype = np.dtype(np.float32 if space.dtype.kind == "f" else space.dtype)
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

    def checked(self, raw: Any) -> Any:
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
            value = np.asarray(raw.detach().cpu() if hasattr(raw, "detach") else raw)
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


def _fields(space: Space, name: str) -> Tree:
    if isinstance(space, _LEAF_SPACES):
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


def _write(fields: Tree, tree: Tree, index: Any, raw: Any, name: str) -> None:
    if type(raw) is not dict:
        if isinstance(raw, tuple | list | np.ndarray) and np.iterable(raw):
            raw = {str(position): part for position, part in enumerate(raw)}
        elif hasattr(raw, "items"):
            raw = dict(raw.items())
        else:
            raise ObservationError(f"{name} is a {type(raw).__name__}, but its space has the entries {list(fields)}")
    if raw.keys() != fields.keys():
        raise ObservationError(f"{name} has the entries {list(raw)}, but its space has {list(fields)}")
    for key, branch in fields.items():
        if type(branch) is Field:
            tree[key][index] = branch.checked(raw[key])
        else:
            _write(branch, tree[key], index, raw[key], f"{name}.{key}")


def _find_non_finite(fields: Tree, tree: Tree) -> tuple[int, str] | None:
    if type(fields) is not Field:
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
    and `fields` that of their checks.
    """

    def __init__(self, space: Space) -> None:
        self.space = _with_flat_mask(as_gymnasium_space(space))
        self.fields = _fields(self.space, "obs")
        self.leaves: Tree = tree_map(lambda field: field.space, self.fields)
        self._only = self.fields if type(self.fields) is Field else None
        only = self._only
        self.plain_form = (only.shape, only.dtype) if only and only.safe_dtypes else (None, None)
        """The shape and dtype of an array that needs no check before it is stored, if there are such."""

    def empty(self, *lead: int) -> Tree:
        """Return a tree of uninitialised arrays, [*lead, ...]."""
        if only := self._only:
            return np.empty(lead + only.shape, only.dtype)
        return tree_map(lambda field: np.empty(lead + field.shape, field.dtype), self.fields)

    def write(self, tree: Tree, index: Any, raw_obs: Any) -> None:
        """Copy one observation into `tree[index]`, or raise a ValueError that names the field that does not fit."""
        if only := self._only:
            tree[index] = only.checked(raw_obs)
        else:
            _write(self.fields, tree, index, raw_obs, "obs")

    def stack(self, raw_observations: Sequence[Any]) -> Tree:
        """Return a tree [B, ...]. Leaves may be tensors, and branches treevalues."""
        tree = self.empty(len(raw_observations))
        for index, raw_obs in enumerate(raw_observations):
            self.write(tree, index, raw_obs)
        return tree

    def find_non_finite(self, tree: Tree) -> tuple[int, str] | None:
        """Return a row of a tree [B, ...] that holds NaN or inf, and a phrase that names the field; else None."""
        return _find_non_finite(self.fields, tree)


def choice_counts(space: Any) -> tuple[int, ...]:
    """Return the number of choices in each entry of an action, or nothing if the space is not made of choices."""
    if isinstance(space, spaces.MultiBinary):
        return (2,) * math.prod(space.shape)
    if isinstance(space, spaces.MultiDiscrete):
        return tuple(space.nvec.ravel().tolist())
    return (int(space.n),) if isinstance(space, spaces.Discrete) else ()


class ActionLayout:
    """Maps a policy's actions onto a space.

    The policy's scale is int64 indices from 0 for Discrete, [B], and for MultiDiscrete and MultiBinary, [B, entries];
    for Box it is float32 in [-1, 1], [B, entries]. `counts` has the choices of each entry, and is empty for Box.
    `size` is the number of all choices, or of a Box's entries.
    """

    space: Any

    def __init__(self, space: Space) -> None:
        self.space = space = as_gymnasium_space(space)
        self.discrete, self.counts = isinstance(space, spaces.Discrete), choice_counts(self.space)
        self.kind = "discrete" if self.discrete else "multi_discrete" if self.counts else "continuous"
        if not (self.counts or isinstance(space, spaces.Box)):
            raise ConfigError(
                f"The env has a {type(self.space).__name__} action space, which is not supported. "
                "Wrap the env so that it takes Discrete, Box, MultiDiscrete or MultiBinary actions."
            )
        self.entries, self.size, self.bounded = math.prod(self.space.shape), sum(self.counts), True
        if self.discrete:
            self.start, self._indices = int(self.space.start), frozenset(range(self.size))
            return
        if self.counts:
            self._map_indices()
        else:
            self._map_unit_box()
        self._rounds = self.space.dtype.kind != "f"
        # NumPy is quickest on operands of one dtype and shape, which these are for a single env.
        self._as_rows = [x[None] for x in (self.radius, self.centre, self.low, self.high)]
        is_short_vector = is_float_vector(self.space) and self.entries <= _FEW_NUMBERS
        self._as_numbers = np.concatenate(self._as_rows).T.tolist() if is_short_vector else None

    def _map_indices(self) -> None:
        self.radius = np.ones(self.entries)
        self.low = self.centre = self.radius * np.ravel(getattr(self.space, "start", 0))
        self.high = self.low + self.counts - 1

    def _map_unit_box(self) -> None:
        box = self.space
        both = np.logical_and(*real_bounds(box)).reshape(-1)
        self.size, self.bounded = self.entries, bool(both.all())
        # A missing bound becomes the dtype's own, so that the last cast cannot overflow.
        largest = float(np.finfo(box.dtype).max) if box.dtype.kind == "f" else 2.0**62
        self.low, self.high = (x.astype(np.float64).reshape(-1).clip(-largest, largest) for x in (box.low, box.high))
        self.centre = np.where(both, self.low / 2 + self.high / 2, 0.0)
        self.radius = np.where(both, self.high / 2 - self.low / 2, 1.0)

    def checked(self, actions: Any) -> np.ndarray:
        """Return a batch of actions as an array, unless they are not on the policy's scale."""
        actions = np.asarray(actions)
        if self.discrete:
            if actions.ndim != 1 or actions.dtype.kind not in "iu":
                raise ValueError(f"Actions must be integers of shape [B], not {actions.dtype} {actions.shape}.")
            if not self._indices.issuperset(actions.tolist()):
                raise ValueError(f"Actions must be indices from 0 to {self.size - 1}, not {actions.tolist()}.")
        elif actions.shape[1:] != (self.entries,):
            raise ValueError(f"Actions must have shape [B, {self.entries}], not {actions.shape}.")
        elif self.counts:
            if actions.dtype.kind not in "iu" or ((actions < 0) | (actions >= self.counts)).any():
                raise ValueError(f"Actions must be indices from 0 and below {self.counts}, not {actions.tolist()}.")
        elif 0 in np.isfinite(actions).tobytes():
            raise TrainingError(
                "The policy chose a NaN or infinite action. Check the model, or lower the learning rate."
            )
        return actions

    def scale(self, actions: Any) -> np.ndarray:
        """Return a new array [B, ...] of the space's actions. Dimensions that lack a bound are clipped, not scaled."""
        actions = self.checked(actions)
        if self.discrete:
            return (actions.astype(np.int64) + self.start).astype(self.space.dtype, copy=False)
        radius, centre, low, high = self._as_rows
        scaled = np.minimum(np.maximum(actions.astype(np.float64) * radius + centre, low), high)
        if self._rounds:
            scaled = np.rint(scaled)
        return scaled.astype(self.space.dtype, order="C").reshape(len(actions), *self.space.shape)

    def unscale(self, actions: np.ndarray) -> np.ndarray:
        """Return a Box's actions on the policy's scale, [B, entries], unclipped."""
        radius = np.where(self.radius > 0, self.radius, 1)
        return ((actions.reshape(len(actions), -1) - self.centre) / radius).astype(np.float32)

    def to_env(self, actions: Any) -> list[Any]:
        """The same as a list, with Python's integers for Discrete."""
        if self.discrete:
            is_usual = type(actions) is np.ndarray and actions.dtype is _INDEX and actions.ndim == 1
            if not (is_usual and self._indices.issuperset(indices := actions.tolist())):
                indices = self.checked(actions).tolist()
            return [index + self.start for index in indices] if self.start else indices
        if self._as_numbers and type(actions) is np.ndarray and actions.size <= _FEW_NUMBERS:
            return self._scale_few(actions, self._as_numbers)
        rows = self.scale(actions)
        return [rows[index, ...] for index in range(len(rows))]

    def _scale_few(self, actions: np.ndarray, entries: list[list[float]]) -> list[np.ndarray]:
        """`scale` in Python's floats, which round alike. NumPy takes longer just to begin its six operations."""
        if actions.shape[1:] != (self.entries,):
            self.checked(actions)
        rows = actions.tolist()
        for row in rows:
            for place, (radius, centre, low, high) in enumerate(entries):
                value = row[place] * radius + centre
                if not low <= value <= high:
                    if not math.isfinite(value):
                        self.checked(actions)
                    value = low if value < low else high
                row[place] = value
        return [np.array(row, self.space.dtype) for row in rows]

    def sample(self, rng: np.random.Generator, n: int) -> np.ndarray:
        """Return `n` uniform actions on the policy's scale."""
        if self.discrete:
            return rng.integers(self.size, size=n, dtype=np.int64)
        if self.counts:
            return rng.integers(self.counts, size=(n, self.entries), dtype=np.int64)
        return rng.uniform(-1.0, 1.0, (n, self.size)).astype(np.float32)


def space_to_dict(space: Space) -> dict[str, Any]:
    """Return a space as plain data and arrays, for a checkpoint."""
    space = as_gymnasium_space(space)
    match space:
        case UnitBox():
            return {"type": "UnitBox", "bounds": space_to_dict(space.bounds)}
        case spaces.Box():
            # The flags say which bounds actions are scaled by, which the numbers alone do not.
            bounded = dict(zip(("bounded_below", "bounded_above"), map(np.array, real_bounds(space)), strict=True))
            return {"type": "Box", "low": np.array(space.low), "high": np.array(space.high), **bounded}
        case spaces.Discrete():
            return {"type": "Discrete", "n": int(space.n), "start": int(space.start), "dtype": str(space.dtype)}
        case spaces.MultiDiscrete():
            return {"type": "MultiDiscrete", "nvec": space.nvec.copy(), "start": space.start.copy()}
        case spaces.MultiBinary():
            return {"type": "MultiBinary", "n": np.asarray(space.n).tolist()}
        case spaces.Dict():
            return {"type": "Dict", "spaces": [[key, space_to_dict(part)] for key, part in space.spaces.items()]}
        case spaces.Tuple():
            return {"type": "Tuple", "spaces": [space_to_dict(part) for part in space.spaces]}
    raise ConfigError(f"A {type(space).__name__} space is not supported, and cannot be saved.")


def space_from_dict(data: Mapping[str, Any]) -> Space:
    """Undo `space_to_dict`."""
    match data["type"]:
        case "UnitBox":
            return UnitBox(space_from_dict(data["bounds"]))
        case "Box":
            box = spaces.Box(data["low"], data["high"], data["low"].shape, data["low"].dtype)
            box.bounded_below, box.bounded_above = data["bounded_below"], data["bounded_above"]
            return literally(box)
        case "Discrete":
            dtype = {} if data["dtype"] == "int64" else {"dtype": data["dtype"]}  # Older releases lack the argument.
            return spaces.Discrete(data["n"], start=data["start"], **dtype)
        case "MultiDiscrete":
            return spaces.MultiDiscrete(data["nvec"], data["nvec"].dtype, start=data["start"])
        case "MultiBinary":
            return spaces.MultiBinary(data["n"])
        case "Dict":
            return spaces.Dict(OrderedDict((key, space_from_dict(part)) for key, part in data["spaces"]))
        case "Tuple":
            return spaces.Tuple([space_from_dict(part) for part in data["spaces"]])
    raise ValueError(f"Unknown type of space: {data['type']!r}.")


def as_gymnasium_space(space: Any) -> Space:
    """Return the Gymnasium equal of a space from the old `gym` package. A Gymnasium space is returned as it is."""
    if isinstance(space, Space):
        return space
    names = {base.__name__ for base in type(space).__mro__}
    if "Box" in names:
        return spaces.Box(np.asarray(space.low), np.asarray(space.high), tuple(space.shape), space.dtype)
    if "Discrete" in names:
        return spaces.Discrete(int(space.n), start=int(getattr(space, "start", 0)))
    if "MultiDiscrete" in names:
        return spaces.MultiDiscrete(space.nvec, start=getattr(space, "start", None))
    if "MultiBinary" in names:
        return spaces.MultiBinary(space.n)
    if "Dict" in names:
        return spaces.Dict(OrderedDict((key, as_gymnasium_space(part)) for key, part in space.spaces.items()))
    if "Tuple" in names:
        return spaces.Tuple([as_gymnasium_space(part) for part in space.spaces])
    raise ConfigError(f"A {type(space).__name__} is not a supported space. Use one from gymnasium.spaces.")
