import json
import time
from pathlib import Path

import gymnasium
import pytest
import torch

from ding_like.config import load_config
from ding_like.executor import threads
from ding_like.recipes import train
from tests.compiled_configs import CONFIGS


def slow_env():
    return gymnasium.wrappers.TransformReward(gymnasium.make("CartPole-v1"), lambda reward: time.sleep(0.02) or reward)


def dawdle(ctx):
    yield
    time.sleep(0.6)


@pytest.mark.quick_cases(1)
@pytest.mark.parametrize(
    ("override", "bound", "middleware"),
    [
        (f"env.env_id={__name__}:slow_env", "envs", "StepCollector"),
        (f"middleware=[{{use: '{__name__}:dawdle'}}]", "dawdle", "dawdle"),
    ],
)
def test_the_profile_names_what_bounds_the_run(capsys, override, bound, middleware):
    settings = ["exp_name=run", "max_env_step=64", "runtime.profile=true", "env.n_evaluator_episode=0"]
    train(load_config(CONFIGS["ppo"], [*settings, override]))
    profile, printed = json.loads(Path("run/profile.json").read_text()), capsys.readouterr().out
    assert f"The bottleneck is {bound}" in printed
    assert all(name in printed for name in ("StepCollector", "gae_estimator", "multistep_trainer", "online_logger"))
    assert profile["middleware"][middleware] >= 1.2  # 64 steps of 0.02 s, or 2 iterations of 0.6 s.
    assert sum(profile["middleware"].values()) == pytest.approx(profile["seconds"], rel=0.05)
    assert (profile["executors"], profile["compiling"]) == (["eager"], 0)


def test_threads_follow_the_networks_size_and_a_resumed_run_keeps_them(monkeypatch):
    def threads_of(*overrides):
        train(load_config(CONFIGS["ppo"], ["max_env_step=32", "env.n_evaluator_episode=0", *overrides]))
        return torch.get_num_threads()

    wide = ["policy.model.encoder_hidden_size_list=[512,512]", "policy.learn.batch_size=512"]
    wide += ["policy.learn.ppo_param_init=false", "policy.learn.epoch_per_collect=1"]
    monkeypatch.setattr(threads, "usable_cores", lambda: 2)
    assert threads_of("exp_name=small") == 1
    assert threads_of("exp_name=wide", *wide) == 2
    assert threads_of("exp_name=told", "runtime.threads=1", *wide) == 1
    monkeypatch.setattr(threads, "usable_cores", lambda: 1)
    assert threads_of("exp_name=wide", "runtime.resume=true", *wide) == 2
