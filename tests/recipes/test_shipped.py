"""Every shipped config and example script runs, on a tiny budget, outside the checkout."""

import json
import runpy
import sys
from pathlib import Path

import pytest

from ding_like.config import load_config
from ding_like.config.files.shipped import shipped_configs
from ding_like.config.tree import lookup
from tests.entry.support import files_of, refused, result_of, rows_of, slow, succeed
from tests.paths import ROOT
from tests.policy.offline.logs import log_of
from tests.processes import python

EXAMPLES = sorted(path.stem for path in (ROOT / "dizoo" / "examples").glob("[!_]*.py"))
EXTRAS = {"lunarlander": "Box2D", "minatar": "minatar", "hopper": "mujoco", "halfcheetah": "mujoco"}
EXTRAS |= dict.fromkeys(("tictactoe", "connect", "matrix", "three"), "pettingzoo")
SHORT = ("exp_name=run", "runtime.executor=eager", "env.n_evaluator_episode=1", "env.max_eval_episode_steps=3")


def data_for(example):
    if example != "offline":
        return ()
    pytest.importorskip("h5py")
    return (f"data.path={log_of({'env_id': 'Pendulum-v1'}, steps=256)}",)


def run_example(name, *overrides, monkeypatch, updates=2):
    monkeypatch.setattr(sys, "argv", [name, *SHORT, *data_for(name), f"max_train_iter={updates}", *overrides])
    # As `python -m` does, so that the script's classes are found in `__main__`.
    runpy.run_module(f"dizoo.examples.{name}", run_name="__main__", alter_sys=True)


def scaled_down(cfg):
    """Return overrides that reach the first updates soon, with the same env, networks and loss."""
    most = {"env.collector_env_num": 4, "policy.random_collect_size": 32, "policy.learn.batch_size": 16}
    most |= {"policy.learn.epoch_per_collect": 1, "policy.learn.update_per_collect": 2}
    most |= {"policy.collect.n_sample": 32, "env.evaluator_env_num": 1}
    return [f"{key}={limit}" for key, limit in most.items() if (lookup(cfg, tuple(key.split(".")), 0) or 0) > limit]


ONE_OF_EACH_KIND = (
    *("cartpole_dqn", "cartpole_ppo", "cartpole_r2d2", "pendulum_sac", "bitflip_her", "mountaincar_rnd"),
    *("pendulum_iql", "pendulum_h2o", "pendulum_dmil", "tictactoe_selfplay", "minatar_breakout_dqn"),
)


@pytest.mark.parametrize(
    ("name", "size"),
    [*((name, "small") for name in ONE_OF_EACH_KIND), *slow(*((name, "as_shipped") for name in shipped_configs()))],
)
def test_a_shipped_config_trains(name, size):
    game = name.partition("_")[0]
    if game in EXTRAS:
        pytest.importorskip(EXTRAS[game])
    if game == "sentiment":
        pytest.skip("tests/llm/test_runs.py runs it with tiny models.")
    if game == "pong":
        pytest.skip("Its first update is minutes away. tests/envs/test_atari.py runs it scaled down.")
    data = [f"data.path={log_of(cfg.env, steps=64)}"] if "data" in (cfg := load_config(name)) else []
    succeed("train", name, *SHORT, *data, "max_train_iter=2", *(scaled_down(cfg) if size == "small" else ()))
    assert result_of("run")["train_iter"] >= 2


@pytest.mark.quick_cases(2)
@pytest.mark.parametrize("name", EXAMPLES)
def test_an_example_trains_and_resumes(name, monkeypatch):
    run_example(name, monkeypatch=monkeypatch)
    first = result_of("run")
    assert first["train_iter"] >= 2 and Path("run/ckpt/eval.pth.tar").is_file()
    run_example(name, "runtime.resume=true", monkeypatch=monkeypatch, updates=first["train_iter"] + 1)
    assert result_of("run")["total_step"] == first["total_step"] + 1
    assert [path.name for path in Path().glob("run*")] == ["run"]


@pytest.mark.quick_cases(1)
@pytest.mark.parametrize(
    ("name", "config"),
    [("dqn", "cartpole_dqn"), ("ppo", "cartpole_ppo"), ("sac", "pendulum_sac"), ("offline", "pendulum_iql")],
)
def test_an_example_is_the_same_run_as_the_command_line(name, config, monkeypatch):
    run_example(name, monkeypatch=monkeypatch)
    succeed("train", config, *SHORT[1:], *data_for(name), "max_train_iter=2", "exp_name=command")
    assert rows_of("run", "train") and rows_of("run") == rows_of("command")


def test_a_script_that_runs_again_takes_a_new_folder(monkeypatch):
    run_example("ppo", monkeypatch=monkeypatch)
    before = files_of("run")
    run_example("ppo", monkeypatch=monkeypatch)
    (other,) = Path().glob("run_*")
    assert files_of("run") == before
    assert load_config(other / "config.yaml").exp_name == other.name and (other / "ckpt" / "final.pth.tar").is_file()


def test_the_command_line_does_not_resume_a_scripts_run(monkeypatch):
    run_example("ppo", monkeypatch=monkeypatch)
    assert "script again with runtime.resume=true" in refused("resume", "run")


@pytest.mark.slow
def test_a_copy_of_the_env_example_learns_and_its_run_is_evaluated_once_the_env_is_named():
    Path("corridor.py").write_text((ROOT / "dizoo/examples/custom_env.py").read_text())
    python("corridor.py", "exp_name=run", "max_env_step=3000")
    assert "add env.env_id=module:Name" in refused("eval", "run")
    score = json.loads(succeed("eval", "run", "env.env_id=dizoo.examples.custom_env:Corridor", "--json"))
    # The longest straight walk has 9 steps at -0.01 before the one that pays 1.
    assert score["return_min"] >= 0.91 - 1e-6
