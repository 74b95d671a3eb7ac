"""An action mask in the info is found on a probe env."""

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

from ding_like.envs import BaseEnvManagerV2, DingEnvWrapper, create_env_manager, make_env
from ding_like.envs.factory import probe_spaces
from ding_like.envs.single.adapter import as_gymnasium_env, episode_limit

BUILT = []


class Gates(gymnasium.Env):
    observation_space, action_space = spaces.Box(0, 1, (1,)), spaces.Discrete(3)

    def __init__(self, masked=True):
        self.info, self.calls = {"action_mask": np.array([1, 0, 1], np.int8)} if masked else {}, []
        self.drawn = np.random.random()
        BUILT.append(self)

    def reset(self, *, seed=None, options=None):
        self.calls.append("reset")
        return np.zeros(1, np.float32), self.info

    def step(self, action):
        return np.zeros(1, np.float32), 0.0, False, False, self.info

    def close(self):
        self.calls.append("close")


CFG = {"env_id": f"{__name__}:Gates", "collector_env_num": 2}


def launched(cfg):
    BUILT.clear()
    envs = create_env_manager(cfg, "collector")
    envs.seed(0)
    envs.launch()
    return envs


@pytest.mark.parametrize("manager", ["base", "subprocess"])
def test_a_config_needs_no_key(manager):
    envs = launched(cfg := {**CFG, "manager": {"type": manager}})
    assert envs.advance(np.zeros(2, np.int64)).next_obs["action_mask"].tolist() == [[1, 0, 1]] * 2
    assert probe_spaces(cfg)[0] == make_env(cfg).observation_space == envs.observation_space
    envs.close()


@pytest.mark.parametrize("masked", [True, False])
def test_the_envs_that_train_are_as_if_nobody_had_looked(masked):
    cfg = {**CFG, "kwargs": {"masked": masked}}
    told = launched({**cfg, "mask_in_info": masked})
    expected = [(env.calls, env.drawn) for env in BUILT]
    assert launched(cfg).observation_space == told.observation_space
    assert BUILT[0].calls == ["reset", "close"] and [(env.calls, env.drawn) for env in BUILT[1:]] == expected


def test_the_key_overrides_it():
    assert launched({**CFG, "mask_in_info": False}).observation_space == Gates.observation_space


def test_the_wrapper_finds_it_for_an_id(monkeypatch):
    monkeypatch.setitem(gymnasium.registry, "Gates-v0", gymnasium.envs.registration.EnvSpec("Gates-v0", Gates))
    assert DingEnvWrapper(cfg={"env_id": "Gates-v0"}).reset()["action_mask"].tolist() == [1, 0, 1]


def test_a_time_limit_counts_outside_a_base_env_as_well_as_inside():
    class Own(DingEnvWrapper):
        def step(self, action):
            return super().step(action)

    env = as_gymnasium_env(Own(gymnasium.make("CartPole-v1")))
    assert [episode_limit(gymnasium.wrappers.TimeLimit(env, limit)) for limit in (7, 900)] == [7, 500]


def test_a_wrapper_subclass_that_adds_only_action_masks_is_asked():
    class Own(DingEnvWrapper):
        def action_masks(self):
            return [0, 1, 0]

    envs = BaseEnvManagerV2([lambda: Own(Gates(masked=False))])
    envs.launch()
    assert envs.observations["action_mask"].tolist() == [[0, 1, 0]]
