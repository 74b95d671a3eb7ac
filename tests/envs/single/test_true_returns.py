"""The return that is reported is the env's own, whatever wrappers make of its rewards and its ends."""

from contextlib import closing
from functools import partial

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces, wrappers
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv

from ding_like.envs import BaseEnvManagerV2, DingEnvWrapper, SubprocessEnvManagerV2, VectorEnvManager
from ding_like.rollout import evaluate


class Arcade(gymnasium.Env):
    """Pays 7 at each of 6 steps, and takes a life at every second."""

    observation_space, action_space = spaces.Box(0, 99, (1,)), spaces.Discrete(2)

    def __init__(self, steps=6):
        self.steps = steps

    def reset(self, seed=None, options=None):
        self.time = 0
        return np.float32([0]), {}

    def step(self, action):
        self.time += 1
        return np.float32([self.time]), 7.0, self.time == self.steps, False, {}


class Scorekeeper(gymnasium.Wrapper):
    """A recorder of no known make."""

    def reset(self, **options):
        self.paid = []
        return self.env.reset(**options)

    def step(self, action):
        obs, reward, terminated, truncated, info = self.env.step(action)
        self.paid.append(reward)
        if terminated or truncated:
            info["episode"] = {"r": sum(self.paid), "l": len(self.paid)}
        return obs, reward, terminated, truncated, info


class Lives(gymnasium.Wrapper):
    goes_on = False

    def reset(self, **options):
        goes_on, self.goes_on = self.goes_on, False
        return (self.obs, {}) if goes_on else self.env.reset(**options)

    def step(self, action):
        self.obs, reward, terminated, truncated, info = self.env.step(action)
        self.goes_on = self.obs[0] % 2 == 0 and not terminated
        return self.obs, reward, terminated or self.goes_on, truncated, info


class GivesUp(Lives):
    """Ends an episode early for good."""

    def reset(self, **options):
        return self.env.reset(**options)


def clipped(env):
    return wrappers.ClipReward(env, -1, 1)


def recorded(**options):
    return wrappers.RecordEpisodeStatistics(Arcade(), **options)


ENVS = {
    "clipped": (lambda: clipped(recorded()), 42, 6),
    "own key": (lambda: clipped(recorded(stats_key="stats")), 42, 6),
    "cut outside": (lambda: wrappers.TimeLimit(clipped(recorded()), 3), 21, 3),
    "lives": (lambda: clipped(Lives(recorded())), 42, 6),
    "own recorder": (lambda: clipped(Lives(Scorekeeper(Arcade()))), 42, 6),
    "ended outside": (lambda: clipped(GivesUp(recorded())), 14, 2),
    "no recorder": (lambda: clipped(Arcade()), 6, 6),
    "normalised": (lambda: wrappers.NormalizeReward(Arcade()), 42, 6),
}
MANAGERS = {
    "plain": lambda build: BaseEnvManagerV2([build] * 2),
    "ding": lambda build: BaseEnvManagerV2([lambda: DingEnvWrapper(build())] * 2),
    "workers": lambda build: SubprocessEnvManagerV2([build] * 2, {"workers": 1}),
    "sync": lambda build: VectorEnvManager(SyncVectorEnv([build] * 2)),
    "async": lambda build: VectorEnvManager(AsyncVectorEnv([build])),
}


def scored(manager, step_cap=100):
    with closing(manager):
        manager.seed(0)
        played = evaluate(manager, lambda obs: {"action": np.zeros(len(obs), np.int64)}, 4, step_cap, 0)
    return [(episode.return_, episode.length) for episode in played.episodes]


@pytest.mark.parametrize("manager", MANAGERS)
@pytest.mark.parametrize("name", ENVS)
def test_the_return_is_that_of_the_whole_unchanged_episode(name, manager):
    build, total, length = ENVS[name]
    envs = MANAGERS[manager](build)
    if (name, manager) == ("normalised", "async"):  # Nothing can be put beneath a wrapper in Gymnasium's workers.
        with closing(envs):
            assert "policy.reward_norm" in envs.hazards[0].hint
    else:
        assert not envs.hazards and scored(envs) == [(total, length)] * 4


@pytest.mark.parametrize("mode", [AutoresetMode.NEXT_STEP, AutoresetMode.SAME_STEP])
def test_vector_wrappers_do_not_hide_it(mode):
    def envs():
        return SyncVectorEnv([Arcade, partial(Arcade, 4)], autoreset_mode=mode)

    for env in (
        wrappers.vector.ClipReward(wrappers.vector.RecordEpisodeStatistics(envs()), -1, 1),
        wrappers.vector.NormalizeReward(envs()),
    ):
        assert sorted(scored(VectorEnvManager(env))) == [(28, 4), (28, 4), (42, 6), (42, 6)]


def test_the_learner_still_gets_the_wrapped_rewards_and_ends(build):
    envs = build(ENVS["lives"][0])
    steps = [envs.advance(np.zeros(1, np.int64)) for _ in range(6)]
    assert [(step.reward[0], step.terminated[0]) for step in steps] == [(1, False), (1, True)] * 3


def test_a_game_of_endless_lives_is_cut_at_the_cap():
    envs = BaseEnvManagerV2([lambda: clipped(Lives(wrappers.RecordEpisodeStatistics(Arcade(-1))))])
    assert [total for total, _ in scored(envs, step_cap=10)] == [70] * 4
