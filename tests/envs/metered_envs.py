"""One plant, in each form that an env can take. A step costs a quarter of the action times the step's number."""

import threading

import gymnasium
import numpy as np
import torch
from gymnasium import spaces

from ding_like.envs import BatchedEnv

KEYS = {"cost": "sum", "heat": "max", "level": "mean", "alarm": "last", "parts/wear": "min"}


def info_at(time, action):
    """The cost is the int 0 when idle, as `max(0, x)` gives. An alarm comes only with the strongest action."""
    info = {"cost": action * time / 4 or 0, "heat": np.float32(-time - action), "parts": {"wear": 9 - action}}
    info |= {"level": np.array([time + 0.5])} if time % 2 == 0 else {}
    return info | ({"alarm": time} if action == 2 else {})


class Plant(gymnasium.Env):
    observation_space, action_space = spaces.Box(0, 9, (2,)), spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time, self.length = 0, int(self.np_random.integers(1, 7))
        return np.float32([0, self.length]), {"cost": 1000.0}

    def step(self, action):
        self.time += 1
        info, ends = info_at(self.time, int(action)), self.time == self.length
        info |= {"is_success": action == 1, "note": "done"} if ends else {}
        return np.float32([self.time, self.length]), 1.0, ends, False, info


class LockedPlant(Plant):
    """Its `info` holds something that cannot be sent to another process."""

    def step(self, action):
        *outcome, info = super().step(action)
        return *outcome, info | {"lock": threading.Lock()}


class BatchedPlant(BatchedEnv):
    observation_space, action_space = Plant.observation_space, Plant.action_space
    reset_noise_size, backend = 1, "torch"

    def initial_state(self, noise):
        return torch.cat([0 * noise, (1 + 6 * noise).floor()], 1)

    def observe(self, state):
        return state

    def transition(self, state, action, noise):
        time, length = state[:, 0] + 1, state[:, 1]
        info = {"cost": action * time / 4, "heat": -time - action, "parts": {"wear": 9 - action}}
        info["level"] = torch.where((time / 2).floor() == time / 2, time + 0.5, torch.nan)
        info |= {"alarm": torch.where(action == 2, time, torch.nan), "is_success": action == 1}
        return torch.stack([time, length], 1), torch.ones_like(time), time >= length, info


def measures_of(actions):
    """Work out an episode's measures from its actions."""
    steps = list(enumerate(actions, 1))
    return {
        "cost": sum(action * time for time, action in steps) / 4,
        "heat": max(-time - action for time, action in steps),
        "level": np.mean([time + 0.5 for time, _ in steps[1::2]] or [np.nan]),
        "alarm": max((time for time, action in steps if action == 2), default=np.nan),
        "parts/wear": 9 - max(actions),
        "is_success": float(actions[-1] == 1),
    }
