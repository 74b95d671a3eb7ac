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


class Effort(Reach):
    """Its rule reads an array, a nested number, and an entry that only some steps give. `form` is how it takes many."""

    def __init__(self, form="rows"):
        super().__init__()
        self.form = form

    def cost(self, info):
        return info["push"][..., 0] ** 2 + info["fees"]["toll"] + info.get("bump", 0.0)

    def compute_reward(self, achieved_goal, desired_goal, info):
        is_many = self.form == "rows" and achieved_goal.ndim == 2
        cost = np.array([self.cost(each) for each in info]) if is_many else self.cost(info)
        return super().compute_reward(achieved_goal, desired_goal, info) - cost

    def step(self, action):
        self.at, self.steps = np.clip(self.at + 0.4 * action, -1, 1), self.steps + 1
        info = {"push": action, "fees": {"toll": self.steps / 8}, "frame": np.zeros((64, 64))}
        info |= {"bump": 2.0} if self.steps == 4 else {}
        reward = float(self.compute_reward(self.at, self.goal, info))
        return self.observe(), reward, False, self.steps == 10, info
