"""Envs that need more than the plain path, given to an agent."""

import gymnasium
import numpy as np
import pytest

import ding_like
from ding_like.recipes.given_envs import GivenEnvs
from ding_like.utils.errors import ConfigError
from tests.entry.support import succeed
from tests.recipes.given.support import Room
from tests.recipes.same_run import differences

SMALL = {"n_steps": 16, "batch_size": 16, "n_epochs": 1, "net_arch": [4], "executor": "eager", "progress": False}


class Priced(Room):
    def __init__(self, prices=None, token=None):
        super().__init__()
        self.prices, self.token = np.ones(99) if prices is None else prices, token


def weights(env, **settings):
    return ding_like.PPO(env, **SMALL, **settings).learn(32).policy.model.state_dict()


@pytest.mark.parametrize("setting", [{"eval_freq": 100}, {"best": {"maximize": "return"}}, {"eval_episodes": 2}])
def test_settings_of_evaluation_are_refused_for_a_lone_instance(setting):
    with pytest.raises(ConfigError, match="Give a second one as eval_env="):
        ding_like.PPO(Room(), **setting)


def test_an_array_in_place_of_none_is_named_but_no_text_is():
    ding_like.PPO(Priced(np.arange(99.0)), exp_name="run", **SMALL).learn(16)
    succeed("eval", "run", "--episodes", 1)
    assert ding_like.load("run").learn(16).policy.update_count == 2
    assert "token" not in GivenEnvs(Priced(token="secret")).section["kwargs"]


def test_an_instance_is_not_copied_to_ray():
    with pytest.raises(ConfigError, match="this Room is built already"):
        weights(Room(), overrides={"runtime.collectors": 1})


@pytest.mark.slow
def test_a_class_that_no_worker_can_import_runs_in_spawned_workers():
    cell = type("Cell", (Room,), {"__module__": "__main__"})
    spawned = {"env.manager": {"type": "subprocess", "context": "spawn", "workers": 1}}
    keys = {"n_envs": 2, "eval_episodes": 0, "env_kwargs": {"target": 3.0}}
    assert differences(weights(Room, **keys), weights(cell, overrides=spawned, **keys)) == []


@pytest.mark.slow
def test_a_wrapped_vec_env_of_sb3_gives_true_final_observations():
    from stable_baselines3.common.vec_env import DummyVecEnv, VecFrameStack

    seen = []
    agent = ding_like.PPO(VecFrameStack(DummyVecEnv([Room] * 2), 2), **SMALL)
    agent.use(lambda ctx: seen.append(ctx.trajectories.arrays), after="collector")
    agent.learn(32).learn(32)
    for rows in seen:  # The steps that are left, in the older and in the newer frame.
        assert rows["truncated"].sum() == 6 and not rows["terminated"].any()
        assert (rows["next_obs"][rows["truncated"]][:, [1, 3]] == [1, 0]).all()
    assert (seen[1]["obs"][[0, 16], 3] == 4).all()  # 16 steps are three episodes and one step.


@pytest.mark.slow
def test_her_asks_an_env_in_a_worker_of_sb3_for_rewards():
    from stable_baselines3.common.envs import BitFlippingEnv
    from stable_baselines3.common.vec_env import SubprocVecEnv

    def bits():
        return gymnasium.wrappers.TimeLimit(BitFlippingEnv(4, max_steps=99), 4)

    her = {"policy.other.her.her_strategy": "future", "policy.nstep": 1}
    keys = {"learning_starts": 16, "batch_size": 8, "executor": "eager", "progress": False, "overrides": her}
    env = SubprocVecEnv([bits] * 2, "fork")
    assert ding_like.DQN(env, **keys).learn(64).policy.update_count
    env.close()
