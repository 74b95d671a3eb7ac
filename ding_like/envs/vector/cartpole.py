"""Lets Gymnasium's NumPy CartPole reset some of its envs, and save its state."""

from typing import Any

import numpy as np
from gymnasium.envs.classic_control.cartpole import CartPoleVectorEnv
from gymnasium.vector import VectorEnv, VectorWrapper

from ding_like.utils.state import State


class MaskedCartPole(VectorWrapper):
    """Gives Gymnasium's NumPy CartPole `reset_mask`, which it would ignore, and a state to save."""

    env: Any

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        if (mask := (options or {}).get("reset_mask")) is None:
            return self.env.reset(seed=seed, options=options)
        env = self.env
        env.state[:, mask] = env.np_random.uniform(env.low, env.high, (4, np.count_nonzero(mask)))
        env.steps[mask], env.prev_done[mask] = 0, False
        return env.state.T.astype(np.float32), {}

    def state_dict(self) -> State:
        return {"state": self.env.state, "steps": self.env.steps, "random": self.env.np_random.bit_generator.state}

    def load_state_dict(self, state: State) -> None:
        self.env.state, self.env.steps = state["state"], state["steps"]
        self.env.np_random.bit_generator.state = state["random"]


def with_masked_cartpole(env: VectorEnv) -> VectorEnv:
    """Put `MaskedCartPole` beneath any other wrappers, if the env is the one that it knows."""
    if isinstance(env, VectorWrapper) and not isinstance(env, MaskedCartPole):
        env.env = with_masked_cartpole(env.env)
    return MaskedCartPole(env) if type(env) is CartPoleVectorEnv else env
