import json
import shlex
import sys
from pathlib import Path

import pytest
import torch

from ding_like.config.schema import EnvConfig, ManagerConfig, WrapperConfig
from ding_like.executor.compiled import CompiledExecutor
from ding_like.recipes.trained.saved_env import _IMPORTING_KEYS
from dizoo.examples import dqn
from tests.entry.support import TINY, copy_tiny_run, files_of, invoke, refused, succeed, write_config


def score(*arguments):
    return json.loads(succeed("eval", *arguments, "--json"))


def edit_checkpoint(change):
    content = torch.load("run/ckpt/final.pth.tar")
    change(content)
    torch.save(content, "edited.pth.tar")
    return "edited.pth.tar"


@pytest.fixture
def run():
    copy_tiny_run()


def test_a_run_is_scored_by_its_best_checkpoint_and_left_unchanged(run):
    before = files_of("run")
    result = score("run", "--episodes", 7)
    assert result == score("run/ckpt/eval.pth.tar", "--episodes", 7) == score("run/ckpt", "--episodes", 7)
    assert result["episodes"] == 7 and result["checkpoint"] == "run/ckpt/eval.pth.tar"
    assert result["return_min"] < result["return_mean"] < result["return_max"] and result["return_std"] > 0
    line = f"Return {result['return_mean']:.2f} +/- {result['return_std']:.2f} over 7 episodes on CartPole-v1"
    assert line in succeed("eval", "run", "--episodes", 7)
    assert files_of("run") == before


def test_the_seed_picks_the_episodes(run):
    assert score("run", "--seed", 1) == score("run", "--seed", 1) != score("run", "--seed", 2)


def test_a_run_that_never_evaluated_is_scored_by_its_final_checkpoint():
    succeed("train", write_config(), "env.n_evaluator_episode=0")
    assert score("run")["checkpoint"] == "run/ckpt/final.pth.tar"


def test_env_settings_may_be_overridden_and_what_an_env_prints_does_not_spoil_the_json():
    succeed("train", write_config(), "env.env_id=my_envs:Steady")
    result = invoke("eval", "run", "env.kwargs={pay: 2, chatty: true}", "--json")
    assert json.loads(result.stdout)["return_mean"] == 10 and "a new episode" in result.stderr
    assert json.loads(result.stdout)["env"] == "my_envs:Steady(pay=2, chatty=True)"


def test_endless_episodes_are_cut_and_counted():
    succeed("train", write_config(), "env.env_id=my_envs:Steady")
    output = succeed("eval", "run", "env.kwargs.length=-1", "env.max_eval_episode_steps=9", "--episodes", 2)
    assert "Return 9.00 +/- 0.00 over 2 episodes, 2 of them cut" in output


def test_no_more_envs_are_built_than_there_are_episodes():
    succeed("train", write_config(), "env.env_id=my_envs:Tracked")
    tracked = sys.modules["my_envs"].Tracked
    tracked.most_open = 0
    assert score("run", "env.evaluator_env_num=50", "--episodes", 3)["episodes"] == 3
    assert 3 <= tracked.most_open <= 4 and tracked.open_now == 0


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["rum"], ["no run or checkpoint at rum", "Did you mean 'run'?"]),
        (["run/ckpt/finl.pth.tar"], ["Did you mean 'run/ckpt/final.pth.tar'?"]),
        (["run/snapshot"], ["neither ckpt/eval.pth.tar nor"]),
        (["run/config.yaml"], ["not a ding_like checkpoint"]),
        (["run/snapshot/00000001.pt"], ["not a ding_like checkpoint"]),
        (["run", "--episodes", "0"], ["--episodes"]),
        (["run", "seed=3"], ["--seed"]),
        (["run", "env.n_evaluator_episode=3"], ["--episodes"]),
        (["run", "policy.obs_norm=true"], ["'policy.obs_norm'", "checkpoint fixes"]),
        (["run", "policy.model.dueling=false"], ["policy.model.type"]),
        (["run", "env=CartPole-v1"], ["env.env_id"]),
        (["run", "env.envid=CartPole-v0"], ["'env.envid'", "'env.env_id'"]),
        (["run", "env.env_id=Acrobot-v1"], ["same spaces"]),
    ],
)
def test_bad_input_is_refused(run, arguments, words):
    message = refused("eval", *arguments)
    assert all(word in message for word in words), message


@pytest.mark.parametrize(
    "section",
    [
        {"env_id": "my_marker:make"},
        {"type": "my_marker:make"},
        {"import_names": ["my_marker"]},
        {"import_names": "my_marker"},
        {"env_wrapper": [{"type": "my_marker:make"}]},
        {"type": "cartpole", "kwargs": {"import_names": ["my_marker"]}},
        {"type": "cartpole", "env_id": "my_marker:Marked-v0"},
        {"env_id": "my_marker:Marked-v0", "manager": {"type": "vector"}},
    ],
)
def test_a_checkpoint_never_imports_the_env_code_that_it_names(run, section):
    message = refused("eval", edit_checkpoint(lambda content: content["env"].update(section)))
    assert "if you trust it, add" in message and "my_marker" in message
    assert not Path("imported").exists()


def test_overriding_one_entry_of_a_list_does_not_vouch_for_the_others(run):
    path = edit_checkpoint(lambda content: content["env"].update(import_names=["json", "my_marker"]))
    refused("eval", path, "env.import_names.0=math")
    assert not Path("imported").exists()


@pytest.mark.parametrize("key", ["type", "model"])
def test_a_checkpoint_never_imports_the_policy_code_that_it_names(run, key):
    def name_code(content):
        content["policy"]["import_names"] = ["my_marker"]
        (content["policy"] if key == "type" else content["policy"]["model"])["type"] = "my_marker:make"

    refused("eval", edit_checkpoint(name_code))
    assert not Path("imported").exists()


def test_a_pickle_that_would_run_code_is_refused():
    class Touch:
        def __reduce__(self):
            return Path.touch, (Path("marker"),)

    torch.save({"model": Touch()}, "foreign.pth.tar")
    assert "could run code" in refused("eval", "foreign.pth.tar")
    assert not Path("marker").exists()


def test_the_advice_for_a_checkpoint_of_the_users_env_works_as_written():
    wrappers = [{"type": "TimeLimit", "kwargs": {"max_episode_steps": 3}}]
    succeed("train", write_config(env={"env_id": "my_envs:Steady", "env_wrapper": wrappers}))
    advice = refused("eval", "run/ckpt/final.pth.tar").partition("trust it, add ")[2]
    assert score("run/ckpt/final.pth.tar", *shlex.split(advice))["return_mean"] == 3


def test_a_users_model_comes_from_the_run_or_is_named():
    succeed("train", write_config(policy=TINY["policy"] | {"model": {"type": "my_models:Net", "width": 5}}))
    assert "policy.model.type=module:Class" in refused("eval", "run/ckpt/eval.pth.tar")
    assert score("run") == score("run/ckpt/eval.pth.tar", "policy.model.type=my_models:Net")
    assert "Did you mean 'width'?" in refused("eval", "run", "policy.model={type: 'my_models:Net', widht: 5}")


def test_every_env_key_is_known_to_import_code_or_not_to():
    counts = {"collector_env_num", "evaluator_env_num", "n_evaluator_episode", "max_eval_episode_steps"}
    harmless = counts | {"stop_value", "act_scale", "rew_clip", "use_mask", "mask_in_info", "kwargs", "manager"}
    harmless |= {"evaluator_kwargs", "info_keys", "schedule"}
    assert {*EnvConfig.model_fields, *WrapperConfig.model_fields} - harmless == set(_IMPORTING_KEYS)
    numbers = {"workers", "step_timeout", "reset_timeout", "max_faults"}
    assert set(ManagerConfig.model_fields) == {"type", "context", *numbers}


def test_a_script_that_builds_the_configs_env_is_scored_on_it(monkeypatch):
    monkeypatch.setattr(sys, "argv", ["dqn.py", "exp_name=scripted", "max_env_step=20", "runtime.executor=eager"])
    dqn.main()
    for path in ("scripted", "scripted/ckpt/final.pth.tar"):
        assert score(path)["env"] == "CartPole-v1"


@pytest.mark.parametrize(
    "overrides",
    [
        ["env.manager.type=vector"],
        ["env.manager.type=vector", "env.kwargs.vectorization_mode=sync"],
        ["env.type=batched_cartpole"],
    ],
)
def test_vector_and_batched_envs_play_just_the_episodes_asked_for(run, overrides):
    arguments = ("run", *overrides, "env.evaluator_env_num=3", "--episodes", 7)
    result = score(*arguments)
    assert result == score(*arguments) != score(*arguments, "--seed", 1)
    assert result["episodes"] == 7 and result["return_min"] >= 8  # No pole falls sooner.
    if "env.kwargs.vectorization_mode=sync" in overrides:
        assert result["return_mean"] == score("run", "env.evaluator_env_num=3", "--episodes", 7)["return_mean"]


def test_many_episodes_are_played_compiled_if_there_is_a_compiler_and_score_the_same(monkeypatch):
    succeed("train", write_config(), "runtime.executor=auto")
    traced, prepare = [], CompiledExecutor.prepare
    monkeypatch.setattr(CompiledExecutor, "prepare", lambda *given, **more: traced.append(1) or prepare(*given, **more))
    compiled = score("run", "--episodes", 8)  # Each may take 500 steps.
    assert traced == [1]
    monkeypatch.setattr("ding_like.recipes.trained.scoring.find_compiler", lambda: None)
    assert score("run", "--episodes", 8) == compiled and traced == [1]
