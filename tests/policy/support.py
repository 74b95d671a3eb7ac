"""Small policies, networks and batches."""

import numpy as np
import torch
from gymnasium import spaces
from torch import nn

from ding_like.policy import DQNPolicy, PPOPolicy, SACPolicy
from ding_like.utils import POLICY_REGISTRY, Batch

VECTOR = spaces.Box(-np.inf, np.inf, (3,), np.float32)
CHOICE, BOX = spaces.Discrete(2), spaces.Box(-1, 1, (2,), np.float32)
MASKED = spaces.Dict({"observation": VECTOR, "action_mask": spaces.MultiBinary(3)})
ACTIONS = {"discrete": spaces.Discrete(3), "continuous": BOX, "multi_discrete": spaces.MultiDiscrete([2, 3])}
SMALL = {
    DQNPolicy: {"encoder_hidden_size_list": [8]},
    PPOPolicy: {"encoder_hidden_size_list": [8], "actor_head_hidden_size": 8, "critic_head_hidden_size": 8},
    SACPolicy: {"actor_head_hidden_size": 8, "critic_head_hidden_size": 8},
}
ALGORITHMS = {
    "dqn": (DQNPolicy, CHOICE),
    "ppo": (PPOPolicy, CHOICE),
    "ppo_box": (PPOPolicy, BOX),
    "sac": (SACPolicy, BOX),
}


def make(name, model=None, observations=VECTOR, actions=None, arguments=(), **cfg):
    """A bound policy, with a small stock model of these `arguments` unless one is given."""
    kind, usual_actions = ALGORITHMS[name]
    actions = usual_actions if actions is None else actions
    if model is None:
        cfg["model"] = kind.complete_model_config(SMALL[kind] | dict(arguments), observations, actions)
    policy = kind({"version": 1, **cfg}, model)
    policy.bind(observations, actions)
    return policy


def bound(name, kind=None):
    """Any registered algorithm with its default settings, for a kind of action. Discrete ones are masked."""
    algorithm = POLICY_REGISTRY.get(name)
    kind = kind or algorithm.action_kinds[0]
    observations = MASKED if kind == "discrete" else VECTOR
    policy = algorithm({"model": algorithm.complete_model_config({}, observations, ACTIONS[kind])})
    policy.bind(observations, ACTIONS[kind])
    return policy


def explore(policy, obs):
    return policy.explore(obs, **({"eps": 0.5} if policy.epsilon_greedy else {}))


def collected(policy, rows=12, seed=0, centre=0.0):
    """Random steps in VECTOR with the policy's own actions, ready to learn from."""
    rng = np.random.default_rng(seed)
    obs, next_obs = rng.normal(centre, size=(2, rows, 3)).astype(np.float32)
    output, step = explore(policy, obs), np.arange(rows)
    batch = Batch(
        {key: output[key] for key in policy.data_spec.recorded},
        obs=obs,
        next_obs=next_obs,
        reward=rng.normal(1, 2, rows),
        terminated=step % 7 == 2,
        truncated=step % 7 == 5,
    )
    return policy.collect_mode.get_train_sample(batch)


def assert_same_weights(first, second, atol=2e-5):
    torch.testing.assert_close(first.state_dict(), second.state_dict(), rtol=0, atol=atol)


def perturb(module):
    with torch.no_grad():
        for parameter in module.parameters():
            parameter.add_(0.3 * torch.randn_like(parameter))


class Net(nn.Module):
    """Three features in, and whatever `form` makes of two logits, two deviations and a value [B, 1] out."""

    def __init__(self, form):
        super().__init__()
        self.form, self.layer, self.log_sigma = form, nn.Linear(3, 3), nn.Parameter(torch.zeros(2))

    def forward(self, obs):
        output = self.layer(obs)
        return self.form(output[:, :2], self.log_sigma.exp(), output[:, 2:])


class Critic(nn.Module):
    def __init__(self, form=lambda first, second: [first, second]):
        super().__init__()
        self.form, self.layer = form, nn.Linear(5, 2)

    def forward(self, obs, action):
        return self.form(*self.layer(torch.cat([obs, action], 1)).chunk(2, 1))


def actor_critic(actor=lambda mu, sigma, _: (mu, sigma), critic=None):
    return nn.ModuleDict({"actor": Net(actor), "critic": Critic() if critic is None else Critic(critic)})


class OwnQ(nn.Module):
    """A model that a config can name."""

    def __init__(self, obs_shape, action_shape, width=4, activation=None):
        super().__init__()
        self.layers = nn.Sequential(
            nn.Linear(obs_shape, width), activation or nn.Tanh(), nn.Linear(width, action_shape)
        )

    def forward(self, obs):
        return self.layers(obs)
