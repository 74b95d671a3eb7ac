"""A room with a heater, and rules that control it."""

import gymnasium
import numpy as np
from gymnasium import spaces


class Heater(gymnasium.Env):
    """Observes the price and the hour. An episode lasts 2 to 4 hours, or ends at once on full power."""

    observation_space = spaces.Box(0, 10, (2,))
    action_space = spaces.Box(-1, 2, (1,))  # 0 is not in the middle.

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.price, self.hours, self.hour = self.draw_price(), self.np_random.integers(2, 5), 0
        return np.array([self.price, 0], np.float32), {}

    def draw_price(self):
        return float(self.np_random.integers(1, 1000) / 128)

    def step(self, action):
        power, self.hour = float(action[0]), self.hour + 1
        info = {"cost": self.price * power, "is_on": power != 0, "price": self.price}
        info |= {"is_success": True} if power == 2 else {}
        ended = self.hour == self.hours or power == 2
        return np.array([self.price, self.hour], np.float32), power - self.price, ended, False, info


class Calendar(Heater):
    """Goes through its days in order, whatever the seed."""

    day = 0

    def draw_price(self):
        self.day += 1
        return self.day / 8


def off(obs):
    return 0


def full(obs):
    return [2.0]


def by_price(obs):
    return [float(obs[0] < 4)]


class Ramp:
    """Has state, and checks that it sees whole episodes, one at a time."""

    def reset(self):
        self.hour = -1

    def __call__(self, obs):
        self.hour += 1
        assert obs[1] == self.hour
        return self.hour / 4


class InTens(gymnasium.ObservationWrapper):
    def observation(self, obs):
        return obs / 10


class Menu(gymnasium.Env):
    """Only the action that it observes is legal, and the mask is in the info."""

    observation_space = action_space = spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.legal = self.np_random.integers(3)
        return self.legal, {"action_mask": np.arange(3) == self.legal}

    def step(self, action):
        return 0, float(action == self.legal), True, False, {"action_mask": np.ones(3, bool)}


gymnasium.register("TestHeater-v0", Heater)
