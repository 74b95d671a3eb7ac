"""Recurrent policies through the command line: learning, loading, scoring and resuming."""

import json

import numpy as np
import pytest

import ding_like
from ding_like.config import load_config
from ding_like.envs import create_env_manager
from ding_like.framework.middleware import StepCollector
from ding_like.recipes import train
from tests.entry.support import command, entries_named, snapshot_of, succeed, write_config
from tests.framework.support import policy_for, run
from tests.policy.runs import config
from tests.recipes.same_run import assert_same_run, assert_stopped_mid_episode

NAMES = ["r2d2", pytest.param("recurrent_ppo", marks=pytest.mark.slow)]


def recall_score(name, *overrides):
    settings = config(name, "tests.policy.tasks:Recall", 1200 if name == "r2d2" else 2400, {"start": 0.01, "end": 0})
    # R2D2's burn-in is longer than an episode.
    shape = ["policy.burnin_step=5", "policy.collect.n_sample=1"] if name == "r2d2" else []
    train(load_config(settings, [*shape, "policy.discount_factor=0.9", *overrides]))
    return json.loads(succeed("eval", "run", "env.evaluator_env_num=3", "--episodes", 100, "--json"))["return_mean"]


@pytest.mark.slow
@pytest.mark.parametrize("name", NAMES)
def test_a_policy_recalls_a_cue_also_once_it_is_loaded(name):
    assert recall_score(name) == 1
    act = ding_like.load_policy("run/ckpt/final.pth.tar")
    first = act.policy.exploit(np.float32([[1]]))["next_state"]
    for cue in (1, -1, -1, 1):
        act.reset()
        assert [act([obs]) for obs in (cue, 0, 0)][-1] == (cue > 0)
    act.reset()
    act([1])
    assert (act._memory.state == first).all()


@pytest.mark.parametrize("name", NAMES)
def test_without_memory_it_guesses(name):
    assert recall_score(name, "policy.model.lstm_type=null", "max_env_step=600") < 0.7


@pytest.mark.parametrize("name", [*NAMES, pytest.param("impala", marks=pytest.mark.slow)])
def test_a_run_resumes_in_mid_episode_with_the_same_bits(name):
    settings = config(name, None, 384, 1e-3) | {
        "middleware": [{"use": "my_middleware:interrupt", "after": "collector"}]
    }
    settings["env"] = {"type": "hidden_velocity_cartpole", "collector_env_num": 4, "n_evaluator_episode": 2}
    settings["policy"] |= {"obs_norm": True, "eval": {"evaluator": {"eval_freq": 10}}}
    file = write_config(settings)
    succeed("train", file, "exp_name=alone")
    command("train", file, "exp_name=stopped", status=143, STOP_WITH="SIGTERM", STOP_AT="192")
    assert_stopped_mid_episode("stopped", 192)
    if name != "impala":
        (state,) = entries_named("state", snapshot_of("stopped")["state"]["StepCollector.memory"])
        assert state.any()
    succeed("resume", "stopped")
    assert_same_run("alone", "stopped")


def test_an_env_that_a_resume_had_to_reset_begins_with_a_cleared_state():
    cfg = load_config(config("recurrent_ppo", "Pendulum-v1", 64, 1e-3), ["env.collector_env_num=2"])
    view = policy_for(cfg).collect_mode
    before, after = (StepCollector(cfg, view, create_env_manager(cfg.env, "collector")) for _ in range(2))
    saved = {}
    run(before, lambda ctx: saved.update(env=before.env.state_dict(), memory=before.memory.state_dict()))
    saved["env"]["observations"][1] += 1  # No replay of its actions leads here.
    after.env.load_state_dict(saved["env"])
    after.memory.load_state_dict(saved["memory"])
    kept, cleared = run(after).trajectories.arrays["prev_state"][::32]
    assert len(after.env.inexact) == 1
    assert (kept == saved["memory"]["state"][0]).all() and kept.any() and not cleared.any()


def test_the_hidden_velocity_cartpole_shows_position_and_angle():
    def first_observation(section):
        env = create_env_manager(load_config({"env": section, "policy": {"type": "r2d2"}}).env, "collector")
        env.seed(0)
        env.launch()
        return env.observations[0], env.max_episode_steps

    (whole, _), (shown, limit) = map(
        first_observation, [{"env_id": "CartPole-v1"}, {"type": "hidden_velocity_cartpole"}]
    )
    assert (shown.tolist(), limit) == (whole[[0, 2]].tolist(), 500)
