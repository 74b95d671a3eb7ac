from pathlib import Path

import gymnasium
import numpy as np


class Halved(gymnasium.ObservationWrapper):
    def observation(self, obs):
        return obs / 2


class Nudged(gymnasium.Wrapper):
    """An action changes the last torque, which is observed in place of the speed."""

    def reset(self, **kwargs):
        self.torque = np.zeros(1, np.float32)
        return self.env.reset(**kwargs)

    def step(self, action):
        self.torque = np.clip(self.torque + action / 4, -2, 2)
        obs, *rest = self.env.step(self.torque)
        return np.append(obs[:2], self.torque), *rest


class Peeking(gymnasium.ObservationWrapper):
    def observation(self, obs):
        return obs + np.float32(self.unwrapped.state[0])


class Centred(gymnasium.ObservationWrapper):
    mean = 0

    def observation(self, obs):
        self.mean = 0.9 * self.mean + 0.1 * obs
        return obs - self.mean


class Informed(gymnasium.Wrapper):
    def step(self, action):
        obs, reward, terminated, truncated, info = self.env.step(action)
        return obs + info.get("wind", 0), reward, terminated, truncated, info


class Costly(gymnasium.Wrapper):
    def step(self, action):
        obs, reward, terminated, truncated, info = self.env.step(action)
        return obs, reward - 1, terminated, truncated, info


def negated(env):
    return gymnasium.wrappers.TransformObservation(env, lambda obs: -obs, env.observation_space)


class Countdown(gymnasium.ObservationWrapper):
    def __init__(self, env, steps=1):
        super().__init__(env)
        self.steps = env.spec.max_episode_steps if env.spec else steps

    def observation(self, obs):
        return obs * self.steps / 400


class Diary(gymnasium.Wrapper):
    def __init__(self, env):
        super().__init__(env)
        Path("diary.txt").write_text("")
