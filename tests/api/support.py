"""Tiny agents, and an env whose best action is known."""

import gymnasium
import numpy as np

import ding_like
from tests.recipes.same_run import differences

QUIET = {"progress": False, "executor": "eager", "threads": 1}
TINY_PPO = QUIET | {"n_steps": 8, "batch_size": 8, "n_epochs": 1, "net_arch": [4]}
TINY_DQN = QUIET | {"learning_starts": 8, "batch_size": 8, "net_arch": [4], "buffer_size": 200}


class Heater(gymnasium.Env):
    """The power should match the demand, in kilowatts."""

    observation_space, action_space = gymnasium.spaces.Box(0, 10, (2,)), gymnasium.spaces.Box(10, 20, (1,))

    def __init__(self, price=1.0):
        self.price, self.closes = price, 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.left = 5
        return self._observe(), {}

    def _observe(self):
        self.demand = self.np_random.uniform(0, 10)
        return np.float32([self.demand, self.left])

    def step(self, action):
        gap, self.left = abs(float(action[0]) - 10 - self.demand), self.left - 1
        return self._observe(), -gap, False, self.left == 0, {"cost": self.price * float(action[0])}

    def close(self):
        self.closes += 1


def ppo(env=Heater, **settings):
    counts = {"n_envs": 2, "eval_episodes": 2} if callable(env) or isinstance(env, str) else {}
    return ding_like.PPO(env, **TINY_PPO | counts | settings)


def dqn(env="CartPole-v1", **settings):
    return ding_like.DQN(env, **TINY_DQN | {"n_envs": 2, "eval_episodes": 1} | settings)


def same_weights(one, other):
    return differences(one.policy.model.state_dict(), other.policy.model.state_dict()) == []
