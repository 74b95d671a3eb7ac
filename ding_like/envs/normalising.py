"""Warns of Gymnasium's normalising wrappers, whose statistics the policy never learns of."""

import functools
import logging
from typing import Any

from ding_like.envs.adapter import every_layer

logger = logging.getLogger(__name__)

_ADVICE = {
    "NormalizeObservation": "and they are in no checkpoint, so evaluation and load_policy give the policy other "
    "inputs than it was trained on. Remove the wrapper, and set policy.obs_norm=true.",
    "NormalizeReward": "and the returns that are logged and compared are normalised too. Remove the wrapper, and set "
    "policy.reward_norm=true.",
}


def normalisers_in(env: Any) -> list[str]:
    """Return the names of the normalising wrappers in a plain or a vector env."""
    kinds = [kind for layer in every_layer(env) for kind in type(layer).__mro__ if kind.__name__ in _ADVICE]
    return [kind.__name__ for kind in kinds if kind.__module__.startswith("gymnasium.wrappers.")]


@functools.cache  # Once, however many envs and managers a run has.
def warn_of_normaliser(name: str) -> None:
    logger.warning("The env is wrapped in Gymnasium's %s. Each env keeps its own statistics, %s", name, _ADVICE[name])
