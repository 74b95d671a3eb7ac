"""Small offline policies, stub networks and batches."""

import numpy as np
import torch
from gymnasium import spaces
from torch import nn

from ding_like.config.tree import put
from ding_like.utils import POLICY_REGISTRY, Batch

STATE, UNIT = spaces.Box(-np.inf, np.inf, (1,), np.float32), spaces.Box(-1, 1, (1,), np.float32)


def make(name, actions=UNIT, observations=STATE, width=32, model=None, settings=(), **learn):
    """A bound policy whose networks have two layers of `width`, and which sees its observations as they are."""
    torch.manual_seed(0)
    kind = POLICY_REGISTRY.get(name)
    cfg = {"version": 1, "obs_norm": False, "learn": learn}
    cfg |= {key: [width, width] for key in kind.Config.model_fields if key.endswith("hidden_size_list")}
    parts = {"mopp": ("actor", "critic", "dynamics"), "discrete_cql": ("encoder",)}.get(name, ("actor", "critic"))
    sizes = {f"{part}_hidden_size_list": [width, width] for part in parts}
    cfg["model"] = kind.complete_model_config(sizes, observations, actions)
    for key, value in dict(settings).items():
        put(cfg, tuple(key.split(".")), value)
    policy = kind(cfg, model)
    policy.bind(observations, actions)
    return policy


def column(values):
    return np.asarray(values, np.float32).reshape(len(values), -1)


def steps(action, reward=0.0, obs=0.0, next_obs=0.0, terminated=True, **more):
    """Transitions with these actions. Any other argument is one value for all, or one for each."""
    rows = len(action)

    def each(value):
        return np.broadcast_to(value, (rows, *np.shape(value)[1:])).copy()

    columns = {"obs": column(each(obs)), "action": column(action), "next_obs": column(each(next_obs))}
    return Batch(columns, reward=each(reward), terminated=each(terminated), truncated=each(False), **more)


def action_of(policy, obs=0.0):
    return float(policy.exploit(column([obs]))["action"][0, 0])


class Formula(nn.Module):
    """Stands in for a network. Its one parameter lets an optimiser take it, and changes nothing."""

    def __init__(self, function):
        super().__init__()
        self.function, self.idle = function, nn.Parameter(torch.zeros(()))

    def forward(self, *inputs):
        output = self.function(*inputs)
        if isinstance(output, tuple | list):
            return type(output)(each + 0 * self.idle for each in output)
        return output + 0 * self.idle


class Level(nn.Module):
    """An actor whose action, before squashing, is one learned number. With `sigma` it is a Gaussian's mean."""

    def __init__(self, start=0.0, sigma=None):
        super().__init__()
        self.level, self.sigma = nn.Parameter(torch.tensor([start])), sigma

    def forward(self, obs):
        mu = self.level.expand(len(obs), 1)
        return mu.tanh() if self.sigma is None else (mu, torch.full_like(mu, self.sigma))


def with_critic(actor, function):
    return nn.ModuleDict({"actor": actor, "critic": Formula(function)})


def falling(rate, updates):
    return {"start": rate, "end": 0, "decay": updates}


def train(policy, batches, updates):
    """`batches` is one batch, or a function that draws one. Returns the last metrics."""
    for update in range(updates):
        policy.set_env_step(update)
        output = policy.learn(batches() if callable(batches) else batches)
    return output
