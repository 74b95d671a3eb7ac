"""One env as a manager drives it, whether in the manager's process or in a worker."""

import random
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, Protocol

import gymnasium
import numpy as np
import torch

from ding_like.envs.adapter import as_gymnasium_env, episode_limit, every_layer
from ding_like.envs.description import Portrait, describe_env
from ding_like.envs.env_state import layer_names, load_layers, save_layers
from ding_like.envs.masks import MASK, lacks_mask, warn_of_unused_mask, with_mask_from_method
from ding_like.envs.normalising import normalisers_in
from ding_like.envs.spaces import as_gymnasium_space
from ding_like.utils.streams import derive_seed, isolated_randomness


class Description(NamedTuple):
    observation_space: gymnasium.Space
    action_space: gymnasium.Space
    reward_space: gymnasium.Space
    max_episode_steps: int | None
    layers: list[str]
    normalisers: list[str]
    portrait: Portrait


class Host(Protocol):
    def describe(self) -> Description: ...
    def reset(self, seed: int, options: dict[str, Any] | None) -> Any: ...
    def step(self, action: Any, /) -> tuple[Any, Any, Any, Any, Any]: ...
    def save(self) -> dict[str, Any]: ...
    def load(self, state: Mapping[str, Any]) -> None: ...


class LocalHost:
    """Builds an env in this process. `given` is the factory's result, and `env` the same with Gymnasium's API."""

    def __init__(self, env_fn: Callable[[], Any], seed: int) -> None:
        # A constructor that draws from the global generators then builds the same env in a worker and after a resume.
        with isolated_randomness(derive_seed(seed, "env", "constructor")):
            before = _global_draws()
            self.given = env_fn()
            self.env = with_mask_from_method(as_gymnasium_env(self.given))
            self.depends_on_seed = _global_draws() != before
        self.step = self.env.step
        self.seed_spaces(seed)

    def seed_spaces(self, seed: int) -> None:
        """Envs call `sample` on their spaces, which `reset(seed=...)` does not reach."""
        for name in ("observation_space", "action_space"):
            getattr(self.env, name).seed(derive_seed(seed, "env", name) % 2**31)

    def describe(self) -> Description:
        rewards = getattr(self.given, "reward_space", None)
        return Description(
            self.env.observation_space,
            self.env.action_space,
            gymnasium.spaces.Box(-np.inf, np.inf, (1,)) if rewards is None else as_gymnasium_space(rewards),
            episode_limit(self.env),
            layer_names(self.env),
            normalisers_in(self.env),
            describe_env(every_layer(self.env), episode_limit(self.env)),
        )

    def reset(self, seed: int, options: dict[str, Any] | None) -> Any:
        obs, info = self.env.reset(seed=seed, options=options)
        if info and MASK in info and lacks_mask(self.env):
            warn_of_unused_mask()
        return obs

    def save(self) -> dict[str, Any]:
        return save_layers(self.env)

    def load(self, state: Mapping[str, Any]) -> None:
        load_layers(self.env, state)

    def close(self) -> None:
        self.env.close()


def _global_draws() -> tuple[Any, ...]:
    """A value that changes with every draw from the global generators."""
    numpy_state: Any = np.random.get_state()
    return random.getstate(), numpy_state[1].tobytes(), numpy_state[2], torch.get_rng_state().numpy().tobytes()
