"""An off-policy run that does many iterations as one is the run that does them singly."""

import contextlib

import pytest

from ding_like.config import load_config
from ding_like.data import DequeBuffer
from ding_like.envs import create_env_manager
from ding_like.framework import OnlineRLContext, task
from ding_like.framework.middleware import OffPolicyLearner, data_pusher, online_strides
from ding_like.framework.middleware.collector import StepCollector
from ding_like.recipes import train
from tests.compiled_configs import CONFIGS
from tests.entry.support import result_of, rows_of, snapshot_of
from tests.framework.support import collecting, policy_for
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


@pytest.mark.parametrize("fails", [False, True])
def test_after_the_run_a_learner_only_learns(monkeypatch, strode, fails):
    cfg = load_config(CONFIGS["dqn"], [*ONE_STEP, *UNIFORM, "policy.obs_norm=false", "policy.reward_norm=false"])
    policy, buffer = policy_for(cfg), DequeBuffer(1000)
    collectors = collecting(cfg, policy, create_env_manager(cfg.env, "collector"))
    learner = OffPolicyLearner(cfg, policy, buffer)
    with task.start(ctx=OnlineRLContext()):
        for each in (*collectors, data_pusher(cfg, buffer), learner):
            task.use(each)
        if fails:
            monkeypatch.setattr(StepCollector, "on_iteration_end", lambda _, ctx: 1 / (not strode))
        with pytest.raises(ZeroDivisionError) if fails else contextlib.nullcontext():
            task.run(40)
        monkeypatch.setattr(online_strides, "_SECONDS", 0.01)
        learner(ctx := OnlineRLContext())
    assert strode and (ctx.env_step, ctx.train_iter) == (0, learner.rounds)


def sees_each_iteration(ctx):
    pass


@pytest.mark.parametrize(
    "override",
    ["policy.obs_norm=true", "runtime.profile=true", f"middleware=[{{use: '{__name__}:sees_each_iteration'}}]"],
)
def test_a_normaliser_a_profile_or_a_users_middleware_sees_every_iteration(strode, override):
    assert outcome("dqn", "run", "max_env_step=60", override)["result"]["train_iter"] > 10
    assert not strode
