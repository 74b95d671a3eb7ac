"""Moving an env's action mask into its observation, which every manager, buffer and policy already carries."""

import functools
import logging
from typing import Any

import gymnasium
from gymnasium import spaces

from ding_like.envs.adapter import layers
from ding_like.envs.base_env import BaseEnv

MASK = "action_mask"


def lacks_mask(env: gymnasium.Env) -> bool:
    """Whether the env's actions could be masked, but its observations carry no mask."""
    space = env.observation_space
    return isinstance(env.action_space, spaces.Discrete) and not (
        isinstance(space, spaces.Dict) and MASK in space.spaces
    )


def with_mask_from_method(env: gymnasium.Env) -> gymnasium.Env:
    method = mask_method(env) if lacks_mask(env) else None
    return env if method is None else MaskInObservation(env, method)


def mask_method(env: Any) -> Any:
    """Return the `action_masks` of the outermost layer that has one, or None."""
    for layer in layers(env):
        if callable(getattr(type(layer), "action_masks", None)):
            return layer.action_masks
    inner = getattr(layer, "_env", None) if isinstance(layer, BaseEnv) else None
    return None if inner is None else mask_method(inner)


@functools.cache
def warn_of_mask_in_vector_env() -> None:
    logging.getLogger("ding_like").warning(
        "The vector env has an action mask outside its observations, which the policy ignores. Make it their entry "
        "'%s', or set env.manager.type to base or subprocess.",
        MASK,
    )


@functools.cache
def warn_of_unused_mask() -> None:
    """An info shows only at a reset, when the spaces are long fixed; and a reset just to look would move the env on."""
    logging.getLogger("ding_like").warning(
        "The env's info has an %s, which the policy ignores. To keep to it, set env.mask_in_info=true; in a script, "
        "use DingEnvWrapper(env, {'mask_in_info': True}).",
        MASK,
    )


class MaskInObservation(gymnasium.Wrapper):
    """Observes `{"observation": ..., "action_mask": ...}`."""

    def __init__(self, env: gymnasium.Env, method: Any = None) -> None:
        super().__init__(env)
        self._method, self._actions = method, int(env.action_space.n)  # type: ignore[attr-defined]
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
            raise KeyError(f"the info lacks '{MASK}', which env.mask_in_info needs at every reset and step")
        return {"observation": obs, MASK: info[MASK] if self._method is None else self._method()}
