"""Middleware of one class keep their own states, and state in globals, classes and iterators is reported."""

import functools
import itertools
import re
import sys
import types

import numpy as np
import pytest
from gymnasium.wrappers.utils import RunningMeanStd

from ding_like.framework import Middleware, ding_init
from ding_like.framework import middleware as stock
from tests.envs.toy_envs import CounterEnv
from tests.framework.support import config, result, rows, run, train
from tests.policy.own_policies import CFG, Layer, Numbers


def go(middleware, max_step, *overrides):
    ding_init(config(*overrides))
    run(*middleware, stock.final_ctx_saver("run"), max_step=max_step)
    return " ".join(result().get("inexact_resume", ()))


def resume(middleware, max_step):
    return go(middleware, max_step, "runtime.resume=true")


class Sum(Middleware):
    state = ("total", "history")

    def __init__(self, stride, label=None):
        self.stride, self.label, self.total, self.history = stride, label, 0, []

    def __call__(self, ctx):
        self.total += int(np.sum(self.stride() if callable(self.stride) else self.stride))
        self.history.append(self.total)


@pytest.mark.parametrize(
    "strides", [(1, 10, 100), [np.array([n]) for n in (1, 10, 100)], (lambda: 1, lambda: 10, lambda: 100)]
)
def test_each_gets_its_own_state_in_any_order_at_each_resume(strides):
    go([Sum(each) for each in strides], 1)
    for steps, order in enumerate([(2, 0, 1), (1, 0, 2), (0, 1, 2)], start=2):
        sums = [Sum(each) for each in strides]
        histories = [each.history for each in sums]
        assert resume([sums[place] for place in order], steps) == ""
        assert histories == [[n * (1 + step) for step in range(steps)] for n in (1, 10, 100)]


def test_those_whose_settings_changed_are_known_by_what_did_not():
    go([Sum(1, "a"), Sum(10, "b")], 1)
    assert resume(sums := [Sum(20, "b"), Sum(2, "a")], 2) == ""
    assert [each.total for each in sums] == [30, 3]


def test_those_that_nothing_tells_apart_any_more_are_reported():
    go([Sum(1), Sum(10)], 1)
    assert "The Sum middleware can no longer be told apart" in resume([Sum(20), Sum(2)], 2)


def test_parts_that_are_alike_follow_their_holders():
    class Repeat:
        def __init__(self, times):
            self.times, self.count = times, Sum(1)

        def __call__(self, ctx):
            for _ in range(self.times):
                self.count(ctx)

    go([Repeat(1), Repeat(5)], 1)
    assert resume(holders := [Repeat(5), Repeat(1)], 2) == ""
    assert [each.count.total for each in holders] == [10, 2]


CALLS, LIMIT = 0, 5
tallies = types.ModuleType("tallies")
tallies.calls = 0


def advance():
    global CALLS
    CALLS += 1


def remember():
    remember.calls = getattr(remember, "calls", 0) + 1


class Helper:
    def tick(self):
        advance()


class Hides(Middleware):
    shared = 0

    def __init__(self):
        self.helper, self.moments = Helper(), RunningMeanStd()
        self.levels, self.numbers = itertools.cycle("abc"), (number for number in range(99))


def in_a_global(self, ctx):
    global CALLS
    CALLS += LIMIT


def in_the_class(self, ctx):
    Hides.shared += 1


def in_a_module(self, ctx):
    tallies.calls += 1


@pytest.mark.parametrize(
    ("call", "named"),
    [
        (in_a_global, "CALLS (in in_a_global)"),
        (lambda self, ctx: self.helper.tick(), "CALLS (in advance)"),
        (lambda self, ctx: remember(), "calls (in remember)"),
        (in_the_class, "Hides.shared"),
        (in_a_module, "tallies.calls"),
        (lambda self, ctx: next(self.levels), "Mine.levels"),
        (lambda self, ctx: next(self.numbers), "Mine.numbers"),
        (lambda self, ctx: self.moments.update(np.ones(2)), "Mine.moments"),
    ],
)
def test_state_that_a_method_hides_is_reported(call, named, monkeypatch):
    monkeypatch.setitem(sys.modules, "tallies", tallies)
    kind = type("Mine", (Hides,), {"__call__": call, "__module__": __name__})
    go([kind()], 2)
    assert resume([kind()], 3).startswith(f"{named} changed during the run")


PLANT = {"leak": 0}


def curriculum(ctx, step=1):
    PLANT["leak"] += step


@pytest.mark.parametrize("middleware", [curriculum, functools.partial(curriculum, step=2)])
def test_a_global_that_a_plain_function_changes_is_reported(middleware):
    go([middleware], 2)
    assert resume([middleware], 3).startswith("PLANT (in curriculum) changed during the run")


def test_a_global_that_a_state_dict_saves_is_not_reported():
    class Saves:
        def __call__(self, ctx):
            advance()

        def state_dict(self):
            return {"calls": CALLS}

        def load_state_dict(self, state):
            global CALLS
            CALLS = state["calls"]

    go([Saves()], 2)
    assert resume([Saves()], 3) == ""


class Lengthening(CounterEnv):
    def reset(self, **keywords):
        self.length += 1
        return super().reset(**keywords)

    def state_dict(self):
        return {"length": self.length, "count": self.count}

    def load_state_dict(self, state):
        vars(self).update(state)


@pytest.mark.slow
@pytest.mark.parametrize(("every", "scores"), [(1, 5), (3, 3)])
def test_an_evaluators_env_goes_on_from_its_state(every, scores):
    def lengthening(steps, *overrides):
        settings = f"max_env_step={steps}", f"policy.eval.evaluator.eval_freq={every}"
        return config(*settings, *overrides, env_id=f"{__name__}:Lengthening")

    train(lengthening(16, "exp_name=unbroken"))
    train(lengthening(8))
    train(lengthening(16, "runtime.resume=true"))
    ours, theirs = (
        {row["train_iter"]: row["episode_return_mean"] for row in rows("eval", name)} for name in ("run", "unbroken")
    )
    assert ours.items() >= theirs.items()
    assert len(set(theirs.values())) == scores


@pytest.mark.parametrize(("kind", "lost"), [(Numbers, {"warmth", "table"}), (Layer, set())])
def test_a_policys_plain_attributes_are_reported_if_they_change(kind, lost):
    class Drift(Middleware):
        state = ("policy",)

        def __init__(self):
            self.policy = kind(CFG)

        def __call__(self, ctx):
            self.policy.drift()

    go([Drift()], 1)
    assert set(re.findall(r"policy\.(\w+)", resume([Drift()], 2))) == lost
