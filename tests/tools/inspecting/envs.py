"""A sound env, and variants of it with one flaw each."""

import itertools
import time

import gymnasium
import numpy as np
from gymnasium import spaces

from ding_like.envs import BatchedEnv


class Walk(gymnasium.Env):
    """Two numbers in [-1, 1], drawn anew at each step. It cuts its episodes at 12 steps."""

    def __init__(self, scale=1.0, bound=1.0, pay=1.0):
        self.scale, self.pay = scale, pay
        self.observation_space = spaces.Box(-bound, bound, (2,))
        self.action_space = spaces.Discrete(3)

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self.observe(), {}

    def step(self, action):
        self.time += 1
        return self.observe(), self.reward(), *self.ends(), {}

    def observe(self):
        return np.float32(self.np_random.uniform(-1, 1, 2) * [1, self.scale])

    def reward(self):
        return self.pay

    def ends(self):
        return False, self.time == 12


class LeavesAtTheEnd(Walk):
    def observe(self):
        return np.float32([0, 7]) if self.time == 12 else super().observe()


class StartsOutside(Walk):
    def observe(self):
        return np.float32([-3, 0]) if self.time == 0 else super().observe()


class OnTheBound(Walk):
    """0.1 as float32 is above 0.1 as float64."""

    def __init__(self):
        super().__init__()
        self.observation_space = spaces.Box(-0.1, 0.1, (2,), np.float64)

    def observe(self):
        return np.array([0.1, -0.1])


class WrongShape(Walk):
    def observe(self):
        return np.zeros(3, np.float32)


class NanObservation(Walk):
    def observe(self):
        return super().observe() * (np.nan if self.time == 5 else 1)


class InfiniteReward(Walk):
    def reward(self):
        return np.inf if self.time == 4 else 0.0


class Raises(Walk):
    def step(self, action):
        print("stepping")
        return super().step([0, 1][action])


class Hangs(Walk):
    def step(self, action):
        time.sleep(60)


class Reuses(Walk):
    def __init__(self):
        super().__init__()
        self.buffer = np.zeros(2, np.float32)

    def observe(self):
        self.buffer[:] = super().observe()
        return self.buffer


class IgnoresSeed(Walk):
    def reset(self, seed=None, options=None):
        return super().reset()


class GlobalNoise(Walk):
    def reward(self):
        return np.random.random() if self.time == 2 else 0.0


class Endless(Walk):
    def ends(self):
        return False, False


class SlowAndEndless(Endless):
    def reward(self):
        time.sleep(0.002)
        return 0.0


class BreaksItsLimit(Endless):
    _max_episode_steps = 5


class EndsByChance(Walk):
    def ends(self):
        return self.np_random.random() < 0.3, False


class TerminatesOnTime(Walk):
    def ends(self):
        return self.time == 12, False


class ShowsItsDeadline(TerminatesOnTime):
    def observe(self):
        return np.float32([super().observe()[0], 1 - self.time / 12])


class Unbounded(Walk):
    def __init__(self):
        super().__init__()
        self.action_space = spaces.Box(-np.inf, np.inf, (1,))


class Curriculum(Walk):
    """Pays by the count of its episodes."""

    episodes = 0

    def reset(self, seed=None, options=None):
        self.episodes += 1
        return super().reset(seed=seed)

    def reward(self):
        return float(self.episodes)


class CountsInAnIterator(Walk):
    def __init__(self):
        super().__init__()
        self.levels = itertools.count()

    def reset(self, seed=None, options=None):
        next(self.levels)
        return super().reset(seed=seed)


class SavedCurriculum(Curriculum):
    def state_dict(self):
        return {"time": self.time, "episodes": self.episodes}

    def load_state_dict(self, state):
        vars(self).update(state)


class HalfSavedCurriculum(SavedCurriculum):
    def state_dict(self):
        return {"time": self.time}


class HalfSavedHistory(HalfSavedCurriculum):
    history = ()

    def reset(self, seed=None, options=None):
        self.history = (*self.history, seed)
        return Walk.reset(self, seed=seed)

    def reward(self):
        return float(len(self.history))


class Unsavable(SavedCurriculum):
    def state_dict(self):
        return super().state_dict() | {"rows": (row for row in ())}


class Masked(Walk):
    """Each of two entries may take only the choice that the time picks. From `stuck` on, none."""

    def __init__(self, stuck=None):
        super().__init__()
        self.action_space, self.stuck = spaces.MultiDiscrete([2, 3]), stuck

    def action_masks(self):
        return np.concatenate([np.arange(n) == self.time % n for n in (2, 3)]) & (self.time != self.stuck)

    def step(self, action):
        assert action.tolist() == [self.time % 2, self.time % 3]
        return super().step(action)


class BatchedDrift(BatchedEnv):
    observation_space, action_space = spaces.Box(0, 4, (1,)), spaces.Discrete(2)
    max_episode_steps, reset_noise_size = 6, 0

    def initial_state(self, noise):
        return np.zeros((len(noise), 1), np.float32)

    def observe(self, state):
        return state

    def transition(self, state, action, noise):
        return state + 1, state[:, 0], state[:, 0] < 0
