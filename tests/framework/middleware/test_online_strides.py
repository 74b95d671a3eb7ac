"""An off-policy run that does many iterations as one is the run that does them singly."""

import pytest

from ding_like.config import load_config
from ding_like.framework import task
from ding_like.framework.middleware import online_strides
from ding_like.framework.middleware.collector import StepCollector
from ding_like.recipes import train
from tests.compiled_configs import CONFIGS
from tests.entry.support import result_of, rows_of, snapshot_of
from tests.recipes.same_run import differences

ONE_STEP = ["runtime.executor=compiled", "runtime.progress=false", "policy.collect.n_sample=2"]
UNIFORM = ["policy.priority=false", "policy.priority_IS_weight=false"]


@pytest.fixture
def strode(monkeypatch):
    """The iterations that ran within another, whatever the clock says."""
    iterations, single_steps = [], StepCollector.single_steps
    monkeypatch.setattr(online_strides, "_SECONDS", 1e9)

    def counted(self, ctx):
        for batch in single_steps(self, ctx):
            iterations.append(ctx.total_step)
            yield batch

    monkeypatch.setattr(StepCollector, "single_steps", counted)
    return iterations


def outcome(name, folder, *overrides):
    source = CONFIGS[name] | {"policy": CONFIGS[name]["policy"] | {"obs_norm": False, "reward_norm": False}}
    train(load_config(source, [f"exp_name={folder}", *ONE_STEP, *overrides]))
    rows = [row | {"time": None} for row in rows_of(folder)]
    return snapshot_of(folder) | {"logs": rows, "result": result_of(folder), "iterations": task.ctx.total_step}


@pytest.mark.quick_cases(2)
@pytest.mark.parametrize(
    ("name", "overrides"),
    [
        ("dqn", []),
        ("dqn", UNIFORM),
        ("dqn", [*UNIFORM, "max_train_iter=75", "policy.learn.learning_rate={start: 0.01, end: 0}"]),
        ("dqn", ["env.stop_value=1"]),
        ("sac", ["max_env_step=480"]),
        ("sac", ["policy.type=td3"]),
    ],
    ids=["prioritised", "env-steps", "updates", "stop-value", "sac", "td3"],
)
def test_state_logs_evaluations_and_the_stop_are_the_same(monkeypatch, strode, name, overrides):
    found = outcome(name, "strode", *overrides)
    assert len(strode) > 0.7 * found["iterations"]
    monkeypatch.setattr(online_strides.OnlineStrides, "of", lambda *_: None)
    assert not differences(found, outcome(name, "stepped", *overrides))


def sees_each_iteration(ctx):
    pass


@pytest.mark.parametrize(
    "override",
    ["policy.obs_norm=true", "runtime.profile=true", f"middleware=[{{use: '{__name__}:sees_each_iteration'}}]"],
)
def test_a_normaliser_a_profile_or_a_users_middleware_sees_every_iteration(strode, override):
    assert outcome("dqn", "run", "max_env_step=60", override)["result"]["train_iter"] > 10
    assert not strode
