"""The `action_mask` entry of an observation: it restricts the choice, and never reaches a network."""

from typing import Any

import numpy as np
from gymnasium import spaces

from ding_like.spaces.layouts import MASK, ActionLayout, ObservationLayout
from ding_like.utils.errors import ConfigError, EnvError

_FEW_CHOICES = 256
"""Python goes through so many sooner than NumPy starts two reductions."""


def holds_mask(space: spaces.Space) -> bool:
    return isinstance(space, spaces.Dict) and MASK in space.spaces


def has_mask(observations: ObservationLayout, actions: ActionLayout) -> bool:
    """Whether the observations carry a mask for these actions. Refuses one that does not fit them."""
    space: Any = observations.space
    if not (actions.counts and holds_mask(space)):
        return False
    if space[MASK].shape != (actions.size,):
        raise ConfigError(
            f"The observation's {MASK} is {space[MASK]}, but there are {actions.size} actions. "
            f"Make it MultiBinary({actions.size})."
        )
    return True


def without_mask(obs: Any) -> Any:
    """Return the other entries, or just `observation` if that is the only one. A mask alone is kept."""
    rest = {key: part for key, part in obs.items() if key != MASK}
    return rest["observation"] if rest.keys() == {"observation"} else rest or obs


def network_layout(observations: ObservationLayout, actions: ActionLayout) -> ObservationLayout:
    if not has_mask(observations, actions):
        return observations
    rest = without_mask(observations.space)
    return ObservationLayout(spaces.Dict(list(rest.items())) if isinstance(rest, dict) else rest)


def require_a_legal_action(mask: np.ndarray, counts: tuple[int, ...]) -> None:
    """Each entry of an action, with its `counts` choices, needs one."""
    if len(counts) == 1 and mask.size <= _FEW_CHOICES and all(map(any, mask.tolist())):
        return
    legal = mask.any(1) if len(counts) == 1 else np.logical_or.reduceat(mask, np.cumsum((0, *counts[:-1])), 1).all(1)
    if not legal.all():
        raise EnvError(
            f"The {MASK} of env {int(legal.argmin())} allows no action, though its episode goes on. "
            "End the episode there, or allow an action that passes."
        )
