import gc
import math
import sys
import tracemalloc
import weakref

import numpy as np
import pytest
import torch

from ding_like.framework import ding_init, task
from ding_like.framework import middleware as stock
from ding_like.utils import PipelineError
from tests.envs.toy_envs import CounterEnv
from tests.framework.support import config, events, rows, run, train


def log(write, max_step=1, **keywords):
    ding_init(config())
    return run(write, stock.online_logger(**keywords), max_step=max_step)


def points(tag):
    return [(event.step, event.value) for event in events().Scalars(tag)]


def three_updates(ctx):
    ctx.env_step += 10
    ctx.train_output = [{"loss": ctx.train_iter + n, "priority": np.ones(4)} for n in (1, 2, 3)]
    ctx.train_iter += 3


def test_each_episode_gets_one_row_with_its_whole_return():
    train(config("env.kwargs={length: 2, rewards: [0.3, 0.7]}", "env.collector_env_num=3", "max_env_step=12"))
    logged = [(row["env_step"], row["episode_return"], row["episode_length"]) for row in rows("episode")]
    assert logged == [(step, 1.0, 2) for step in (4, 5, 6, 10, 11, 12)]
    assert points("basic/collect_episode_return_mean") == [(6, 1), (12, 1)]
    assert points("basic/eval_episode_return_mean") == [(0, 1), (12, 1)]
    assert sorted(steps := [row["env_step"] for row in rows()]) == steps


def test_no_return_is_invented_before_an_episode_ends():
    train(config("env.kwargs.length=99", "env.n_evaluator_episode=0"), max_step=2)
    assert {row["kind"] for row in rows()} == {"train"}
    assert not [tag for tag in events().Tags()["scalars"] if "return" in tag]


def test_the_last_update_of_a_list_is_logged_and_left_in_place():
    ctx = log(three_updates, max_step=4, train_show_freq=5)
    # The counts are 3, 6, 9 and 12: the first, then those that pass 5 and 10.
    assert points("basic/train_loss") == [(10, 3), (20, 6), (40, 12)]
    assert events().Tags()["scalars"] == ["basic/train_loss"]
    assert rows()[0] | {"time": 0} == {"kind": "train", "time": 0, "env_step": 10, "train_iter": 3, "loss": 3}
    assert len(ctx.train_output) == 3


def test_an_empty_list_of_updates_is_passed_over():
    def update_late(ctx):
        ctx.train_output = [{"loss": 1}] * ctx.total_step

    log(update_late, max_step=2)
    assert [row["loss"] for row in rows()] == [1]


def test_both_clocks():
    def evaluate_too(ctx):
        three_updates(ctx)
        ctx.eval_value = 7.0

    log(evaluate_too, record_train_iter=True)
    assert {tag: points(tag) for tag in events().Tags()["scalars"]} == {
        "basic/train_loss-env_step": [(10, 3)],
        "basic/train_loss-train_iter": [(3, 3)],
        "basic/eval_episode_return_mean-env_step": [(10, 7)],
        "basic/eval_episode_return_mean-train_iter": [(3, 7)],
    }


@pytest.mark.parametrize(("values", "total"), [([1, 2, 6, math.nan], 9), ([1e30] * 3, 3e30)])
def test_a_histogram(values, total):
    log(lambda ctx: setattr(ctx, "train_output", {"[histogram]q": torch.tensor(values)}))
    [event] = events().Histograms("q")
    histogram = event.histogram_value
    assert (histogram.num, sum(histogram.bucket), histogram.sum) == (3, 3, pytest.approx(total))


def test_a_metric_may_appear_late_and_from_an_earlier_second_half():
    def report(ctx):
        ctx.env_step += 1
        yield
        ctx.info_for_logging |= {"early": 1} | ({"late": 2} if ctx.env_step == 5 else {})

    log(report, max_step=5)
    assert [(row["early"], row.get("late")) for row in rows("info")] == [(1, None)] * 4 + [(1, 2)]
    assert points("info/late") == [(5, 2)]


def test_a_users_values_of_any_kind_give_valid_json():
    live = torch.ones((), requires_grad=True)
    given = {"array": np.array([1, 2]), "live": 2 * live, "list": [live, 3 * live], "nested": {"a": np.float32(1)}}
    given |= {"nan": math.nan, "text": "x", "ragged": [[1], []], "none": None, "time": 5, "priority": 6}
    log(lambda ctx: ctx.info_for_logging.update(given))
    [row] = rows()
    expected = {"array": 1.5, "live": 2, "list": 2, "nested/a": 1, "nan": None, "text": "x", "ragged": "[[1], []]"}
    assert dict(list(row.items())[4:]) == expected | {"time_": 5, "priority": 6}


def test_a_logger_that_its_holder_skips_logs_nothing():
    def sometimes(ctx):
        ctx.info_for_logging["step"] = ctx.total_step
        if ctx.total_step % 2:
            task.wrap(logger)(ctx)

    ding_init(config())
    logger = stock.online_logger()
    run(sometimes, max_step=4)
    assert [row["step"] for row in rows()] == [1, 3]


def test_the_logger_needs_ding_init_and_a_sound_interval():
    with pytest.raises(PipelineError, match="ding_init"):
        stock.online_logger()
    ding_init(config())
    with pytest.raises(PipelineError, match="train_show_freq"):
        stock.online_logger(train_show_freq=0)


def test_logged_tensors_and_their_graphs_are_let_go():
    def update(ctx):
        alive.append(sum(each() is not None for each in losses))
        ctx.train_iter += 1
        ctx.train_output = {"loss": torch.ones((), requires_grad=True) * 2}
        losses.append(weakref.ref(ctx.train_output["loss"]))

    losses, alive = [], []
    log(update, max_step=3, train_show_freq=1)
    assert alive == [0, 0, 0]


@pytest.mark.slow
@pytest.mark.parametrize("episodes", [3_000, 100_000])
def test_memory_is_flat_over_one_step_episodes(episodes, monkeypatch):
    monkeypatch.setattr("ding_like.framework.rescue.SECONDS_BETWEEN_COPIES", 1e9)  # One is held from then on.

    def measure(ctx):
        if ctx.env_step in (1000, episodes):
            gc.collect()
            sys._clear_type_cache()  # It keeps up to 4,096 names that torch has looked up.
            used.append(tracemalloc.get_traced_memory()[0])
            if ctx.env_step == episodes:
                tracemalloc.stop()  # Tracing would slow the last evaluation and snapshot down.
        elif ctx.env_step == 600:
            tracemalloc.start()

    used = []
    settings = ("env.kwargs.length=1", "env.collector_env_num=20", "policy.collect.n_sample=100")
    cfg = config(*settings, "policy.other.replay_buffer.replay_buffer_size=100", env_id=f"{__name__}:Forgetful")
    try:
        _, buffer = train(cfg, measure, max_step=episodes // 100)
    finally:
        tracemalloc.stop()
    assert (len(buffer), len(rows("episode"))) == (100, episodes)
    assert used[1] - used[0] < 48_000  # A float kept for each of 2,000 episodes would take 64,000 bytes.


class Forgetful(CounterEnv):
    def reset(self, **keywords):
        self.actions, self.seeds = [], []
        return super().reset(**keywords)
