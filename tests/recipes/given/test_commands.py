"""The commands on a run whose env was an object."""

import json

import gymnasium
import pytest

from ding_like.recipes.given_envs import GivenEnvs
from tests.entry.support import refused, succeed
from tests.recipes.given.support import Room, learn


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
