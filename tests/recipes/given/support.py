"""Short runs in envs that are given as objects."""

import gymnasium
import numpy as np

from ding_like.config.compile import complete_config
from ding_like.config.files.sources import open_source
from ding_like.config.tree import merge
from ding_like.framework import Task
from ding_like.recipes import UserParts, train
from ding_like.recipes.given_envs import GivenEnvs

PPO = {
    "type": "ppo",
    "model": {"encoder_hidden_size_list": [4]},
    "learn": {"batch_size": 16, "epoch_per_collect": 1},
    "collect": {"n_sample": 16},
}


class Room(gymnasium.Env):
    """Is heated towards a target. Each episode is a little longer than the last, so a spare reset shows."""

    observation_space, action_space = gymnasium.spaces.Box(-99, 99, (2,)), gymnasium.spaces.Discrete(2)

    def __init__(self, target=1.0, grows=False):
        self.target, self.grows, self.leak = target, grows, 0.9
        self.resets = self.steps = self.closes = 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.resets += 1
        self.heat, self.left = self.np_random.random(), 5 + self.grows * self.resets
        return np.float32([self.heat, self.left]), {}

    def step(self, action):
        self.steps, self.left, self.heat = self.steps + 1, self.left - 1, self.leak * self.heat + int(action)
        return np.float32([self.heat, self.left]), -abs(self.heat - self.target), False, self.left == 0, {}

    def close(self):
        self.closes += 1


def make_room():
    return Room()


def config(given, name="run", steps=48, resume=False, policy=PPO, runtime=(), **env):
    section = merge({"n_evaluator_episode": 1} | given.section, env)
    runtime = {"executor": "eager", "threads": 1, "progress": False, "resume": resume, **dict(runtime)}
    tree = {"exp_name": name, "max_env_step": steps, "env": section, "policy": policy, "runtime": runtime}
    return complete_config(open_source(tree), spaces=given.spaces(section))


def learn(given, *arguments, **keywords):
    """Return the weights."""
    given = given if isinstance(given, GivenEnvs) else GivenEnvs(given)
    return train(config(given, *arguments, **keywords), UserParts(envs=given.source), Task()).model.state_dict()


def learn_in_a_cells_class(name, runtime):
    """The class cannot be imported, as one from a notebook cannot."""
    learn(type("Cell", (Room,), {"__module__": "__main__"}), name, runtime=runtime, kwargs={"target": 3.0})
