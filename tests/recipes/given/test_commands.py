"""The commands on a run whose env was an object."""

import json
from pathlib import Path

import gymnasium
import pytest

from ding_like.policy.checkpoint import read_checkpoint
from ding_like.recipes.given_envs import GivenEnvs
from tests.entry.support import refused, succeed
from tests.recipes.given.support import Room, learn
from tests.recipes.same_run import differences


def leaky():
    env = Room()
    env.leak = 0.5
    return env


def heavy():
    env = gymnasium.make("CartPole-v1")
    env.unwrapped.gravity = 20.0
    return env


def score(*overrides):
    return json.loads(succeed("eval", "run", "--episodes", 2, "--json", *overrides))["return_mean"]


@pytest.mark.quick_cases(1)
@pytest.mark.parametrize("give", [lambda: Room(3.0), lambda: lambda: Room(3.0), lambda: [Room(3.0), Room(3.0)]])
def test_commands_build_the_env_with_its_arguments(give):
    learn(given := GivenEnvs(give()), steps=16)
    learn(given, steps=32, resume=True)
    assert score() == score("env.kwargs.target=3") != score("env.kwargs.target=1")
    assert "collector" in succeed("show", "run")
    succeed("collect", "run", "--steps", 5, "--out", "log")


@pytest.mark.quick_cases(1)
@pytest.mark.parametrize(
    ("give", "words"),
    [
        (leaky, "that had another leak"),
        (heavy, "that had another gravity"),
        (lambda: lambda: heavy(), "that had another gravity"),
        (lambda: gymnasium.wrappers.ClipReward(Room(), -1, 0), "that had the wrappers [ClipReward("),
        (lambda: type("Local", (Room,), {}), "add env.env_id=module:Name"),
    ],
)
def test_eval_refuses_to_guess(give, words):
    learn(give(), steps=16)
    assert words in refused("eval", "run")


@pytest.mark.quick_cases(1)
@pytest.mark.parametrize("give", [lambda: Room(3.0), lambda: lambda: gymnasium.make("CartPole-v1")])
def test_resume_continues_as_the_object_would_have(give):
    whole = learn(give(), "whole", 48)
    learn(give(), steps=16)
    succeed("resume", "run", "max_env_step=48")
    assert differences(whole, read_checkpoint(Path("run/ckpt/final.pth.tar"))["model"]) == []


@pytest.mark.quick_cases(1)
@pytest.mark.parametrize(
    ("give", "words"),
    [
        (lambda: [leaky()], "another leak. Give it again: ding_like.load('run', env).learn()"),
        (lambda: [Room, leaky()], "evaluator had an env that was given in Python"),
        (lambda: [type("Local", (Room,), {})], "load(RUN, env, exp_name=RUN), add any middleware again"),
    ],
)
def test_resume_refuses_to_guess(give, words):
    learn(GivenEnvs(*give()), steps=16)
    assert words in refused("resume", "run", "max_env_step=48")
