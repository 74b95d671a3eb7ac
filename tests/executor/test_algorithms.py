"""In a short run of each algorithm, every step is compiled, needs no torch call, and gives what eager does."""

import numpy as np
import pytest

from ding_like.config import load_config
from ding_like.executor.compiled import CompiledExecutor
from ding_like.recipes import train
from ding_like.utils import POLICY_REGISTRY
from tests.executor.comparing import Comparison
from tests.ope.test_learners import learners, rows
from tests.policy.runs import BOTH, ENVS, config

FIRST_KINDS = [(name, POLICY_REGISTRY.get(name).action_kinds[0]) for name in POLICY_REGISTRY]


def run_compared(monkeypatch, settings, overrides, *methods):
    comparison = Comparison(monkeypatch)
    train(load_config(settings, ["runtime.executor=compiled", "runtime.progress=false", *overrides]))
    comparison.require_compiled(*methods)
    assert comparison.torch_calls == set()


@pytest.mark.parametrize(
    ("name", "actions"), [pytest.param(*pair, marks=[pytest.mark.slow] * (pair not in FIRST_KINDS)) for pair in BOTH]
)
def test_an_algorithm(monkeypatch, name, actions):
    offline = POLICY_REGISTRY.get(name).data_spec.offline
    settings = config(name, ENVS[actions], 8 * 36 if offline else 128, {"start": 3e-4, "end": 1e-4, "decay": 200})
    run_compared(monkeypatch, settings, ["policy.learn.batch_size=16"], "update", *["act"] * (not offline))


def test_action_masks_and_random_network_distillation(monkeypatch):
    settings = config("dqn", "tests.policy.tasks:Doors", 128, 3e-4)
    settings["reward_model"] = {"hidden_size_list": [8, 8], "update_per_collect": 1, "batch_size": 16}
    run_compared(monkeypatch, settings, ["policy.learn.batch_size=16"], "update", "act", "novelty")


def test_self_play(monkeypatch):
    overrides = ["max_env_step=512", "policy.collect.n_sample=128", "env.n_evaluator_episode=0"]
    overrides += ["env.collector_env_num=16", "policy.learn.epoch_per_collect=2"]
    run_compared(monkeypatch, "matrix_game_selfplay", overrides, "update")


@pytest.mark.parametrize("index", range(3), ids=["fqe", "anchored_fqe", "dynamics"])
def test_an_estimators_learner(monkeypatch, index):
    comparison, learner, rng = Comparison(monkeypatch), learners()[index], np.random.default_rng(0)
    learner.executor = CompiledExecutor()
    for _ in range(3):
        columns = {key: rng.standard_normal((8, 1), np.float32) for key in ("obs", "action", "next_obs", "next_action")}
        learner.run_update(rows(8, reward=rng.standard_normal(8, np.float32), has_next_obs=np.arange(8) > 1, **columns))
    comparison.require_compiled("update")
    assert comparison.torch_calls == set()
