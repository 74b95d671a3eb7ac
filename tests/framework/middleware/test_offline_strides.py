"""An offline run that does many updates in an iteration is the run that does one."""

import math

import pytest

from ding_like.config import load_config
from ding_like.data import create_dataset
from ding_like.executor import compiled
from ding_like.framework import OfflineRLContext, ding_init, task
from ding_like.framework import middleware as stock
from ding_like.framework.middleware import strides
from ding_like.recipes import train
from ding_like.utils import POLICY_REGISTRY
from tests.entry.support import result_of, rows_of, snapshot_of
from tests.framework.support import policy_for, run
from tests.policy.runs import ENVS, config
from tests.recipes.same_run import differences

FALLING = {"start": 0.01, "end": 0}
SELDOM = ("policy.learn.target_update_freq=3",)
CASES = {
    "bc": (FALLING, ()),
    "discrete_bc": (0.01, ()),
    "cql": (0.01, SELDOM),
    "discrete_cql": (0.01, ("policy.nstep=2",)),
    "doge": (0.01, ("policy.learn.train_d_steps=5",)),
    "iql": (FALLING, SELDOM),
    "mopp": (0.01, SELDOM),
    "td3_bc": (0.01, SELDOM),
}
QUICK = ("bc", "td3_bc")
"""`tests/agents/test_loops.py` compares every algorithm's loop, more cheaply."""


@pytest.fixture
def taken(monkeypatch):
    """The number of updates in each iteration of a pipeline that may stride, whatever the clock says."""
    lengths, take = [], strides.Strides.take
    monkeypatch.setattr(strides, "_SECONDS", 1e9)
    monkeypatch.setattr(strides.Strides, "take", lambda *given: lengths.append(take(*given)) or lengths[-1])
    return lengths


def offline_config(name, rate, *overrides):
    source = config(name, ENVS[POLICY_REGISTRY.get(name).action_kinds[0]], 8 * 12, rate)
    return load_config(source, ["policy.learn.batch_size=8", *overrides])


def outcome(name, rate, folder, *overrides):
    train(offline_config(name, rate, f"exp_name={folder}", *overrides))
    rows = [row | {"time": None} for row in rows_of(folder)]
    return snapshot_of(folder) | {"logs": rows, "result": result_of(folder), "last": task.ctx.train_data.arrays}


def assert_strides_change_nothing(monkeypatch, name, rate, *overrides):
    strode = outcome(name, rate, "strode", *overrides)
    monkeypatch.setattr(strides.Strides, "of", lambda *_: None)
    assert not differences(strode, outcome(name, rate, "stepped", *overrides))


@pytest.mark.parametrize(
    "name", [name if name in QUICK else pytest.param(name, marks=pytest.mark.slow) for name in CASES]
)
def test_each_algorithm_learns_the_same(monkeypatch, taken, name):
    assert_strides_change_nothing(monkeypatch, name, CASES[name][0], *CASES[name][1])
    assert taken == [1, 10, 1]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["td3_bc", "iql", "doge"])
def test_so_does_a_compiled_run_with_phases_and_schedules_in_one_call(monkeypatch, taken, name):
    done, run_turns = [], compiled.run_turns
    monkeypatch.setattr(compiled, "run_turns", lambda *given: done.append(run_turns(*given)) or done[-1])
    more = ["policy.learn.target_update_freq=1", *["policy.learn.train_d_steps=9"] * (name == "doge")]
    assert_strides_change_nothing(monkeypatch, name, FALLING, "max_train_iter=30", "runtime.executor=compiled", *more)
    assert taken == [1, 28, 1] and done == [28]


def test_logs_evaluations_and_the_stop_fall_on_the_same_updates(monkeypatch, taken):
    schedule = "max_train_iter=130", "env.n_evaluator_episode=1", "policy.eval.evaluator.eval_freq=60"
    assert_strides_change_nothing(monkeypatch, "discrete_bc", 0.01, *schedule, "env.stop_value=1e9")
    # An iteration that evaluates may be the last, so it has one update.
    assert taken == [1, 59, 1, 39, 20, 1, 8, 1]
    assert [row["train_iter"] for row in rows_of("strode", "train")] == [1, 100]


def test_an_evaluation_that_stops_the_run_is_followed_by_one_update(monkeypatch, taken):
    schedule = "env.n_evaluator_episode=1", "policy.eval.evaluator.eval_freq=5", "env.stop_value=1"
    assert_strides_change_nothing(monkeypatch, "discrete_bc", 0.01, *schedule)
    assert taken == [1, 4, 1] and result_of("strode")["stop_reason"] == "stop_value"


def script(*more, max_step):
    cfg = offline_config("discrete_bc", 0.01)
    ding_init(cfg)
    policy = policy_for(cfg)
    learning = stock.offline_data_fetcher(cfg, create_dataset(cfg)), stock.trainer(cfg, policy.learn_mode)
    saver = stock.CkptSaver(policy, cfg.exp_name, train_freq=4)
    return run(*learning, saver, *more, max_step=max_step, ctx=OfflineRLContext())


def test_a_script_runs_the_iterations_that_it_asks_for(taken):
    ctx = script(max_step=11)
    assert (ctx.total_step, ctx.train_iter, ctx.trained_env_step) == (10, 11, 88) and taken == [1, 3, 4, 2, 1]


def test_after_the_run_a_fetcher_gives_one_batch_at_a_call(taken):
    cfg = offline_config("discrete_bc", 0.01)
    fetcher = stock.offline_data_fetcher(cfg, create_dataset(cfg))
    with task.start(ctx=OfflineRLContext()):
        task.use(fetcher).use(stock.trainer(cfg, policy_for(cfg))).run(11)
        fetcher(ctx := OfflineRLContext())
    assert max(taken) > 1 and len(ctx.train_data) == 8


def test_a_users_middleware_sees_every_update(taken):
    seen = []
    script(lambda ctx: seen.append((ctx.train_iter, len(ctx.train_data), ctx.train_output["total_loss"])), max_step=5)
    assert [each[:2] for each in seen] == [(count, 8) for count in range(1, 6)] and not taken
    assert all(math.isfinite(each[2]) for each in seen)
