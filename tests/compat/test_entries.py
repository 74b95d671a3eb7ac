"""DI-engine's config files, through its entry functions and through the command line."""

# ruff: noqa: C408 (configs are written as their users write them)

import copy
import json
import os
import runpy
import subprocess
import sys
from pathlib import Path
from typing import ClassVar

import numpy as np
import pytest
import torch
from gymnasium import spaces

import ding_like
from ding_like import entry, recipes
from ding_like.config import load_config
from ding_like.entry import serial_pipeline, serial_pipeline_onpolicy
from ding_like.envs import BaseEnv, BaseEnvTimestep
from ding_like.framework import task
from ding_like.model import DQN
from ding_like.utils import POLICY_REGISTRY, CheckpointError, ConfigError
from tests.compat.configs import POLICIES, RND, pair, write_config

pytestmark = pytest.mark.filterwarnings("ignore:.*is out of date")


def result(folder="run"):
    return json.loads(Path(folder, "result.json").read_text())


def same_weights(first, second):
    return all(map(torch.equal, first.model.parameters(), second.model.parameters()))


class Paying(BaseEnv):
    """Pays `cfg.pay` for one step, from a start that its seed picks."""

    observation_space, action_space = spaces.Box(0, 1, (4,), np.float32), spaces.Discrete(2)
    starts: ClassVar = set()

    def __init__(self, cfg):
        self.pay, self._seed = cfg["pay"], 0

    def reset(self):
        return np.random.default_rng(self._seed).random(4, np.float32)

    def step(self, action):
        if self.pay < 10:
            self.starts.add(self._seed)
        return BaseEnvTimestep(self.reset(), np.float32([self.pay]), True, {"eval_episode_return": self.pay})


PAYING = Paying, [{"pay": 1}, {"pay": 2}, {"pay": 3}, {"pay": 4}], [{"pay": 10}, {"pay": 30}]


@pytest.mark.quick_cases(4)
@pytest.mark.parametrize("algorithm", POLICIES)
def test_a_config_file_trains_unchanged(algorithm):
    train = serial_pipeline_onpolicy if algorithm in ("ppo", "a2c") else serial_pipeline
    policy = train(str(write_config(*pair(algorithm))), seed=3, max_train_iter=4)
    assert type(policy) is POLICY_REGISTRY.get(algorithm) and policy.cfg.discount_factor == 0.93
    assert (policy.update_count, result()["train_iter"], result()["stop_reason"]) == (4, 4, "max_train_iter")
    saved = load_config("run/config.yaml")
    assert saved.seed == 3 and saved.policy.get("other") == policy.cfg.get("other")
    assert Path("run/ckpt/final.pth.tar").exists()


@pytest.mark.slow
def test_a_config_run_as_a_script_learns_and_eval_scores_it(capsys):
    changes = dict(policy=dict(collect=dict(n_sample=256), eval=dict(evaluator=dict(eval_freq=32))))
    call = "import ding_like.entry as e; e.serial_pipeline_onpolicy([main_config, create_config], max_env_step=2e4)"
    path = write_config(*pair("ppo", env=dict(stop_value=150), **changes), call)
    runpy.run_path(str(path), run_name="__main__")
    assert result()["stop_reason"] == "stop_value"
    files = sorted(Path().rglob("*"))
    assert entry.eval(str(path), load_path="run/ckpt/eval.pth.tar") == result()["eval_value"] >= 150
    assert f"{result()['eval_value']:g}" in capsys.readouterr().out and sorted(Path().rglob("*")) == files


def test_an_entry_is_the_command_lines_pipeline():
    given = pair("r2d2", seed=5, max_train_iter=6)
    untouched = copy.deepcopy(given)
    assert same_weights(serial_pipeline(given), recipes.train(load_config(given, ["exp_name=other"])))
    assert given == untouched


@pytest.mark.parametrize(("algorithm", "size", "warm_up"), [("r2d2", 100 * 8, 0), ("impala", 100 * 5, 6 * 5)])
def test_sizes_count_sequences_once(algorithm, size, warm_up, caplog):
    policy = serial_pipeline(pair(algorithm), max_train_iter=1).cfg
    assert (policy.other.replay_buffer.replay_buffer_size, policy.random_collect_size) == (size, warm_up)
    assert "replay_buffer_size counts sequences" in caplog.text
    assert ("16 draws" in caplog.text) == (algorithm == "impala")
    assert load_config("run/config.yaml").policy.other.replay_buffer.replay_buffer_size == size


@pytest.mark.parametrize(
    ("learn", "norm"),
    [({"grad_clip_type": "clip_norm"}, 0.5), ({"clip_value": 2}, None), ({"grad_clip_type": None}, None)],
)
def test_impala_clips_only_with_a_clip_type(learn, norm):
    assert (
        load_config(({"policy": {"learn": learn}}, {"policy": {"type": "impala"}})).policy.learn.grad_clip_value == norm
    )


def test_our_own_r2d2_config_keeps_its_hard_copy_and_its_size():
    policy = load_config({"policy": {"type": "r2d2", "learn": {"target_update_freq": 9}}}).policy
    assert (policy.learn.target_update_freq, policy.other.replay_buffer.replay_buffer_size) == (9, 100_000)


def test_a_warm_up_in_episodes_gets_a_notice(caplog):
    main, create = pair("dqn", policy=dict(random_collect_size=5, collect=dict(n_episode=2)))
    load_config((main, dict(create, collector=dict(type="episode"))))
    assert "random_collect_size counts env steps here, not episodes" in caplog.text


@pytest.mark.quick_cases(1)
@pytest.mark.parametrize(("algorithm", "kind"), [("dqn", "offpolicy"), ("ppo", "onpolicy")])
def test_reward_model_entries(algorithm, kind, caplog):
    train = getattr(entry, f"serial_pipeline_reward_model_{kind}")
    with pytest.raises(ConfigError, match="no section reward_model"):
        train(pair(algorithm))
    with_bonus = train(pair(algorithm, reward_model=RND), max_train_iter=8)
    assert not same_weights(with_bonus, serial_pipeline(pair(algorithm), max_train_iter=8))
    assert "would ignore" not in caplog.text
    assert same_weights(with_bonus, serial_pipeline(pair(algorithm, reward_model=RND), max_train_iter=8))
    assert "The run uses reward_model" in caplog.text


def test_a_used_folder_is_left_alone():
    serial_pipeline(pair("dqn"), max_env_step=16)
    serial_pipeline(pair("dqn"), max_env_step=32)
    (second,) = Path().glob("run_*")
    assert (result()["env_step"], result(second)["env_step"]) == (16, 32)


@pytest.mark.parametrize("manager", ["base", "subprocess"])
def test_env_setting_gives_each_env_its_config(manager):
    main, create = pair("dqn")
    create.env_manager.type = manager
    policy = serial_pipeline((main, create), env_setting=PAYING, max_train_iter=8)
    assert set(task.ctx.train_data.reward.tolist()) == {1, 2, 3, 4} and result()["eval_value"] == 20
    only_scoring = Paying, None, [{"pay": 70}]
    assert entry.eval((main, create), env_setting=only_scoring, state_dict=policy.learn_mode.state_dict()) == 70


@pytest.mark.parametrize(("dynamic", "starts"), [(True, 32), (False, 4)])
def test_dynamic_seed(dynamic, starts):
    Paying.starts.clear()
    serial_pipeline(pair("dqn"), env_setting=PAYING, max_env_step=32, dynamic_seed=dynamic)
    assert len(Paying.starts) == starts


def test_a_given_model_is_trained_and_resumes_through_the_same_call():
    def train(updates, **changes):
        torch.manual_seed(0)
        model = DQN(4, 2, [8])
        policy = serial_pipeline(pair("dqn", **changes), model=model, max_train_iter=updates)
        assert policy.model is model
        return policy

    train(4)
    with pytest.raises(CheckpointError, match="begun by a script"):
        recipes.train(load_config("run/config.yaml", ["runtime.resume=true"]))
    assert same_weights(train(8, runtime=dict(resume=True)), train(8, exp_name="straight"))
    assert (
        entry.eval(pair("dqn", policy=dict(load_path="run/ckpt/final.pth.tar")), model=DQN(4, 2, [8]))
        == (result()["eval_value"])
    )


@pytest.mark.parametrize(
    ("function", "arguments", "words"),
    [
        ("serial_pipeline", {"env_setting": (Paying, {"pay": 1}, {"pay": 1})}, "a class and two lists"),
        ("serial_pipeline", {"env_setting": (Paying, [], [{"pay": 1}])}, "no collector configs"),
        ("serial_pipeline", {"max_env_step": 2.5}, "max_env_step should be a whole number"),
        ("eval", {}, "eval needs weights"),
        ("eval", {"replay_path": "videos"}, "records no video"),
    ],
)
def test_bad_arguments_are_refused_before_a_folder_is_made(function, arguments, words):
    with pytest.raises(ConfigError, match=words):
        getattr(entry, function)(pair("dqn"), **arguments)
    assert not Path("run").exists()


def test_the_package_imports_torch_only_for_an_entry():
    code = "import sys, ding_like.entry, ding_like.entry.cli; assert 'torch' not in sys.modules"
    root = str(Path(ding_like.__file__).parents[1])
    subprocess.run([sys.executable, "-c", code], check=True, env=os.environ | {"PYTHONPATH": root})
