"""Envs whose frames say where their episode stands."""

import gymnasium
import numpy as np
from gymnasium import spaces

from ding_like.envs import BaseEnv, BaseEnvTimestep


class Blind(gymnasium.Env):
    """Its seed picks a length of 2 to 5 steps. The rewards depend on the seed and on the actions."""

    observation_space, action_space = spaces.Box(-9, 9, (4,)), spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps, self.length = 0, self.np_random.integers(2, 6)
        return self.np_random.uniform(-9, 9, 4), {}

    def step(self, action):
        self.steps += 1
        reward = self.np_random.random() + action
        return self.np_random.uniform(-9, 9, 4), reward, self.steps == self.length, False, {}


class Bar(Blind):
    """Red is 40 for each step taken, and green 40 for each step of the whole episode."""

    def __init__(self, render_mode=None, fault=None):
        self.render_mode, self.fault, self.metadata = render_mode, fault, {"render_fps": 10}
        self.canvas = np.zeros((5, 201, 3), np.uint8)  # Odd sides, and reused.

    def render(self):
        assert self.render_mode == "rgb_array"
        if self.fault and self.steps == 2:
            return {"none": lambda: None, "size": lambda: self.canvas[1:], "raise": lambda: 1 / 0}[self.fault]()
        self.canvas[:] = 40 * self.steps, 40 * self.length, 0
        return self.canvas


class Old(Blind):
    """Gym's way to render, with a small grey grid of floats."""

    def render(self, mode="human"):
        return np.full((2, 4), self.steps / 5) if mode == "rgb_array" else None


class Physics(Bar):
    """Passes for a MuJoCo env."""

    mujoco_renderer = None


class Holder(BaseEnv):
    def __init__(self, cfg):
        self._env = Bar("rgb_array")
        self._observation_space, self._action_space = Bar.observation_space, Bar.action_space

    def reset(self):
        return self._env.reset(seed=self._seed)[0]

    def step(self, action):
        obs, reward, done, _, info = self._env.step(int(action))
        return BaseEnvTimestep(obs, reward, done, info)
