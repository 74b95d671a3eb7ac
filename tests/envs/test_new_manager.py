"""A kind of env that the library has never seen, defined and registered in this file alone."""

import json
from pathlib import Path

import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete

from ding_like.envs import EnvInfo, VecEnv, create_env_manager
from ding_like.envs.faults import InvalidObservationError, NonFiniteError
from ding_like.utils import ENV_MANAGER_REGISTRY, CheckpointError, ConfigError, EnvError
from ding_like.utils.storage import pack, unpack
from tests.entry.support import TINY, TINY_PPO, refused, succeed, write_config
from tests.envs.support import play


class Coins(VecEnv):
    """Each env shows a coin, and pays 1 for calling it, until the fifth call."""

    kind = "coins"

    def __init__(self, env_cfg, role, count):
        super().__init__(count, env_cfg.get("manager"))
        self.fault = env_cfg.get("kwargs", {}).get("fault")
        self.coins, self.time = np.zeros((count, 6), np.int64), np.zeros(count, np.int64)
        self.closes = 0

    def _describe(self):
        return EnvInfo(Box(-1, 1, (1,)), Discrete(2), max_episode_steps=5)

    def _reset(self, indices):
        for index in indices:
            self.coins[index], self.time[index] = np.random.default_rng(self.seeds.next(index)).integers(2, size=6), 0
        return self.shown()

    def _step(self, actions, active):
        reward = (actions == (self.shown()[:, 0] > 0)).astype(float)
        self.time += 1 if active is None else active
        obs = self.shown()
        if self.fault and self.time[1] == 2:
            obs = {"nan": np.array([[0], [np.nan]]), "shape": obs[:1]}[self.fault]
        return self._record(obs, reward, np.zeros(self.env_num, bool), self.time == 5, active)

    def _save(self):
        return {"coins": self.coins.copy(), "time": self.time.copy()}

    def _load(self, state):
        if state["coins"].shape != self.coins.shape:
            return "it has another number of coins"
        self.coins, self.time = state["coins"].copy(), state["time"].copy()

    def _close(self):
        self.closes += 1

    def shown(self):
        return 2.0 * np.take_along_axis(self.coins, self.time[:, None], 1) - 1


@pytest.fixture(autouse=True)
def registered(monkeypatch):
    monkeypatch.setattr(ENV_MANAGER_REGISTRY, "_entries", dict(ENV_MANAGER_REGISTRY._entries))
    ENV_MANAGER_REGISTRY.register("coins")(Coins)


ENV = {
    "env_id": "Coins",
    "manager": {"type": "coins"},
    "collector_env_num": 2,
    "evaluator_env_num": 2,
    "n_evaluator_episode": 3,
}


def launched(**kwargs):
    envs = create_env_manager(ENV | {"kwargs": kwargs}, "collector")
    envs.seed(0)
    envs.launch()
    return envs


def episodes(run):
    rows = map(json.loads, Path(run, "metrics.jsonl").read_text().splitlines())
    return [(row["env_step"], row["episode_return"], row["episode_length"]) for row in rows if row["kind"] == "episode"]


@pytest.mark.parametrize("base", [TINY, TINY_PPO], ids=["dqn", "ppo"])
def test_a_config_trains_evaluates_and_resumes_with_it(base):
    config = write_config(base, env=ENV, max_env_step=320, runtime={"executor": "eager"})
    settings = "policy.learn.learning_rate=0.05", "policy.discount_factor=0.1"
    succeed("train", config, *settings)
    succeed("train", config, *settings, "exp_name=halves", "max_env_step=48")  # Four steps into an episode.
    succeed("resume", "halves", "max_env_step=320")
    assert episodes("halves") == episodes("run") and len(episodes("run")) == 64
    score = json.loads(succeed("eval", "halves/ckpt/final.pth.tar", "--json", "--episodes", 7).splitlines()[-1])
    assert score["return_mean"] == 5  # Guessing earns 2.5.


def test_check_passes_it():
    report = json.loads(succeed("check", write_config(env=ENV), "--steps", 40, "--json").splitlines()[-1])
    assert (report["faults"], report["episodes"]) == (0, 16)


def test_the_root_counts_pauses_cuts_and_restarts():
    envs = launched()
    first = envs.observations
    for _ in range(2):
        envs.advance((envs.observations[:, 0] > 0).astype(np.int64))
    step = envs.advance((envs.observations[:, 0] > 0).astype(np.int64), np.array([True, False]))
    assert (step.reward.tolist(), envs.episode_steps.tolist()) == ([1, 0], [3, 2])
    assert (envs.cut(1), envs.episode_ids.tolist()) == ((1, 2.0, 2, {}), [0, 2])
    coins = envs.coins.copy()
    envs.restart()
    assert (envs.observations == first).all() and (envs.coins == coins).all(1).tolist() == [True, False]
    assert envs.description["env"].endswith(":Coins") and envs.max_episode_steps == 5


@pytest.mark.parametrize("steps", [0, 3, 5, 12])
def test_a_snapshot_at_any_step_continues_exactly(steps):
    envs, other = launched(), create_env_manager(ENV, "collector")
    play(envs, steps)
    other.load_state_dict(unpack(pack(envs.state_dict())))
    np.testing.assert_equal(play(other, 11), play(envs, 11))
    assert other.inexact == []


def test_a_state_that_does_not_fit_begins_new_episodes_and_another_kind_is_refused():
    envs = launched()
    play(envs, 2)
    state = envs.state_dict()
    state["own"]["coins"] = np.zeros((2, 3))
    envs.load_state_dict(state)
    assert envs.inexact == ["The coins env was reset, because it has another number of coins."]
    assert (envs.episode_ids.tolist(), envs.episode_steps.tolist()) == ([2, 3], [0, 0])
    with pytest.raises(CheckpointError, match="from coins envs, but these are single envs"):
        create_env_manager({"env_id": "CartPole-v1", "collector_env_num": 2}, "collector").load_state_dict(state)


@pytest.mark.parametrize(
    ("fault", "kind", "words"),
    [
        ("nan", NonFiniteError, r"Env 1, at step 2 \(step 2 of its episode\), .* obs holds NaN"),
        ("shape", InvalidObservationError, r"The coins env, at step 2, .* must have shape \(2, 1\)"),
        ("other", EnvError, "The coins env, at step 2, raised KeyError"),
    ],
)
def test_its_faults_are_placed_and_close_it(fault, kind, words):
    envs = launched(fault=fault)
    with pytest.raises(kind, match=words):
        play(envs, 3)
    assert (envs.closed, envs.closes) == (True, 1)


def test_a_step_that_skips_the_record_or_its_active_flags_is_told_so():
    columns = np.zeros((2, 1)), np.zeros(2), np.zeros(2, bool), np.zeros(2, bool)
    plain, forgetful = launched(), launched()
    plain._step, forgetful._step = lambda *_: columns, lambda *_: forgetful._record(*columns)
    with pytest.raises(EnvError, match=r"must return self\._record"):
        play(plain, 1)
    with pytest.raises(EnvError, match="'active'"):
        play(forgetful, 1)


def test_a_wrong_name_or_result_is_refused():
    assert "coins" in refused("train", write_config(), "env.manager.type=coin")
    ENV_MANAGER_REGISTRY.register("list")(lambda env_cfg, role, count: [])
    with pytest.raises(ConfigError, match=r"built a list\. Subclass ding_like\.envs\.VecEnv"):
        create_env_manager({"manager": {"type": "list"}}, "collector")
