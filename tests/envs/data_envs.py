"""An env, a wrapper and a middleware that take data as arguments."""

import gymnasium
import numpy as np
from gymnasium import spaces


class Market(gymnasium.Env):
    observation_space, action_space = spaces.Box(-9, 9, (2,)), spaces.Discrete(2)

    def __init__(self, weight, prices):
        assert (weight.dtype, type(prices), len(prices)) == (np.float32, list, 8760)
        self.weight, self.prices = weight, prices

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.hour = 0
        return self.weight.copy(), {}

    def step(self, action):
        self.hour += 1
        return self.weight.copy(), self.prices[self.hour - 1] + float(self.weight.sum()), self.hour == 4, False, {}


class Shifted(gymnasium.ObservationWrapper):
    def __init__(self, env, by):
        super().__init__(env)
        self.by = by.astype(np.float32)

    def observation(self, observation):
        return observation + self.by


class Spending:
    """It changes its argument in place, which the run's config must not show."""

    state = ("spent",)

    def __init__(self, budget):
        self.whole, self.budget, self.spent = budget.item(), budget, 0

    def __call__(self, ctx):
        self.budget -= 1
        self.spent += 1
        ctx.info_for_logging["left"] = self.whole - self.spent
