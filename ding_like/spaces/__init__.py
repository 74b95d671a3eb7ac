"""Observation and action spaces: how their values are stored, checked and masked."""

from ding_like.spaces.actions import (
    ACTION_SPECS,
    ActionSpec,
    BoxSpec,
    ChoiceSpec,
    DiscreteSpec,
    MultiDiscreteSpec,
    Scaling,
    action_spec,
    array_spec,
    choice_counts,
    require_a_legal_action,
)
from ding_like.spaces.bounds import LiteralBox, UnitBox, is_float_vector, literally, stands_for_infinity, true_bounds
from ding_like.spaces.conversion import as_gymnasium_space, space_from_dict, space_to_dict
from ding_like.spaces.masks import has_mask, holds_mask, network_layout, space_without_mask, without_mask
from ding_like.spaces.observations import MASK, Field, ObservationError, ObservationLayout, side_by_side
from ding_like.spaces.text import without_text

__all__ = [
    "ACTION_SPECS",
    "MASK",
    "ActionSpec",
    "BoxSpec",
    "ChoiceSpec",
    "DiscreteSpec",
    "Field",
    "LiteralBox",
    "MultiDiscreteSpec",
    "ObservationError",
    "ObservationLayout",
    "Scaling",
    "UnitBox",
    "action_spec",
    "array_spec",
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
    "space_without_mask",
    "stands_for_infinity",
    "true_bounds",
    "without_mask",
    "without_text",
]
