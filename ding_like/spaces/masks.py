"""The `action_mask` entry of an observation: it restricts the choice, and never reaches a network."""

from collections.abc import Mapping
from typing import Any, TypeGuard

from gymnasium import spaces

from ding_like.spaces.actions import ActionSpec
from ding_like.spaces.observations import MASK, ObservationLayout
from ding_like.utils.errors import ConfigError


def holds_mask(space: spaces.Space) -> TypeGuard[spaces.Dict]:
    """Whether the space is a Dict with the entry `action_mask`."""
    return isinstance(space, spaces.Dict) and MASK in space.spaces


def has_mask(observations: ObservationLayout, actions: ActionSpec) -> bool:
    """Whether the observations have a mask for these actions. A mask of the wrong size is a `ConfigError`."""
    space = observations.space
    if not (actions.counts and holds_mask(space)):
        return False
    if space[MASK].shape != (actions.size,):
        raise ConfigError(
            f"The observation's {MASK} is {space[MASK]}, but there are {actions.size} actions. "
            f"Make it MultiBinary({actions.size})."
        )
    return True


def without_mask(obs: Mapping[str, object]) -> Any:
    """Return an observation without its `action_mask`.

    If `observation` is the only other entry, the result is its value. If there is no other entry, the mask is kept.
    """
    rest = {key: part for key, part in obs.items() if key != MASK}
    return rest["observation"] if rest.keys() == {"observation"} else rest or obs


def space_without_mask(space: spaces.Space) -> spaces.Space:
    """Return the observation space without its `action_mask`, by the rule of `without_mask`."""
    rest = without_mask(space) if holds_mask(space) else space
    return spaces.Dict(list(rest.items())) if isinstance(rest, dict) else rest


def network_layout(observations: ObservationLayout, actions: ActionSpec) -> ObservationLayout:
    """Return the layout of what a network sees."""
    masked = has_mask(observations, actions)
    return ObservationLayout(space_without_mask(observations.space)) if masked else observations
