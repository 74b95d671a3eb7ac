"""Two ways to reset one env of a vector env that cannot do that itself."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import gymnasium
import numpy as np
from gymnasium.envs.classic_control.cartpole import CartPoleVectorEnv
from gymnasium.vector import VectorEnv, VectorWrapper

from ding_like.utils.tree import tree_map

if TYPE_CHECKING:
    from ding_like.envs.vector.driver import VectorDriver


class MaskedCartPole(VectorWrapper):
    """Gives Gymnasium's NumPy CartPole `reset_mask`, which it would ignore, and a state to save."""

    env: Any

    def reset(self, *, seed: Any = None, options: dict[str, Any] | None = None) -> Any:
        if (mask := (options or {}).get("reset_mask")) is None:
            return self.env.reset(seed=seed, options=options)
        env = self.env
        env.state[:, mask] = env.np_random.uniform(env.low, env.high, (4, np.count_nonzero(mask)))
        env.steps[mask], env.prev_done[mask] = 0, False
        return env.state.T.astype(np.float32), {}

    def state_dict(self) -> dict[str, Any]:
        return {"state": self.env.state, "steps": self.env.steps, "random": self.env.np_random.bit_generator.state}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.env.state, self.env.steps = state["state"], state["steps"]
        self.env.np_random.bit_generator.state = state["random"]


def with_masked_cartpole(env: Any) -> VectorEnv:
    """Put `MaskedCartPole` beneath any other wrappers, if the env is the one that it knows."""
    if isinstance(env, VectorWrapper) and not isinstance(env, MaskedCartPole):
        env.env = with_masked_cartpole(env.env)
    return MaskedCartPole(env) if type(env) is CartPoleVectorEnv else env


class SoleEnv(gymnasium.Env):
    """A vector env of size 1 as a plain env. A full reset of it disturbs no other."""

    def __init__(self, driver: "VectorDriver") -> None:
        self._driver, self._max_episode_steps = driver, driver.max_episode_steps
        self.observation_space, self.action_space = driver.observation_layout.space, driver.action_layout.space

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        self._driver.reset_all(seed)
        return _first_row(self._driver.obs), {}

    def step(self, action: Any) -> Any:
        step = self._driver.step(np.asarray(action)[None])
        info = self._driver.info_of(step.info, 0, step.terminated[0]) if step.done[0] else {}
        return _first_row(step.next_obs), step.reward[0], step.terminated[0], step.truncated[0], info

    def close(self) -> None:
        self._driver.close(abruptly=False)


def _first_row(tree: Any) -> Any:
    return tree_map(lambda leaf: leaf[0], tree)
