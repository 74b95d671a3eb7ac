"""A user's subclasses of `Collector` and `Evaluator`, and what they find in `ctx.run`."""

import gc
import math
import weakref
from pathlib import Path

import numpy as np
import pytest
import torch

from ding_like.data import DequeBuffer
from ding_like.framework import OfflineRLContext, Task, ding_init, task
from ding_like.framework import middleware as stock
from ding_like.utils import Batch, PipelineError
from tests.framework.middleware.test_tracking import NORMALISED, seen_by
from tests.framework.support import Watch, collecting, config, counters, policy_for, rows, run, train


class TwoSteps(stock.Collector):
    """One episode, with the observations 1 and 3 and the rewards 4 and 6."""

    def collect(self, ctx):
        obs, done = np.float32([[1], [3]]), np.array([False, True])
        batch = Batch(obs=obs, next_obs=obs, action=[0, 1], reward=[4.0, 6.0], terminated=done, truncated=done & False)
        return stock.Collection(2, [stock.episode_record(ctx.env_step + 2, 10.0, 2)], batch, [1])


class Peak(stock.Evaluator):
    """Scores best after 4 updates."""

    def evaluate(self, ctx):
        return stock.Evaluation(score=-abs(ctx.train_iter - 4.0), figures={"at": ctx.train_iter})


def update(ctx):
    ctx.train_iter += 1


def test_a_collector_is_counted_logged_and_feeds_the_normalisers():
    ding_init(cfg := config(*NORMALISED))
    policy, buffer = policy_for(cfg), DequeBuffer(10)
    ctx = run(TwoSteps(policy.collect_mode), stock.data_pusher(cfg, buffer), stock.online_logger(), max_step=3)
    assert (ctx.env_step, ctx.env_episode, ctx.trajectory_end_idx, len(buffer)) == (6, 3, [1], 6)
    assert [(row["env_step"], row["episode_return"]) for row in rows("episode")] == [(2, 10), (4, 10), (6, 10)]
    assert seen_by(policy) == [6, 2, 6, 5]


def test_an_evaluator_is_scheduled_logged_and_its_best_is_saved():
    ding_init(cfg := config())
    policy = policy_for(cfg)
    stages = Peak(2, policy.eval_mode), update, stock.CkptSaver(policy, "run"), stock.offline_logger()
    ctx = run(*stages, max_step=7, ctx=OfflineRLContext())
    logged = [(row["train_iter"], row["episode_return_mean"]) for row in rows("eval")]
    assert logged == [(0, -4), (2, -2), (4, 0), (6, -2), (7, -3)]
    assert ctx.eval_output == {"at": 7, "env_step": 0, "train_iter": 7}
    assert torch.load("run/ckpt/eval.pth.tar")["train_iter"] == 4  # It was written after the fifth update.


def test_misuse_is_named():
    policy = policy_for(config())
    for build, cause in (
        (lambda: run(stock.Collector()), r"must define collect\("),
        (lambda: run(stock.Evaluator()), r"must define evaluate\("),
        (lambda: Peak(0), "every must be"),
        (lambda: TwoSteps(policy.learn_mode), "takes policy.collect_mode"),
    ):
        with pytest.raises(PipelineError, match=cause):
            build()


def test_every_iteration_sees_the_runs_folder_spaces_and_lowest_limits():
    ding_init(cfg := config())
    env, watch = counters(), Watch(lambda ctx: (ctx.run.experiment.folder, ctx.run.spaces, ctx.run.limits))
    checkers = stock.termination_checker(8, 99), stock.termination_checker(50)
    run(watch, *collecting(cfg, policy_for(cfg), env), *checkers, max_step=9)
    spaces = env.observation_space, env.action_space
    assert watch.seen == [(Path("run").resolve(), spaces, {"env_step": 8, "train_iter": 99})] * 2


def test_the_context_of_a_stopped_task_does_not_keep_the_buffer_alive():
    cfg, buffer = config(), DequeBuffer(10)
    ctx = run(*collecting(cfg, policy_for(cfg), counters()), stock.data_pusher(cfg, buffer))
    alive = weakref.ref(buffer)
    del buffer
    gc.collect()
    assert alive() is None and ctx.env_step == 4


def test_a_later_run_begins_with_nothing_of_the_last():
    ctx = run(stock.termination_checker(8))
    with task.start(ctx=ctx.renew()):
        task.use(watch := Watch(lambda ctx: ctx.run.limits.get("env_step", math.inf))).run(1)
    assert watch.seen == [math.inf] and task.ctx.run.experiment is None


def test_a_users_own_key_run_is_kept_and_resumed_beside_the_stock_middleware():
    def count(ctx):
        ctx.run = ctx.run + 1 if ctx.has_attr("run") else 1
        ctx.keep("run")

    train(config(), count, max_step=2)
    train(config("runtime.resume=true"), count, max_step=3)
    assert task.ctx.run == 3 and Path("run/ckpt/final.pth.tar").exists()


def test_an_inner_task_leaves_the_outer_ones_run_alone():
    def inner(ctx):
        with Task().start(ctx=ctx.renew()) as own:
            own.forward(update)

    run(stock.termination_checker(8), inner, watch := Watch(lambda ctx: dict(ctx.run.limits)))
    assert watch.seen == [{"env_step": 8}]
