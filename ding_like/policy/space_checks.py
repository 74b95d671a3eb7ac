"""Whether an env's actions fit an algorithm and a model's shapes, and which spaces those shapes stand for."""

from collections.abc import Sequence

import numpy as np
from gymnasium import spaces

from ding_like.model.layers import size_of
from ding_like.policy.interface import EVERY_KIND, PolicyInterface
from ding_like.policy.preprocessing import space_of_shape
from ding_like.spaces import ActionSpec, action_spec, literally
from ding_like.utils.errors import ConfigError
from ding_like.utils.state import State

_ALGORITHMS_FOR = {"discrete": "dqn or ppo", "continuous": "sac or ppo", "multi_discrete": "ppo"}
_OFFLINE_ALGORITHMS_FOR = {
    "discrete": "discrete_bc or discrete_cql (or, if a log's whole numbers are amounts, data.action_type=continuous)",
    "continuous": "bc or iql",
    "multi_discrete": "one Discrete space that counts all the combinations",
}


def checked_actions(algorithm: type[PolicyInterface], space: spaces.Space) -> ActionSpec:
    actions = action_spec(space)
    if actions.kind not in algorithm.action_kinds and algorithm.action_kinds is not EVERY_KIND:
        others = _OFFLINE_ALGORITHMS_FOR if algorithm.data_spec.offline else _ALGORITHMS_FOR
        raise ConfigError(
            f"{algorithm.__name__} needs {algorithm.action_kinds[0]} actions, but the action space is {space}. "
            f"Use {others.get(actions.kind, 'ppo')} for it."
        )
    require_bounds(algorithm, literally(actions.space))  # A stored run may have taken any bound as it stands.
    return actions


def require_bounds(algorithm: type[PolicyInterface], space: spaces.Space) -> None:
    if algorithm.needs_bounded_actions and not action_spec(space).bounded:
        raise ConfigError(
            f"{algorithm.__name__} squashes its actions into bounds, but {space} has none, or has bounds so large "
            "that they stand for infinity. Give it finite bounds: the real limits of your actions."
        )


def fit_action_shape(model: State, actions: ActionSpec) -> None:
    """Put `action_shape` into a `policy.model` section, or refuse the one that is there."""
    needed = actions.action_shape
    given = model.setdefault("action_shape", needed)
    is_flattened_box = not actions.counts and isinstance(given, Sequence) and size_of(given) == needed
    if np.ravel(given).tolist() != np.ravel(needed).tolist() and not is_flattened_box:
        raise ConfigError(
            f"policy.model.action_shape is {given}, but the env's {actions.space} needs {needed}. "
            "Leave the key out to take the shape from the env."
        )


def spaces_of_shapes(model: State, kinds: Sequence[str]) -> tuple[spaces.Space, spaces.Space] | None:
    """Return spaces to assume until a policy meets its env, if `model` has both shapes."""
    if not {"obs_shape", "action_shape"} <= model.keys():
        return None
    shape = model["action_shape"]
    actions: spaces.Space
    if model.get("action_space", kinds[0]) != "discrete":
        actions = spaces.Box(-1, 1, (size_of(shape),))
    elif np.size(shape) > 1 and "multi_discrete" in kinds:
        actions = spaces.MultiDiscrete(shape)
    else:
        actions = spaces.Discrete(size_of(shape))
    return space_of_shape(model["obs_shape"]), actions
