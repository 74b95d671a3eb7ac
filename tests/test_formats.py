"""What earlier releases stored must keep opening. Never remake these fixtures: a new format version adds its own."""

import json
import shutil
from pathlib import Path

import gymnasium
import numpy as np
import pytest

import ding_like
from ding_like.agents.offline import LeaEnv
from ding_like.policy.checkpoint import read_checkpoint
from ding_like.utils.errors import CheckpointError
from tests.entry.support import result_of, rows_of, succeed
from tests.paths import FIXTURES

RUNS = sorted(FIXTURES.glob("run_v*"))


def test_each_algorithm_has_a_stored_run():
    assert {run.name for run in RUNS} >= {"run_v2_dqn", "run_v2_ppo", "run_v2_sac", "run_v2_images", "run_v2_r2d2"}


@pytest.mark.parametrize("run", RUNS, ids=lambda run: run.name)
def test_a_stored_checkpoint_acts_as_it_did(run):
    expected, act = json.loads((run / "expected.json").read_text()), ding_like.load_policy(run / "ckpt/final.pth.tar")
    output = act.policy.exploit(np.array(expected["obs"], np.float32))
    for key, values in expected["output"].items():
        np.testing.assert_allclose(output[key], values, atol=1e-5)


@pytest.mark.parametrize("run", RUNS, ids=lambda run: run.name)
def test_a_stored_snapshot_goes_on_as_it_did(run):
    expected = json.loads((run / "expected.json").read_text())
    shutil.copytree(run, "run")
    succeed("resume", "run", f"max_env_step={expected['resume_to']}")
    weights = ding_like.load_policy("run/ckpt/final.pth.tar").policy.model.state_dict()
    for name, values in expected["weights_after_resume"].items():
        np.testing.assert_allclose(weights[name], values, atol=1e-5, err_msg=name)


@pytest.mark.parametrize(("name", "extra"), [("league_v2", "pettingzoo"), ("language_v2", "peft")])
def test_a_stored_run_of_another_kind_goes_on_as_it_did(name, extra):
    pytest.importorskip(extra)
    shutil.copytree(FIXTURES / name, ".", dirs_exist_ok=True)
    expected, config = json.loads(Path("expected.json").read_text()), Path("run/config.yaml")
    config.write_text(config.read_text().replace("HERE", str(Path.cwd())))
    succeed("resume", "run", f"max_env_step={expected['resume_to']}")
    assert rows_of("run", expected["kind"])[-1] == pytest.approx(expected["row"], abs=1e-4)


def test_a_stored_learned_env_steps_as_it_did():
    expected = json.loads((FIXTURES / "learned_env_v1/expected.json").read_text())
    env = LeaEnv(expected["config"] | {"ckpt_path": FIXTURES / "learned_env_v1/env.pth"})
    env.load()
    env.reset(seed=0, options={"init_s": np.float32(expected["states"])})
    states, rewards, *_ = env.step(np.float32(expected["actions"]))
    np.testing.assert_allclose(states, expected["next_states"], atol=1e-5)
    np.testing.assert_allclose(rewards, expected["rewards"], atol=1e-5)
    np.testing.assert_allclose([env.action_space.low, env.action_space.high], expected["bounds"])


@pytest.mark.slow
def test_a_new_export_can_replace_a_stored_one(monkeypatch):
    """Nothing here reads an export, but a user's program does: its ports, metadata and actions must stay."""
    monkeypatch.setenv("ORT_DISABLE_TELEMETRY", "1")
    onnxruntime = pytest.importorskip("onnxruntime")
    succeed("export", FIXTURES / "run_v2_sac/ckpt/final.pth.tar", "--out", "policy.onnx")
    old, new = map(onnxruntime.InferenceSession, (FIXTURES / "export_v1/policy.onnx", "policy.onnx"))

    def ports(session):
        return [(port.name, port.type, port.shape[1:]) for port in (*session.get_inputs(), *session.get_outputs())]

    assert ports(new) == ports(old)
    assert new.get_modelmeta().custom_metadata_map.items() >= old.get_modelmeta().custom_metadata_map.items()
    inputs = {"obs": np.random.default_rng(0).normal(size=(16, 3)).astype(np.float32)}
    np.testing.assert_allclose(new.run(None, inputs), old.run(None, inputs), atol=1e-5)


@pytest.mark.slow
def test_a_stored_group_of_seeds_starts_the_one_that_had_not_had_its_turn():
    shutil.copytree(FIXTURES / "seeds_v1", "seeds")
    succeed("resume", "seeds")
    assert result_of("seeds/seed3") == result_of(FIXTURES / "seeds_v1/seed3")
    # What 0.1.0 logged for seed 5.
    assert [row["episode_return_mean"] for row in rows_of("seeds/seed5", "eval")] == [10, 9]
    assert rows_of("seeds/seed5", "train")[0]["value_loss"] == pytest.approx(5.1991248, abs=1e-4)


def test_a_stored_agent_acts_and_goes_on_as_it_did():
    expected, agent = (
        json.loads((FIXTURES / "saved_agent_v1.json").read_text()),
        ding_like.load(FIXTURES / "saved_agent_v1"),
    )
    np.testing.assert_allclose(agent.predict(expected["obs"]), expected["actions"], atol=1e-5)
    np.testing.assert_allclose(agent.learn(16).predict(expected["obs"]), expected["actions_after_16_more"], atol=1e-5)
    assert agent.env_step == 32


def test_a_stored_run_in_given_envs_goes_on_in_those_and_refuses_the_configs_guess():
    def pendulum(gravity):
        return gymnasium.make("Pendulum-v1", g=gravity, max_episode_steps=5)

    folder, expected = FIXTURES / "given_envs_v1", json.loads((FIXTURES / "given_envs_v1.json").read_text())
    assert read_checkpoint(folder / "ckpt" / "final.pth.tar")["envs"]["collector"]["description"]["settings"]
    with pytest.raises(CheckpointError, match="evaluator had an env that was given in Python"):
        ding_like.load(folder).learn(16)
    agent = ding_like.load(folder, pendulum(5.0), eval_env=pendulum(7.0)).learn(16)
    np.testing.assert_allclose(agent.predict(expected["obs"]), expected["actions_after_16_more"], atol=1e-5)
