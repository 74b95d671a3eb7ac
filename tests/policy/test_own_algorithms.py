"""A user's algorithm, written against the declared interface or against that of release 0.1.0."""

import importlib
from typing import ClassVar

import numpy as np
import pytest
import torch
from torch import nn

import ding_like
from ding_like.config import load_config
from ding_like.policy import Policy
from ding_like.policy.acting import Explorer, has_stock_noise
from ding_like.policy.actors import Actor, EpsilonGreedy
from ding_like.policy.optim import Adam, frozen_copy
from ding_like.recipes import train
from ding_like.utils import POLICY_REGISTRY
from ding_like.utils.errors import ConfigError, PipelineError
from tests.policy.support import ACTIONS, MASKED

ROWS = 4000
OBS = {"observation": np.zeros((ROWS, 3), np.float32), "action_mask": np.tile(np.int8([1, 1, 0]), (ROWS, 1))}


class Fixed(Policy):
    """Its logits are log(1, 3, 100), and the mask of `OBS` rules the last one out."""

    def build(self):
        self.model.bias.data = torch.tensor([1.0, 3.0, 100.0]).log()
        self.optimizer = Adam(self.model.parameters(), 0.1)

    def check_model(self, obs):
        self.model(obs)

    def network_output(self, obs):
        return {"logit": self.model(self.preprocess(obs))}


def built(kind=Fixed, **declared):
    policy = type("Own", (kind,), declared)({}, nn.Linear(3, 3))
    policy.bind(MASKED, ACTIONS["discrete"])
    return policy


def shares(output):
    return np.bincount(output["action"], minlength=3) / ROWS


def test_the_default_actor_draws_from_the_legal_logits():
    policy = built()
    assert shares(policy.explore(OBS)) == pytest.approx([0.25, 0.75, 0], abs=0.02)
    assert shares(policy.exploit(OBS)).tolist() == [0, 1, 0]
    with pytest.raises(TypeError, match="temperature"):
        policy.explore(OBS, temperature=2.0)


def test_declaring_epsilon_greedy_acting_asks_for_eps():
    policy = built(acting=EpsilonGreedy())
    assert shares(policy.explore(OBS, eps=0.2)) == pytest.approx([0.1, 0.9, 0], abs=0.02)
    for without in ({}, {"eps": None}):
        with pytest.raises(PipelineError, match="Own explores with `eps`"):
            policy.explore(OBS, **without)


def test_an_own_actor_draws_at_each_step():
    class Counting(Actor):
        draws = 0

        def inputs(self, actions, rng, rows):
            self.draws += 1
            return (np.full(rows, self.draws % 2),)

        def explore(self, actions, output, legal, choice):
            return {"action": choice}

    policy = built(acting=Counting())
    act = Explorer(policy, ROWS).begin(3, {})
    assert not has_stock_noise(policy) and policy.acting.draws == 0
    assert [act(OBS)["action"][0] for _ in range(3)] == [1, 0, 1]


def test_parts_decide_what_a_checkpoint_keeps_whatever_their_names():
    class WithMore(Fixed):
        parts: ClassVar = {"slow_copy": "training", "critic": "warm_start"}
        companions = ("encoder",)

        def build(self):
            super().build()
            self.slow_copy, self.target_encoder = frozen_copy(self.model), nn.Linear(1, 1)
            self.critic, self.encoder, self.actor = nn.Linear(3, 1), nn.Linear(3, 3), nn.Linear(2, 2)

    state = built(WithMore).eval_mode.state_dict()
    assert {"model", "critic", "encoder"} <= state.keys() and not {"slow_copy", "optimizer"} & state.keys()
    assert {key.partition(".")[0] for key in state["others"]} == {"target_encoder", "actor"}


def test_one_envs_shapes_do_not_become_an_algorithms_defaults():
    defaults = {"dueling": False}
    kind = type("Own", (Fixed,), {"default_model": "dqn", "model_defaults": lambda actions: defaults})
    assert kind.complete_model_config({}, MASKED, ACTIONS["discrete"])["action_shape"] == 3
    assert defaults == {"dueling": False}


def test_an_algorithm_without_a_default_model_asks_for_one():
    with pytest.raises(ConfigError, match="Fixed has no default_model"):
        Fixed({"model": {"obs_shape": 3, "action_shape": 3}})


def test_the_released_tutorials_algorithm_learns_and_resumes(monkeypatch):
    monkeypatch.setattr(POLICY_REGISTRY, "_entries", dict(POLICY_REGISTRY._entries))
    importlib.import_module("tests.policy.munchausen")
    learn = {"learning_rate": 0.01, "temperature": 0.1, "update_per_collect": 4, "batch_size": 16}
    cfg = {
        "exp_name": "run",
        "env": {"env_id": "tests.policy.tasks:Doors", "collector_env_num": 8, "n_evaluator_episode": 0},
        "policy": {"type": "munchausen", "model": {"encoder_hidden_size_list": [16]}, "learn": learn},
        "runtime": {"executor": "eager", "progress": False},
    }
    first = train(load_config(cfg, ["max_env_step=80"])).update_count
    assert 0 < first < train(load_config(cfg, ["max_env_step=240", "runtime.resume=true"])).update_count
    act = ding_like.load_policy("run")
    assert [act({"observation": [room], "action_mask": [room, 1 - room, 1]}) for room in (0, 1)] == [6, 7]
