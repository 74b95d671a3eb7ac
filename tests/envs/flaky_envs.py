"""An env whose every transition can be checked, and which fails on demand."""

import os
import time
from pathlib import Path

import gymnasium
import numpy as np
from gymnasium import spaces


def fail(how):
    if how == "raise":
        raise RuntimeError("solver diverged")
    if how == "hang":
        time.sleep(60)
    if how == "die":
        os._exit(3)


def first_time(name):
    """True once for each name, among all envs and processes that share the working directory."""
    try:
        Path(f"failed_{name}").touch(exist_ok=False)
    except FileExistsError:
        return False
    return True


class Flaky(gymnasium.Env):
    """Observes (a number that its seed draws, the step), and pays their sum. It never recovers from a fault.

    Args:
        at: Its own steps, counted from 1 since it was built, at which it fails.
        once: Of all envs, only the first to reach such a step fails there.
        resets: Likewise its own resets, at each of which one env fails once.
        chance: That a step fails. The episode's seed decides.
    """

    observation_space, action_space = spaces.Box(0, 1000, (2,)), spaces.Discrete(2)

    def __init__(self, how="raise", at=(), once=False, resets=(), chance=0.0, length=5, heals=False):
        self.how, self.at, self.once, self.bad_resets = how, at, once, resets
        self.chance, self.length, self.heals = chance, length, heals
        self.steps = self.resets = self.bonus = 0
        self.is_broken = False

    def see(self):
        return np.array([self.tag, self.time], np.float32)

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        assert self.heals or not self.is_broken, "it was not rebuilt"
        self.is_broken, self.resets = False, self.resets + 1
        self.tag, self.time = int(self.np_random.integers(1, 900)), 0
        if self.resets in self.bad_resets and first_time(f"reset{self.resets}"):
            self.is_broken = True
            fail(self.how)
            return self.see() * np.nan, {}
        return self.see(), {}

    def step(self, action):
        assert not self.is_broken, "it was stepped after its fault"
        self.steps, self.time = self.steps + 1, self.time + 1
        obs, reward = self.see(), float(self.tag + self.time + self.bonus)
        is_due = self.steps in self.at and (not self.once or first_time(self.steps))
        if is_due or self.np_random.random() < self.chance:
            self.is_broken = True
            fail(self.how)
            obs = obs * np.nan if self.how == "nan" else None if self.how == "none" else obs
            reward = np.inf if self.how == "inf" else reward
        return obs, reward, self.time == self.length, False, {"cost": 1.0}


def vector(num_envs, **arguments):
    return gymnasium.vector.SyncVectorEnv([lambda: Flaky(**arguments)] * num_envs)


def check_rows(arrays, length=5):
    """Every row is one of `Flaky`'s own transitions."""
    (tag, before), (next_tag, after) = np.asarray(arrays["obs"]).T, np.asarray(arrays["next_obs"]).T
    assert (tag == next_tag).all() and (after == before + 1).all()
    assert (arrays["reward"] == tag + after).all()
    assert (arrays["terminated"] == (after == length)).all()
    assert (arrays["episode_step"] == before).all()
