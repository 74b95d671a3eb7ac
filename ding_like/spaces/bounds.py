"""Tells the bounds of a Box from the huge numbers that envs write where they mean infinity."""

import numpy as np
from gymnasium import spaces

_HUGE = 1e15
_HUGE_ON_BOTH_SIDES = 1e9
_INTEGER_LIMITS = (2**31 - 1, 2**31, 2**32 - 1, 2**32)  # float32 rounds the limits of int32 and uint32 upwards.


class LiteralBox(spaces.Box):
    """A Box whose finite bounds are all real, however large, because a policy's actions are scaled to them."""


def stands_for_infinity(box: spaces.Box) -> tuple[np.ndarray, np.ndarray]:
    """Return two boolean arrays: where the lower and the upper bounds are so large that they mean infinity."""
    limits = (*_INTEGER_LIMITS, *([float(np.finfo(np.float16).max)] if box.dtype == np.float16 else []))
    sides = (-box.low.astype(np.float64), box.bounded_below), (box.high.astype(np.float64), box.bounded_above)
    below, above = (finite & ((reach >= _HUGE) | np.isin(reach, limits)) for reach, finite in sides)
    return below, above


def real_bounds(box: spaces.Box) -> tuple[np.ndarray, np.ndarray]:
    """Return where the Box has a lower and an upper bound that values may be scaled by."""
    if isinstance(box, LiteralBox):
        return box.bounded_below, box.bounded_above
    below, above = stands_for_infinity(box)
    vast = (box.low.astype(np.float64) <= -_HUGE_ON_BOTH_SIDES) & (box.high.astype(np.float64) >= _HUGE_ON_BOTH_SIDES)
    return box.bounded_below & ~(below | vast), box.bounded_above & ~(above | vast)


def literally(space: spaces.Space) -> spaces.Space:
    """Return a Box with huge bounds as a `LiteralBox`, and any other space unchanged."""
    if not isinstance(space, spaces.Box) or np.array_equal(
        real_bounds(space), (space.bounded_below, space.bounded_above)
    ):
        return space
    box = LiteralBox(space.low, space.high, space.shape, space.dtype.type)
    box.bounded_below, box.bounded_above = space.bounded_below, space.bounded_above
    return box


class UnitBox(spaces.Box):
    """The Box(-1, 1) of an env under `act_scale`. It remembers the `bounds` that the env maps its actions onto."""

    def __init__(self, bounds: spaces.Space) -> None:
        super().__init__(-1.0, 1.0, bounds.shape, np.float32)
        self.bounds = literally(bounds)


def is_float_vector(space: spaces.Space) -> bool:
    """Whether the space is a one-dimensional Box of floats."""
    return isinstance(space, spaces.Box) and len(space.shape) == 1 and space.dtype.kind == "f"


def true_bounds(space: spaces.Space) -> spaces.Space:
    """Return the space of the actions that the env inside any `act_scale` gets."""
    return space.bounds if isinstance(space, UnitBox) else space
