import os
import time
from pathlib import Path

import gymnasium
import numpy as np


class Steady(gymnasium.Env):
    """Pays `pay` for each of `length` steps."""

    observation_space = gymnasium.spaces.Box(0, 100, (1,))
    action_space = gymnasium.spaces.Discrete(3, start=-1)

    def __init__(self, length=5, pay=1.0, chatty=False):
        self.length, self.pay, self.chatty = length, pay, chatty

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        if self.chatty:
            print("a new episode")
        self.steps = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        assert action in (-1, 0, 1)
        self.steps += 1
        return np.array([self.steps], np.float32), self.pay, self.steps == self.length, False, {}


def make_steady(length):
    return Steady(length)


class Tracked(Steady):
    open_now = most_open = 0

    def __init__(self):
        super().__init__()
        Tracked.open_now += 1
        Tracked.most_open = max(Tracked.most_open, Tracked.open_now)

    def close(self):
        Tracked.open_now -= 1


class Faulty(Steady):
    """While the file `broken` exists, misbehaves in that way at its 20th step."""

    def __init__(self):
        super().__init__(length=50)
        Path(f"pid_{os.getpid()}").touch()

    def step(self, action):
        obs, reward, *rest = super().step(action)
        match Path("broken").read_text() if self.steps == 20 and Path("broken").exists() else None:
            case "raise":
                raise ValueError("the cable came loose")
            case "hang":
                time.sleep(60)
            case "die":
                os._exit(7)
            case "nan_obs":
                obs[0] = np.nan
            case "nan_reward":
                reward = np.nan
        return obs, reward, *rest


class Forgetful(Steady):
    """Its observations come from no seed, so an episode cannot be replayed."""

    def step(self, action):
        return np.random.default_rng().random(1, np.float32), *super().step(action)[1:]


class Far(gymnasium.Env):
    """Observations near 1000, lopsided action bounds, and a reward that shows the actions."""

    observation_space = gymnasium.spaces.Box(0, 2000, (2,))
    action_space = gymnasium.spaces.Box(np.float32([0, -2]), np.float32([10, 6]))

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        return self._observe(), {}

    def step(self, action):
        return self._observe(), float(action.sum()), False, False, {}

    def _observe(self):
        return self.np_random.normal(1000, 3, 2).astype(np.float32)


class Nested(Steady):
    observation_space = gymnasium.spaces.Dict(steps=Steady.observation_space, side=gymnasium.spaces.Discrete(2))

    def reset(self, seed=None, options=None):
        return {"steps": super().reset(seed=seed)[0], "side": 0}, {}

    def step(self, action):
        obs, *rest = super().step(action)
        return {"steps": obs, "side": 1}, *rest


def make_paid_for_tuple(goal):
    return Steady(pay=float(goal == (3, 0)))
