"""A run goes on in the same live env, which the caller may have used meanwhile."""

import itertools
from functools import cache

import gymnasium
import numpy as np
import pytest

from ding_like.envs import BaseEnvManagerV2
from ding_like.framework import Task
from ding_like.recipes import UserParts, open_run
from ding_like.recipes.given_envs import GivenEnvs
from tests.recipes.given.support import Room, config, learn
from tests.recipes.same_run import differences


@pytest.fixture(autouse=True)
def quietly(caplog):
    yield
    assert [record.getMessage() for record in caplog.get_records("call") if record.levelname == "WARNING"] == []


class Days(Room):
    """No replay brings it back: each reset takes the next day."""

    def __init__(self):
        super().__init__()
        self.days = itertools.cycle([0.0, 1.0, 5.0])

    def reset(self, *, seed=None, options=None):
        self.target = next(self.days)
        return super().reset(seed=seed)


class Saving(Room):
    def state_dict(self):
        return {name: getattr(self, name) for name in ("heat", "left", "target")}

    def load_state_dict(self, state):
        vars(self).update(state)


class Remote(gymnasium.Env):
    """All its state is out of sight."""

    observation_space, action_space = Room.observation_space, Room.action_space

    def __init__(self):
        room = Room()
        self.reset, self.step = lambda seed=None, options=None: room.reset(seed=seed), lambda action: room.step(action)


def play(env):
    env.reset(seed=7)
    env.step(1)


@cache
def unbroken():
    return learn(Room(), "unbroken", 64)


@pytest.mark.parametrize(
    "keys", [{}, {"env_wrapper": [{"type": "FrameStackObservation", "kwargs": {"stack_size": 2}}]}]
)
def test_an_env_that_was_left_alone_goes_on_without_a_spare_reset_or_step(keys):
    whole, given = learn(alone := Days(), "whole", 64, **keys), GivenEnvs(env := Days())
    learn(given, steps=32, **keys)
    assert differences(whole, learn(given, steps=64, resume=True, **keys)) == []
    assert (env.steps, env.resets, env.closes) == (64, alone.resets, 0)


@pytest.mark.quick_cases(1)
@pytest.mark.parametrize("kind", [Room, Saving, Remote])
def test_an_env_that_was_played_in_replays_its_episode(kind):
    learn(given := GivenEnvs(env := kind()), steps=32)
    play(env)
    assert differences(unbroken(), learn(given, steps=64, resume=True)) == []


@pytest.mark.parametrize(("kind", "name"), [(Room, "leak"), (Saving, "target")])
def test_what_the_caller_has_set_stays(kind, name):
    learn(given := GivenEnvs(env := kind()), steps=32)
    play(env)
    setattr(env, name, 0.25)
    assert differences(unbroken(), learn(given, steps=64, resume=True)) and getattr(env, name) == 0.25


def test_what_the_caller_sets_outlasts_an_earlier_set_attr():
    given = GivenEnvs(env := Room())
    with open_run(config(given, steps=32), UserParts(envs=given), task := Task()) as pipeline:
        pipeline.parts["envs"].set_attr("leak", 0.7)
        task.run()
    assert env.leak == 0.7
    env.leak = 0.25
    learn(given, steps=64, resume=True)
    assert env.leak == 0.25


def test_a_new_instance_is_restored_from_the_snapshot():
    whole = learn(Room(grows=True), "whole", 64)
    learn(given := GivenEnvs(Room(grows=True)), steps=16)
    learn(given, steps=32, resume=True)
    assert differences(whole, learn(Room(grows=True), steps=64, resume=True)) == []


def test_a_new_instance_gets_what_the_caller_had_set_during_the_run():
    learn(given := GivenEnvs(env := Room()), steps=16)
    env.leak = 0.25
    learn(given, steps=32, resume=True)
    learn(new := Room(), steps=48, resume=True)
    assert new.leak == 0.25


def test_a_manager_stays_open_and_keeps_its_settings():
    given = GivenEnvs(envs := BaseEnvManagerV2([Room]))
    envs.set_attr("leak", 0.5)
    learn(given, steps=32)
    envs.set_attr("leak", 0.25)
    envs.advance(np.array([1]))
    learn(given, steps=64, resume=True)
    assert envs.get_attr("leak") == [0.25] and envs.get_attr("closes") == [0] and not envs.closed


def test_a_vector_env_that_saves_itself_goes_on_exactly():
    whole, given = (
        learn(gymnasium.make_vec("CartPole-v1", 2), "whole", 64),
        GivenEnvs(gymnasium.make_vec("CartPole-v1", 2)),
    )
    learn(given, steps=32)
    assert differences(whole, learn(given, steps=64, resume=True)) == []
