"""Tiny envs whose best policies and values are known."""

import gymnasium
import numpy as np
from gymnasium import spaces


class Corridor(gymnasium.Env):
    """From a random one of three cells, action 0 goes on and pays 1 for leaving the last; -1 quits for 0.1."""

    observation_space, action_space = spaces.Discrete(3, start=1), spaces.Discrete(2, start=-1)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cell = int(self.np_random.integers(1, 4))
        return self.cell, {}

    def step(self, action):
        assert action in (-1, 0)
        if action == -1 or self.cell == 3:
            return self.cell, 0.1 if action == -1 else 1.0, True, False, {}
        self.cell += 1
        return self.cell, 0.0, False, False, {}


class Treadmill(gymnasium.Env):
    """Every episode is one step, from 0 or 1 to 1. It pays 1 from 1 and nothing from 0, and sets the flag `ending`."""

    observation_space = spaces.Discrete(2)

    def __init__(self, ending, continuous=False):
        self.ending, self.action_space = ending, spaces.Box(-1, 1, (1,)) if continuous else spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place = int(self.np_random.integers(2))
        return self.place, {}

    def step(self, action):
        return 1, float(self.place), self.ending == "terminated", self.ending == "truncated", {}


class Aim(gymnasium.Env):
    """One step, in float64: observing 1000 + x, for x in [-1, 1], the best action is (5 + 2x, 0)."""

    observation_space = spaces.Box(999, 1001, (1,), np.float64)
    action_space = spaces.Box(np.array([0.0, -2.0]), np.array([10.0, 6.0]), dtype=np.float64)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x = self.np_random.uniform(-1, 1, 1)
        return 1000 + self.x, {}

    def step(self, action):
        assert self.action_space.contains(action) and action.dtype == np.float64
        return 1000 + self.x, -float(np.abs(action - [5 + 2 * self.x[0], 0]).sum()), True, False, {}


class Cue(gymnasium.Env):
    """One step that pays the action if one part of the observation shows a 1, and charges it if that shows a 0."""

    def __init__(self, form, continuous=False):
        noise, image = spaces.Box(-1, 1, (2,)), spaces.Box(0, 255, (5, 5, 1), np.uint8)
        self.form, self.action_space = form, spaces.Box(-1, 1, (1,)) if continuous else spaces.Discrete(2)
        self.observation_space = {
            "dict": spaces.Dict(noise=noise, inner=spaces.Dict(bits=spaces.MultiBinary(2))),
            "tuple": spaces.Tuple([noise, spaces.MultiDiscrete([3, 2])]),
            "image": image,
        }[form]

    def show(self, bit):
        noise, image = self.np_random.uniform(-1, 1, 2).astype(np.float32), np.zeros((5, 5, 1), np.uint8)
        image[3 * bit : 3 * bit + 2] = 255
        forms = {
            "dict": {"inner": {"bits": [bit, 1 - bit]}, "noise": noise},
            "tuple": (noise, [2, bit]),
            "image": image,
        }
        return forms[self.form]

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.bit = int(self.np_random.integers(2))
        return self.show(self.bit), {}

    def step(self, action):
        return self.show(self.bit), float(np.sum(action)) * (2 * self.bit - 1), True, False, {}


class Doors(gymnasium.Env):
    """Two steps through three doors. Door 1 is open at first, and pays 1; then it is locked, and door 2 pays 0.5.

    A learner that bootstraps through the locked door finds other values. `source` says how the mask is given.
    """

    action_space = spaces.Discrete(3, start=5)

    def __init__(self, source="observation", trapped=False):
        self.source, self.trapped, self.observation_space = source, trapped, spaces.Box(0, 2, (1,))
        if source == "observation":
            self.observation_space = spaces.Dict(observation=self.observation_space, action_mask=spaces.MultiBinary(3))

    def mask(self):
        return np.array([[0, 1, 1], [0, 0, 0] if self.trapped else [1, 0, 1], [0, 0, 0]][self.room], np.int8)

    def look(self):
        obs = np.float32([self.room])
        if self.source == "observation":
            return {"observation": obs, "action_mask": self.mask()}, {}
        return obs, {"action_mask": self.mask()} if self.source == "info" else {}

    def reset(self, *, seed=None, options=None):
        self.room = 0
        return self.look()

    def step(self, action):
        assert self.mask()[action - 5], "That door is locked."
        reward, self.room = [[0, 1, 0], [0, 0, 0.5]][self.room][action - 5], self.room + 1
        obs, info = self.look()
        return obs, reward, self.room == 2, False, info


class DoorsWithMethod(Doors):
    def __init__(self):
        super().__init__("method")

    def action_masks(self):
        return self.mask().astype(bool)


class Recall(gymnasium.Env):
    """Shows -1 or 1, then 0 twice. The third action pays 1 if it names that sign: guessing earns 0.5."""

    observation_space, action_space = spaces.Box(-1, 1, (1,)), spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.bit, self.time = int(self.np_random.integers(2)), 0
        return np.float32([2 * self.bit - 1]), {}

    def step(self, action):
        self.time += 1
        return np.float32([0]), float(self.time == 3 and action == self.bit), self.time == 3, False, {}
