"""Tiny envs whose actions are several choices."""

import gymnasium
import numpy as np
from gymnasium import spaces

from ding_like.envs import BatchedEnv


class Switchboard(gymnasium.Env):
    """Pays for each entry that matches the lamp's pattern."""

    def __init__(self, binary=False):
        self.observation_space = spaces.Discrete(2)
        if binary:
            self.action_space, self.patterns = spaces.MultiBinary(3), [[1, 0, 1], [0, 1, 1]]
        else:
            self.action_space = spaces.MultiDiscrete([[3, 2], [4, 1]], start=[[-1, 5], [0, 0]])
            self.patterns = [[[-1, 5], [3, 0]], [[1, 6], [0, 0]]]

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time, self.lamp = 0, int(self.np_random.integers(2))
        return self.lamp, {}

    def step(self, action):
        assert action in self.action_space and action.dtype == self.action_space.dtype
        reward = float(np.mean(action == self.patterns[self.lamp]))
        self.time, self.lamp = self.time + 1, int(self.np_random.integers(2))
        return self.lamp, reward, self.time == 5, False, {}


class Guarded(Switchboard):
    """Forbids the best choice of the third entry for lamp 0. If `trapped`, it allows none for the second entry."""

    def __init__(self, trapped=False):
        super().__init__()
        self.trapped = trapped

    def action_masks(self):
        return [1, 1, 1, *[not self.trapped] * 2, 0, 1, 0, self.lamp, 1]

    def step(self, action):
        assert action[1, 0] in ((1,), (1, 3))[self.lamp]
        return super().step(action)


class Echo(BatchedEnv):
    """Observes its last action."""

    observation_space = spaces.Box(-9, 9, (2,))
    action_space = spaces.MultiDiscrete([3, 2], start=[-1, 5])
    backend, reset_noise_size = "numpy", 1

    def initial_state(self, noise):
        return np.zeros((len(noise), 2), np.float32)

    def transition(self, state, action, noise):
        return action.astype(np.float32), np.zeros(len(state)), np.zeros(len(state), bool)

    def observe(self, state):
        return state
