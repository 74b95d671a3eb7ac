"""Moving an env's action mask into its observation, which every manager, buffer and policy already carries."""

import functools
import logging
from collections.abc import Callable
from contextlib import closing, suppress
from typing import Any

import gymnasium
from gymnasium import spaces

from ding_like.envs.adapter import as_gymnasium_env, every_layer
from ding_like.envs.spaces import choice_counts
from ding_like.utils.streams import isolated_randomness

MASK = "action_mask"


def lacks_mask(env: gymnasium.Env) -> bool:
    """Whether the env's actions could be masked, but its observations carry no mask."""
    return bool(choice_counts(env.action_space)) and not holds_mask(env.observation_space)


def holds_mask(space: gymnasium.Space) -> bool:
    return isinstance(space, spaces.Dict) and MASK in space.spaces


def with_mask_from_method(env: gymnasium.Env) -> gymnasium.Env:
    method = mask_method(env) if lacks_mask(env) else None
    return env if method is None else MaskInObservation(env, method)


def mask_method(env: Any) -> Any:
    """Return the `action_masks` of the outermost layer that has one, or None."""
    owners = (layer for layer in every_layer(env) if callable(getattr(type(layer), "action_masks", None)))
    return next((layer.action_masks for layer in owners), None)


def gives_mask_in_info(build: Callable[[], Any]) -> bool:
    """Reset an env that is built and closed for the purpose, and say whether its info alone holds a mask."""
    # The env that is built next meets the same fault, where it is reported with its index and its phase.
    with isolated_randomness(0), suppress(Exception), closing(as_gymnasium_env(build())) as env:
        return lacks_mask(env) and mask_method(env) is None and MASK in env.reset(seed=0)[1]
    return False


@functools.cache
def warn_of_mask_in_vector_env() -> None:
    logging.getLogger("ding_like").warning(
        "The vector env has an action mask outside its observations, which the policy ignores. Make it their entry "
        "'%s', or set env.manager.type to base or subprocess.",
        MASK,
    )


@functools.cache
def warn_of_unused_mask() -> None:
    """For an env that was handed over ready-made: its spaces are fixed by the time that a reset shows its info."""
    logging.getLogger("ding_like").warning(
        "The env's info has an %s, which the policy ignores. To keep to it, set env.mask_in_info=true; in a script, "
        "use DingEnvWrapper(env, {'mask_in_info': True}).",
        MASK,
    )


class MaskInObservation(gymnasium.Wrapper):
    """Observes `{"observation": ..., "action_mask": ...}`."""

    def __init__(self, env: gymnasium.Env, method: Any = None) -> None:
        super().__init__(env)
        self._method, self._actions = method, sum(choice_counts(env.action_space))
        parts = [("observation", env.observation_space), (MASK, spaces.MultiBinary(self._actions))]
        self.observation_space = spaces.Dict(parts)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        obs, info = self.env.reset(seed=seed, options=options)
        return self._joined(obs, info, ended=False), info

    def step(self, action: Any) -> Any:
        obs, reward, terminated, truncated, info = self.env.step(action)
        return self._joined(obs, info, terminated), reward, terminated, truncated, info

    def _joined(self, obs: Any, info: dict[str, Any], ended: bool) -> dict[str, Any]:
        if ended:  # Nothing is chosen there, and many envs cannot say.
            return {"observation": obs, MASK: [0] * self._actions}
        if self._method is None and MASK not in info:
            raise KeyError(
                f"the info lacks '{MASK}'. Give it at every reset and step, or set env.mask_in_info=false to ignore it"
            )
        return {"observation": obs, MASK: info[MASK] if self._method is None else self._method()}
