"""A new kind of action needs a spec, a distribution and a model head, and nothing else. All three are in this file."""

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces
from torch import nn

from ding_like import load_policy
from ding_like.rl_utils.distributions import Distribution
from ding_like.spaces import ACTION_SPECS, ActionSpec, Scaling, action_spec
from tests.entry.support import refused, result_of, succeed, write_config
from tests.recipes.same_run import assert_same_run


class Product(Distribution):
    def __init__(self, parts):
        self.parts = parts

    def sample(self, noise):
        return {key: part.sample(noise[key]) for key, part in self.parts.items()}

    def mode(self):
        return {key: part.mode() for key, part in self.parts.items()}

    def log_prob(self, action):
        return sum(part.log_prob(action[key]) for key, part in self.parts.items())

    def entropy(self):
        return sum(part.entropy() for part in self.parts.values())


class DictSpec(ActionSpec):
    """On the policy's scale a dict of its parts' actions. In the env's units, their numbers side by side."""

    kind = head = "dict"

    def __init__(self, space):
        self.parts = parts = {key: action_spec(part) for key, part in space.items()}
        ends = np.cumsum([part.entries for part in parts.values()]).tolist()
        self.columns = {key: slice(end - parts[key].entries, end) for key, end in zip(parts, ends, strict=True)}
        scaling = Scaling(*np.hstack([[part.centre, part.radius, part.low, part.high] for part in parts.values()]))
        super().__init__(space, (ends[-1],), np.dtype(float), sum(part.size for part in parts.values()), scaling)

    def checked(self, actions):
        return {key: part.checked(actions[key]) for key, part in self.parts.items()}

    def scale(self, actions):
        scaled = [part.scale(actions[key]).reshape(-1, part.entries) for key, part in self.parts.items()]
        return np.concatenate(scaled, 1, dtype=self.dtype)

    def from_env(self, actions):
        return {key: part.from_env(actions[:, self.columns[key]]) for key, part in self.parts.items()}

    def unstack(self, actions):
        lists = [
            part.unstack(actions[:, self.columns[key]].astype(part.dtype).reshape(-1, *part.shape))
            for key, part in self.parts.items()
        ]
        return [dict(zip(self.parts, row, strict=True)) for row in zip(*lists, strict=True)]

    def pack(self, action):
        return np.concatenate([np.ravel(action[key]) for key in self.parts], dtype=self.dtype)

    def sample(self, rng, rows, mask=None):
        return {key: part.sample(rng, rows) for key, part in self.parts.items()}

    def noise(self, rng, rows):
        return {key: part.noise(rng, rows) for key, part in self.parts.items()}

    def distribution(self, logit):
        return Product({key: part.distribution(logit[key]) for key, part in self.parts.items()})

    def check_logit(self, logit, rows):
        for key, part in self.parts.items():
            part.check_logit(logit[key], rows)


class TwoHeads(nn.Module):
    def __init__(self, obs_shape, action_shape):
        super().__init__()
        self.layer, self.log_sigma = nn.Linear(obs_shape, action_shape + 1), nn.Parameter(torch.full((1,), -1.0))

    def forward(self, obs):
        gear, mu, value = self.layer(obs).split([3, 1, 1], 1)
        return {"gear": gear, "throttle": {"mu": mu, "sigma": self.log_sigma.exp().expand_as(mu)}}, value


class Hills(gymnasium.Env):
    """Uphill takes gear 1 and throttle 8, and downhill gear 3 and throttle 3. The best return is 5."""

    observation_space = spaces.Box(-1, 1, (1,))
    action_space = spaces.Dict(gear=spaces.Discrete(3, start=1), throttle=spaces.Box(0, 10, (1,)))

    def __init__(self):
        ACTION_SPECS.setdefault(spaces.Dict, DictSpec)  # For a worker process, which has run no fixture.

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self.observe(), {}

    def observe(self):
        self.uphill = self.time < 5 and bool(self.np_random.integers(2))
        return np.float32([1 if self.uphill else -1])

    def step(self, action):
        assert action in self.action_space and type(action["gear"]) is int
        gear, throttle = (1, 8) if self.uphill else (3, 3)
        reward = (action["gear"] == gear) - abs(float(action["throttle"][0]) - throttle) / 5
        self.time += 1
        return self.observe(), reward, self.time == 5, False, {}


def many_hills(num_envs):
    return gymnasium.vector.SyncVectorEnv([Hills] * num_envs)


CONFIG = {
    "version": 1,
    "exp_name": "run",
    "env": {"env_id": f"{__name__}:Hills", "collector_env_num": 4, "evaluator_env_num": 1, "n_evaluator_episode": 4},
    "policy": {
        "type": "ppo",
        "model": {"type": f"{__name__}:TwoHeads"},
        "discount_factor": 0.0,
        "collect": {"n_sample": 64},
        "learn": {"batch_size": 64, "epoch_per_collect": 4, "learning_rate": 0.03},
    },
    "runtime": {"executor": "eager"},
}


@pytest.fixture(autouse=True)
def registered(monkeypatch):
    monkeypatch.setitem(ACTION_SPECS, spaces.Dict, DictSpec)


def test_ppo_learns_both_parts_and_the_loaded_policy_acts_in_the_envs_units():
    succeed("train", write_config(CONFIG), "max_env_step=1920")
    policy = load_policy("run")
    uphill, downhill = policy(np.float32([1])), policy(np.float32([-1]))
    assert (uphill["gear"], downhill["gear"]) == (1, 3)
    assert [*uphill["throttle"], *downhill["throttle"]] == pytest.approx([8, 3], abs=0.7)
    assert result_of("run")["eval_value"] > 4


@pytest.mark.parametrize(
    "settings",
    [
        (),
        ("env.manager.type=subprocess", "env.collector_env_num=2"),
        pytest.param(("runtime.executor=compiled",), marks=pytest.mark.slow),
    ],
    ids=["base", "subprocess", "compiled"],
)
def test_a_run_resumes_exactly_in_the_middle_of_an_episode(settings, caplog):
    start = ("train", write_config(CONFIG), *settings)
    succeed(*start, "exp_name=alone", "max_env_step=192")
    succeed(*start, "exp_name=stopped", "max_env_step=64")
    succeed("resume", "stopped", "max_env_step=192")
    assert_same_run("alone", "stopped", 64)
    assert not result_of("stopped").get("inexact_resume") and "eagerly" not in caplog.text


def test_what_needs_another_kind_says_so():
    succeed("train", write_config(CONFIG), "max_env_step=1")
    assert "Export needs actions that are one array" in refused("export", "run", "--out", "policy.pt2")
    vector = "env.manager.type=vector", f"env.env_id={__name__}:many_hills", "exp_name=vector"
    assert "A vector env needs actions that are one array" in refused("train", write_config(CONFIG), *vector)
    assert "DQNPolicy needs discrete actions" in refused("train", "dqn", f"env.env_id={__name__}:Hills")
