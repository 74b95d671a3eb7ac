"""The evaluation after the last iteration reaches the user's middleware, and leaves no trace in a resumed run."""

import dataclasses
import math
import operator
from types import SimpleNamespace

import pytest
import torch

from ding_like.framework import Middleware, ding_init, task
from ding_like.framework import middleware as stock
from ding_like.framework.eval_readers import usages_in
from tests.framework.support import config, counters, policy_for, result, rows, run, train, weights

RESUME = "runtime.resume=true"


def tiny(*overrides):
    """Three iterations, with one evaluation before them and one after. Each scores 3."""
    return config("max_env_step=12", *overrides)


def logged(key, folder="run"):
    return [row[key] for row in rows("info", folder) if key in row]


def best():
    return torch.load("run/ckpt/eval.pth.tar", weights_only=True)


def note(ctx):
    if ctx.eval_value > -math.inf:
        ctx.info_for_logging["kpi"] = ctx.eval_output["train_iter"]


def through_a_helper(ctx):
    note(ctx)


def in_a_second_half(ctx):
    yield
    note(ctx)


def by_name(ctx):
    if getattr(ctx, "eval_output", None):
        ctx.info_for_logging["kpi"] = ctx.last_eval_iter


def beside_the_collection(ctx):
    ctx.trajectories.reward += 1
    note(ctx)


class InAMethod:
    def __call__(self, ctx):
        self.judge(ctx)

    @torch.no_grad()
    def judge(self, ctx):
        note(ctx)


class InAHook(Middleware):
    def __call__(self, ctx):
        pass

    def on_iteration_end(self, ctx):
        note(ctx)


@dataclasses.dataclass(slots=True)
class ByAHeldName:
    keys: object

    def __call__(self, ctx):
        found = self.keys(ctx) if callable(self.keys) else all(getattr(ctx, key) for key in self.keys)
        if found:
            ctx.info_for_logging["kpi"] = ctx.train_iter // 3 * 3


def by_a_built_name(ctx):
    if all(hasattr(ctx, f"eval_value_{kind}") for kind in ("min", "max")):
        ctx.info_for_logging["kpi"] = ctx.train_iter // 3 * 3


class ThroughCallbacks:
    def __init__(self, *callbacks):
        self.callbacks = callbacks

    def __call__(self, ctx):
        for callback in self.callbacks:
            callback.judge(ctx)


def with_a_gradient(ctx):
    torch.ones(1, requires_grad=True).backward()
    note(ctx)


def with_a_record(ctx):
    fill(SimpleNamespace(), ctx)


def fill(record, ctx):
    record.env_step = ctx.env_step
    note(ctx)


def derive(ctx):
    ctx.judged_at = ctx.eval_output.get("train_iter")


def from_a_derived_key(ctx):
    if ctx.judged_at is not None:
        ctx.info_for_logging["kpi"] = ctx.judged_at


READERS = [
    *(
        [each]
        for each in (note, in_a_second_half, beside_the_collection, InAHook(), task.serial(lambda ctx: None, note))
    ),
    [derive, from_a_derived_key],
]
INDIRECT_READERS = [
    *(through_a_helper, by_name, InAMethod(), InAMethod().judge, by_a_built_name, ThroughCallbacks(InAMethod())),
    *(ByAHeldName(keys) for keys in (["eval_output"], {"eval_output": 1}, operator.attrgetter("eval_output"))),
    *(with_a_gradient, with_a_record),
]


@pytest.mark.parametrize("middleware", INDIRECT_READERS)
def test_a_reader_is_recognised_however_it_reaches_the_result(middleware):
    reader, other = usages_in([middleware, lambda ctx: ctx.env_step])
    assert (reader.reads_result, reader.trains, reader.has_own_hook, other.reads_result) == (True, False, False, False)


@pytest.mark.quick_cases(3)
@pytest.mark.parametrize(
    "middleware", [*READERS, *(pytest.param([each], marks=pytest.mark.slow) for each in INDIRECT_READERS)]
)
def test_a_figure_is_logged_for_the_last_evaluation_too(middleware, caplog):
    train(tiny(), *middleware)
    assert logged("kpi") == [0, 3]
    assert rows("info")[-1]["env_step"] == rows("eval")[-1]["env_step"] == 12
    assert caplog.text == ""


def test_what_a_hook_logs_at_the_end_is_written_wherever_it_stands():
    class Summary(Middleware):
        def __call__(self, ctx):
            ctx.info_for_logging["step"] = ctx.total_step

        def on_finish(self, ctx):
            ctx.info_for_logging["summary"] = 7

    ding_init(config())
    run(stock.online_logger(), Summary(), max_step=2)
    assert (logged("step"), logged("summary")) == ([0, 1], [7])


def test_nothing_is_counted_or_trained_once_more():
    def count(ctx):
        seen["calls"] += 1

    def tally(ctx):
        seen["rows"] += len(ctx.trajectories)
        seen["episodes"] += len(ctx.finished_episodes)
        seen["scores"] += ctx.eval_value > -math.inf

    def learn(ctx):
        seen["updates"] += 1
        ctx.train_iter += ctx.last_eval_value > 0

    seen = dict.fromkeys(("calls", "rows", "episodes", "scores", "updates"), 0)
    train(tiny(), count, tally, learn)
    assert seen == {"calls": 3, "rows": 12, "episodes": 4, "scores": 2, "updates": 3}


def test_a_middleware_that_runs_a_learner_is_left_out_but_not_one_that_looks_at_it():
    class Learner(Middleware):
        writes, calls = ("train_iter",), 0

        def __call__(self, ctx):
            self.calls += 1
            ctx.train_iter += 1

    def gate(ctx):
        if ctx.last_eval_value < 100:
            learner(ctx)

    def look(ctx):
        looks.extend([learner.calls] * (ctx.eval_value > -math.inf))

    learner, looks, cfg = Learner(), [], config()
    run(stock.interaction_evaluator(cfg, policy_for(cfg).eval_mode, counters()), look, gate, max_step=3)
    assert (learner.calls, looks) == (3, [0, 3])


def penalise(ctx):
    if ctx.eval_value > -math.inf:
        ctx.eval_value -= 1 + ctx.eval_output["train_iter"]


def penalise_late(ctx):
    yield
    penalise(ctx)


class PenaliseAlsoOnFinish(Middleware):
    def __call__(self, ctx):
        penalise(ctx)

    def on_finish(self, ctx):
        self(ctx)


@pytest.mark.parametrize("middleware", [penalise, penalise_late, PenaliseAlsoOnFinish()])
def test_every_evaluation_gets_the_score_that_a_middleware_gives_it(middleware):
    train(tiny(), middleware)
    assert [row["episode_return_mean"] for row in rows("eval")] == [3 - 1, 3 - 1 - 3]
    assert (best()["eval_value"], best()["train_iter"], result()["eval_value"]) == (2, 0, -1)


def test_a_first_half_before_the_evaluator_never_changes_a_score():
    cfg = config()

    def update(ctx):
        ctx.train_iter += 1

    assert (
        run(penalise, stock.interaction_evaluator(cfg, policy_for(cfg).eval_mode, counters()), update).eval_value == 3
    )


def test_a_score_that_its_middleware_could_not_give_is_not_compared(caplog):
    def needs_rows(ctx):
        ctx.eval_value -= float(ctx.trajectories.reward.max())

    train(tiny(), needs_rows)
    assert (best()["eval_value"], len(rows("eval")), result()["env_step"]) == (2, 1, 12)
    assert "needs_rows raised" in caplog.text


class Shrink(Middleware):
    """Changes both its own state and the policy at each evaluation."""

    state = ("scores",)

    def __init__(self):
        self.scores = []

    def on_start(self, ctx):
        self.policy = next(each.policy for each in task.chain.middleware if isinstance(each, stock.CkptSaver))

    def __call__(self, ctx):
        if ctx.eval_value > -math.inf:
            self.scores.append(ctx.last_eval_iter)
            next(self.policy.model.parameters()).detach().mul_(0.5)
            ctx.info_for_logging["kpi"] = len(self.scores)


@pytest.mark.quick_cases(1)
@pytest.mark.parametrize(("every", "evaluations"), [(2, [0, 2, 3, 4, 6]), (3, [0, 3, 6])])
def test_a_run_that_is_given_a_larger_budget_ends_as_one_that_had_it(every, evaluations):
    settings = f"policy.eval.evaluator.eval_freq={every}", "policy.other.eps.decay=100"
    unbroken, _ = train(config(*settings, "max_env_step=24", "exp_name=unbroken"), theirs := Shrink())
    train(tiny(*settings), Shrink())
    resumed, _ = train(config(*settings, "max_env_step=24", RESUME), ours := Shrink())
    assert (weights(resumed), ours.scores) == (weights(unbroken), theirs.scores)
    assert [row["train_iter"] for row in rows("eval")] == evaluations
    assert "inexact_resume" not in result()


def test_the_final_policy_is_the_one_that_was_evaluated():
    train(tiny(), Shrink())
    final = torch.load("run/ckpt/final.pth.tar", weights_only=True)
    assert best()["train_iter"] == 3
    assert all(torch.equal(weight, best()["model"][name]) for name, weight in final["model"].items())


def test_resuming_a_finished_run_changes_nothing():
    train(tiny(), note, penalise)
    before = result(), rows()
    for _ in range(2):
        train(tiny(RESUME), note, penalise)
        assert (result(), rows()) == before
