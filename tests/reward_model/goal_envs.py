"""Goal envs in Gymnasium's form."""

import gymnasium
import numpy as np
from gymnasium import spaces


class Reach(gymnasium.Env):
    """Move a point to within 0.1 of a goal in 10 steps. Each step away from it pays -1."""

    def __init__(self):
        box = spaces.Box(-1, 1, (2,), np.float64)
        self.observation_space = spaces.Dict(observation=box, achieved_goal=box, desired_goal=box)
        self.action_space = spaces.Box(-1, 1, (2,))

    def compute_reward(self, achieved_goal, desired_goal, info):
        return -(np.linalg.norm(achieved_goal - desired_goal, axis=-1) > 0.1).astype(float)

    def observe(self):
        return {"observation": self.at.copy(), "achieved_goal": self.at.copy(), "desired_goal": self.goal.copy()}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.at, self.goal = self.np_random.uniform(-1, 1, (2, 2))
        self.steps = 0
        return self.observe(), {}

    def step(self, action):
        self.at, self.steps = np.clip(self.at + 0.4 * action, -1, 1), self.steps + 1
        reward = float(self.compute_reward(self.at, self.goal, {}))
        return self.observe(), reward, reward == 0, self.steps == 10, {}


class Stay(Reach):
    """As Gymnasium-Robotics' arms do, it says that no goal ends an episode."""

    def compute_terminated(self, achieved_goal, desired_goal, info):
        return False


class OneAtATime(Reach):
    def compute_reward(self, achieved_goal, desired_goal, info):
        return -float(np.linalg.norm(achieved_goal - desired_goal) > 0.1)


class ReadsInfo(Reach):
    def compute_reward(self, achieved_goal, desired_goal, info):
        return np.array([each["paid"] for each in info])
