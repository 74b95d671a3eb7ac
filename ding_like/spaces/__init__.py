"""How observations and actions are checked, stored and converted.

## Observations

| Space | Stored as |
|---|---|
| Float `Box` | float32 |
| Other `Box`, `MultiBinary` | Its own dtype |
| `Discrete`, `MultiDiscrete` | int64, keeping `start` |
| `Dict` | A dict in the space's order |
| `Tuple` | A dict with the keys `"0"`, `"1"`, ... |

Text inside a `Dict` or a `Tuple` is left out, with a warning. A trained policy ignores it, and an exported policy has
no input for it.

## Actions

Policies output actions, and buffers store them, in a standard form called the *policy's scale*. A manager converts them
to the env's units.

| Space | On the policy's scale | The env gets |
|---|---|---|
| `Discrete` | int64 `[B]`, from 0 | An `int`, with `start` added |
| `MultiDiscrete`, `MultiBinary` | int64 `[B, entries]`, from 0 | An array, with `start` added |
| `Box` | float32 `[B, entries]`, in [-1, 1] | An array, scaled to the bounds and clipped |

The env's array has the shape and dtype of its space. A dimension of a `Box` that lacks a bound is clipped but not
scaled. To support another kind of action space, add an `ActionSpec` to `ACTION_SPECS`.

## Very large bounds

Envs often write a huge number where they mean infinity. These bounds are treated as missing:

- a bound 1e15 or more from zero, such as the largest float32;
- the limit of int32 or float16;
- a range that reaches 1e9 on both sides, unless you set `env.act_scale=true` to say that it is real.

SAC, DDPG and TD3 need real bounds. A checkpoint or a resumed run keeps the bounds that it was trained with.
"""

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
