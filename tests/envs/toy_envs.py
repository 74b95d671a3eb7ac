"""Small envs whose right results are known."""

import os
import time
from pathlib import Path

import gymnasium
import numpy as np
from gymnasium import spaces

from ding_like.envs import BaseEnv, BaseEnvTimestep


class CounterEnv(gymnasium.Env):
    """Observes the step number within the episode, in one array that it rewrites. `ending` names the flags it sets."""

    def __init__(self, length=3, ending="terminated", rewards=(1.0,), action_space=None, nested=False):
        self.length, self.ending, self.rewards, self.nested = length, ending, rewards, nested
        box = spaces.Box(0, np.inf, (1,), np.float32)
        self.observation_space = spaces.Dict(count=box) if nested else box
        self.action_space = spaces.Discrete(2) if action_space is None else action_space
        self.count, self.actions, self.seeds, self.closes = np.zeros(1, np.float32), [], [], 0

    def observe(self):
        return {"count": self.count} if self.nested else self.count

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.seeds.append(seed)
        self.count[0] = (options or {}).get("start", 0)
        return self.observe(), {}

    def step(self, action):
        assert self.action_space.contains(action), action
        self.actions.append(action)
        reward = self.rewards[int(self.count[0]) % len(self.rewards)]
        self.count += 1
        over = self.count[0] >= self.length
        flags = (over and self.ending in (name, "both") for name in ("terminated", "truncated"))
        return self.observe(), reward, *flags, {"count": int(self.count[0])}

    def close(self):
        self.closes += 1


class FaultyEnv(CounterEnv):
    """Commits `fault` in its "constructor", in "reset", in "close", or at the step of its life that `at` numbers."""

    def __init__(self, fault="raise", at=3, length=5):
        super().__init__(length)
        self.fault, self.at, self.steps = fault, at, 0
        self.misbehave("constructor")

    def misbehave(self, now):
        if now != self.at:
            return
        if self.fault == "raise":
            raise ZeroDivisionError("the toy broke")
        if self.fault == "interrupt":
            raise KeyboardInterrupt
        if self.fault == "exit":
            os._exit(7)
        if self.fault == "hang":
            Path("hanging").touch()
            time.sleep(600)
        while self.fault == "spin":
            try:  # noqa: SIM105
                sum(range(1000))
            except Exception:
                pass

    def reset(self, *, seed=None, options=None):
        self.misbehave("reset")
        obs, info = super().reset(seed=seed)
        return obs * np.nan if (self.fault, self.at) == ("nan_obs", "reset") else obs, info

    def step(self, action):
        self.steps += 1
        self.misbehave(self.steps)
        obs, reward, *rest = super().step(action)
        if self.steps == self.at:
            obs = {"nan_obs": obs * np.nan, "inf_obs": obs * np.inf, "shape": np.zeros(2)}.get(self.fault, obs)
            reward = {"nan_reward": np.nan, "huge_reward": 1e300, "no_reward": None}.get(self.fault, reward)
        return obs, reward, *rest

    def close(self):
        self.misbehave("close")


class WalkEnv(gymnasium.Env):
    """A random walk that never ends. Its `noise` is "seeded", "global", or "entropy", which no replay can repeat."""

    def __init__(self, noise="seeded"):
        self.observation_space = spaces.Box(-np.inf, np.inf, (1,), np.float64)
        self.action_space = spaces.Discrete(2)
        self.noise, self.position = noise, np.zeros(1)

    def draw(self):
        return {"seeded": self.np_random, "global": np.random, "entropy": np.random.default_rng()}[self.noise].normal()

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position[0] = self.draw() if self.noise != "entropy" else 0.0
        return self.position.copy(), {}

    def step(self, action):
        self.position += action + self.draw()
        return self.position.copy(), float(self.position[0]), False, False, {}


class SavingWalkEnv(WalkEnv):
    """Carries its position from one episode to the next, so only its own state can restore it."""

    def reset(self, *, seed=None, options=None):
        gymnasium.Env.reset(self, seed=seed)
        self.position += 100
        return self.position.copy(), {}

    def state_dict(self):
        return {"position": self.position}

    def load_state_dict(self, state):
        self.position = state["position"]


class OldGymEnv:
    """The API of Gym 0.21: a counter from a random start, which `done` ends after 3 steps."""

    observation_space = spaces.Box(-np.inf, np.inf, (1,), np.float32)
    action_space = spaces.Discrete(2)

    def __init__(self, timeout=True):
        self.timeout, self.rng = timeout, np.random.RandomState()

    def seed(self, seed):
        assert seed < 2**31
        self.rng = np.random.RandomState(seed)

    def reset(self):
        self.start, self.steps = self.rng.rand(), 0
        return np.array([self.start])

    def step(self, action):
        self.steps += 1
        info = {"TimeLimit.truncated": True} if self.steps == 3 and self.timeout else {}
        return np.array([self.start + self.steps]), 1, self.steps == 3, info


class OldStyleGymnasiumEnv(OldGymEnv, gymnasium.Env):
    """What renaming `gym` to `gymnasium` makes of an old env."""


class DingCounterEnv(BaseEnv):
    """A DI-engine env that scores ten times its length, and scales its own actions from [-1, 1] to [0, 10]."""

    def __init__(self, cfg):
        self._cfg = cfg
        self._observation_space = spaces.Box(-np.inf, np.inf, (2,), np.float32)
        self._action_space = spaces.Box(0, 10, (1,), np.float32)

    def reset(self):
        self.steps = 0
        return np.array([0, np.random.RandomState(self._seed).rand()], np.float32)

    def step(self, action):
        self.steps += 1
        force = 5 * (action[0] + 1) if self._cfg.get("act_scale") else action[0]
        done = self.steps == self._cfg.length
        info = {"eval_episode_return": np.array([10.0 * self.steps])} if done else {}
        return BaseEnvTimestep(np.array([self.steps, force], np.float32), np.ones(1, np.float32), done, info)

    @staticmethod
    def create_evaluator_env_cfg(cfg):
        return [type(cfg)(cfg, length=index + 1) for index in range(cfg.evaluator_env_num)]


def make_counter(length):
    return CounterEnv(length)
