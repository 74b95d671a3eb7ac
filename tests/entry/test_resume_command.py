import json
import shutil
from pathlib import Path

import pytest

from ding_like.config import load_config
from ding_like.framework.snapshot import snapshot_files
from tests.entry.support import (
    TINY,
    TINY_PPO,
    copy_tiny_run,
    files_of,
    refused,
    result_of,
    rows_of,
    succeed,
    write_config,
)


@pytest.fixture
def run():
    copy_tiny_run()


def cut_off(path):
    path.write_bytes(path.read_bytes()[:1000])


def test_a_raised_budget_continues_the_run_and_is_saved(run):
    earlier = rows_of("run")
    assert "at 96 env steps" in succeed("resume", "run", "max_env_step=96")
    assert rows_of("run")[: len(earlier)] == earlier and result_of("run")["train_iter"] == 6
    saved = load_config("run/config.yaml")
    assert saved.max_env_step == 96 and not saved.runtime.resume


def test_a_finished_run_stays_as_it_is(run):
    rows, result = rows_of("run"), result_of("run")
    succeed("resume", "run")
    assert (rows_of("run"), result_of("run")) == (rows, result)


def test_train_resumes_with_runtime_resume(run):
    succeed("train", "tiny.json", "runtime.resume=true", "max_env_step=96")
    assert [row["env_step"] for row in rows_of("run", "eval")] == [0, 64, 96]


def test_a_copy_resumes_in_its_own_folder(run):
    shutil.copytree("run", "branch")
    before = files_of("run")
    succeed("resume", "branch", "max_env_step=96")
    assert result_of("branch")["env_step"] == 96 and files_of("run") == before


def test_a_changed_learning_rate_takes_effect(run):
    succeed("resume", "run", "max_train_iter=101", "max_env_step=null", "policy.learn.learning_rate=0.25")
    assert [row["cur_lr"] for row in rows_of("run", "train")] == pytest.approx([1e-3, 0.25])


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["rum"], ["no such folder", "Did you mean 'run'?"]),
        (["run/ckpt"], ["no config.yaml"]),
        (["run/ckpt/final.pth.tar"], ["Name a run's folder"]),
        (["run", "exp_name=other"], ["copy the folder"]),
        (["run", "max_env_stp=96"], ["'max_env_step'"]),
        (["run", "seed=1"], ["began with seed=0"]),
        (["run", "env.env_id=CartPole-v0"], ["began with env.env_id=CartPole-v1"]),
        (["run", "env.collector_env_num=4"], ["2", "4"]),
        (["run", "policy.model.encoder_hidden_size_list=[9]"], ["set to [8]", "set to [9]"]),
        (["run", "policy.model.activation=tanh"], ["policy.model.activation unset", "start a new run"]),
        (["run", "policy.model.type=my_models:Net"], ["began with policy.model."]),
        (["run", "middleware=[{use: 'my_middleware:Bonus', after: collector}]"], ["Bonus.calls"]),
    ],
)
@pytest.mark.filterwarnings("ignore:.*CartPole-v0 is out of date")
def test_a_refused_resume_changes_nothing(run, arguments, words):
    before = files_of("run")
    message = refused("resume", *arguments)
    assert all(word in message for word in words), message
    assert files_of("run") == before


def test_a_cut_off_snapshot_falls_back_on_the_one_before(caplog):
    succeed("train", write_config(), "runtime.snapshot_seconds=0")
    rows = rows_of("run")
    cut_off(snapshot_files(Path("run"))[-1])
    succeed("resume", "run")
    assert "Resuming from the snapshot before it" in caplog.text and rows_of("run") == rows


def test_with_no_whole_snapshot_the_run_does_not_start_afresh(run):
    for path in snapshot_files(Path("run")):
        cut_off(path)
    before = files_of("run")
    assert "damaged" in refused("resume", "run")
    assert files_of("run") == before


def test_an_env_that_cannot_be_restored_is_reported(caplog):
    succeed("train", write_config(), "env.env_id=my_envs:Forgetful")
    succeed("resume", "run", "max_env_step=96")
    assert "This resume is inexact" in caplog.text and result_of("run")["inexact_resume"]
    # The episodes that were under way, 2 steps in, are dropped rather than joined to new ones.
    assert {row["episode_length"] for row in rows_of("run", "episode")} == {5}


def test_train_with_runtime_resume_refuses_another_model_too(run):
    assert "policy.model.activation" in refused(
        "train", "tiny.json", "runtime.resume=true", "policy.model.activation=elu"
    )


def test_changed_env_arguments_have_the_best_judged_afresh(caplog):
    succeed("train", write_config(), "env.env_id=my_envs:Steady")
    succeed("resume", "run", "env.n_evaluator_episode=3", "env.manager.step_timeout=9")
    assert "not comparable" not in caplog.text
    succeed("resume", "run", "env.kwargs.pay=0.5", "max_env_step=96")
    assert "After a change of the env, earlier scores are not comparable" in caplog.text


def write_python_config(activation):
    Path("live.py").write_text(
        f"from torch import nn\nmain_config = {TINY!r}\nmain_config['policy']['model']['activation'] = {activation}\n"
    )
    return "live.py"


def test_an_activation_with_arguments_survives_resume_and_eval(caplog):
    succeed("train", write_python_config("nn.LeakyReLU(0.2)"))
    succeed("resume", "run", "max_env_step=96")
    succeed("train", "live.py", "runtime.resume=true", "max_env_step=128")
    succeed("eval", "run/ckpt/final.pth.tar")
    assert load_config("run/config.yaml").policy.model.activation.negative_slope == 0.2
    assert "live object" not in caplog.text


def test_another_live_object_is_warned_of_at_the_start_and_the_advice_works(caplog):
    succeed("train", write_python_config("nn.PReLU()"))
    assert "policy.model.activation is a live object (PReLU)" in caplog.text
    assert "runtime.resume=true" in refused("resume", "run")
    assert "at 96 env steps" in succeed("train", "live.py", "runtime.resume=true", "max_env_step=96")


def test_a_tuple_reaches_the_env_of_every_later_command(caplog):
    env = {"env_id": "my_envs:make_paid_for_tuple", "kwargs": {"goal": (3, 0)}}
    Path("goal.py").write_text(f"main_config = {TINY | {'env': env}!r}")
    succeed("train", "goal.py")
    succeed("resume", "run", "max_env_step=96")
    succeed("train", "goal.py", "runtime.resume=true", "max_env_step=128")
    assert {row["episode_return"] for row in rows_of("run", "episode")} == {5} and "not comparable" not in caplog.text
    for source in (["run"], ["run/ckpt/final.pth.tar", f"env.env_id={env['env_id']}"]):
        assert json.loads(succeed("eval", *source, "--json"))["return_mean"] == 5
    Path("shown.yaml").write_text(succeed("show", "run"))
    assert load_config("shown.yaml").env.kwargs.goal == (3, 0)


def test_the_command_that_began_from_another_run_continues_it():
    succeed("train", write_config(), "exp_name=first", "policy.obs_norm=true", "policy.model.activation=nn.ELU(0.5)")
    start = ("train", "tiny.json", "init_from=first", "policy.model.encoder_hidden_size_list=[4]")
    succeed(*start)
    began_with = load_config("run/config.yaml").policy
    shutil.rmtree("first")
    assert "at 96 env steps" in succeed(*start, "runtime.resume=true", "max_env_step=96")
    policy = load_config("run/config.yaml").policy
    assert policy.obs_norm and policy.model.encoder_hidden_size_list == [8] and repr(policy) == repr(began_with)
    assert "!tuple" not in Path("run/config.yaml").read_text()
    assert "start a new run" in refused("resume", "run", "policy.model.activation=tanh")


def test_another_opponent_has_the_best_judged_afresh(caplog):
    Path("first_move.py").write_text("def play(obs):\n    return 0\n")
    game = {"type": "matrix_game", "n_evaluator_episode": 2}
    succeed("train", write_config(TINY_PPO, env=game, league={}, max_env_step=16))
    succeed("resume", "run", "league.elo_k=4")
    assert "not comparable" not in caplog.text
    succeed("resume", "run", "league.evaluate_against=first_move:play")
    assert "league.evaluate_against, earlier scores are not comparable" in caplog.text
