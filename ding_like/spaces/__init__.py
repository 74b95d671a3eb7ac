"""Observation and action spaces: how their values are stored, checked and masked."""

from ding_like.spaces.bounds import LiteralBox, literally, stands_for_infinity
from ding_like.spaces.layouts import (
    MASK,
    ActionLayout,
    Field,
    ObservationError,
    ObservationLayout,
    UnitBox,
    as_gymnasium_space,
    choice_counts,
    is_float_vector,
    side_by_side,
    space_from_dict,
    space_to_dict,
    true_bounds,
)
from ding_like.spaces.masks import has_mask, holds_mask, network_layout, require_a_legal_action, without_mask

__all__ = [
    "MASK",
    "ActionLayout",
    "Field",
    "LiteralBox",
    "ObservationError",
    "ObservationLayout",
    "UnitBox",
    "as_gymnasium_space",
    "choice_counts",
    "has_mask",
    "holds_mask",
    "is_float_vector",
    "literally",
    "network_layout",
    "require_a_legal_action",
    "side_by_side",
    "space_from_dict",
    "space_to_dict",
    "stands_for_infinity",
    "true_bounds",
    "without_mask",
]
