import json
from contextlib import closing

import gymnasium
import numpy as np
import pytest
from gymnasium import wrappers

from ding_like.envs import BaseEnvManagerV2, DingEnvWrapper, VectorEnvManager, create_env_manager, create_game_manager
from ding_like.envs.single.effects import changed_by

HALVED = [{"type": "RescaleAction", "kwargs": {"min_action": -1.0, "max_action": 1.0}}]


def described(manager):
    with closing(manager):
        return json.loads(json.dumps(manager.description, allow_nan=False))


def from_config(**section):
    return described(create_env_manager(section, "collector"))


def halved_pendulum():
    return wrappers.RescaleAction(gymnasium.make("Pendulum-v1", g=3.0, render_mode="rgb_array"), -1.0, 1.0)


@pytest.mark.filterwarnings("ignore:.*precision lowered")
def test_one_env_has_one_description_however_it_is_built():
    section = {"env_id": "Pendulum-v1", "kwargs": {"g": 3.0}, "env_wrapper": HALVED}
    expected = {
        "env": "gymnasium.envs.classic_control.pendulum:PendulumEnv",
        "id": "Pendulum-v1",
        "kwargs": {"g": 3.0},
        "max_episode_steps": 200,
        "wrappers": [
            {
                "type": "gymnasium.wrappers.transform_action:RescaleAction",
                "kwargs": {"max_action": 1.0, "min_action": -1.0},
                "changes": ["actions"],
                "own": False,
            }
        ],
    }
    assert from_config(**section) == expected
    assert from_config(**section, type="pendulum", act_scale=True, manager={"type": "subprocess"}) == expected
    assert described(BaseEnvManagerV2([lambda: DingEnvWrapper(halved_pendulum())] * 2)) == expected
    for kind in (gymnasium.vector.SyncVectorEnv, gymnasium.vector.AsyncVectorEnv):
        assert described(VectorEnvManager(kind([halved_pendulum]))) == expected


def test_batched_envs_and_games_are_described_with_their_arguments():
    assert from_config(type="batched_pendulum", kwargs={"g": 2.0})["kwargs"]["g"] == 2.0
    pytest.importorskip("pettingzoo")
    game = described(create_game_manager({"env_id": "classic/rps-v2", "kwargs": {"max_cycles": 3}}, "collector"))
    assert game["env"].startswith("pettingzoo.classic.rps") and game["kwargs"]["max_cycles"] == 3
    assert all(not wrapper["changes"] for wrapper in game["wrappers"])


def test_a_wrapper_that_the_class_brings_is_the_envs_own():
    inner, outer = from_config(type="hidden_velocity_cartpole", env_wrapper=["FlattenObservation"])["wrappers"]
    assert (inner["own"], outer["own"]) == (True, False)


class Bonus(gymnasium.Wrapper):
    def reset(self, **options):
        self.steps = 0
        return self.env.reset(**options)

    def step(self, action):
        obs, reward, terminated, truncated, info = self.env.step(action)
        reward += abs(obs[0])
        return obs, reward, terminated, truncated, info


class Blinkers(gymnasium.Wrapper):
    def step(self, action):
        obs, reward, *rest = super().step(action)
        obs[1] = 0
        return obs, reward, *rest


class Mirror(gymnasium.Wrapper):
    def step(self, action):
        return self.env.step(1 - action)


class Twice(gymnasium.Wrapper):
    def step(self, action):
        for _ in range(2):
            result = self.env.step(action)
        return result


class Counting(gymnasium.Wrapper):
    def step(self, action):
        result = self.env.step(action)
        self.steps = 1
        return result


@pytest.mark.parametrize(
    ("wrap", "changes"),
    [
        (Bonus, ["rewards"]),
        (Blinkers, ["observations"]),
        (Mirror, ["actions"]),
        (Twice, ["observations", "actions", "rewards"]),
        (Counting, []),
        (wrappers.RecordEpisodeStatistics, []),
        (wrappers.NormalizeReward, ["rewards"]),
        (lambda env: wrappers.TransformObservation(env, np.sin, None), ["observations"]),
        (lambda env: wrappers.FrameStackObservation(env, 2), ["observations"]),
        (lambda env: wrappers.StickyAction(env, 0.1), ["actions"]),
    ],
)
def test_what_a_wrapper_changes(wrap, changes):
    assert changed_by(wrap(gymnasium.make("CartPole-v1"))) == changes
