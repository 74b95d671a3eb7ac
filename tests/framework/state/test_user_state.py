"""What a user's middleware and kept keys hold comes back whole, or the run says that it will not."""

import enum
import random
import threading
from collections import Counter, OrderedDict, defaultdict, deque
from dataclasses import dataclass, field
from pathlib import Path
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np
import pytest
import torch
from easydict import EasyDict
from torch import nn

from ding_like.framework import Middleware, OnlineRLContext, ding_init
from ding_like.framework import middleware as stock
from ding_like.utils import Batch, CheckpointError
from ding_like.utils.tree import to_tensors
from tests.framework.support import config, result, run, weights


@dataclass
class Tally:
    total: float = 0.0
    history: list = field(default_factory=list)


@dataclass(frozen=True, slots=True)
class Cell:
    x: int


class Point(NamedTuple):
    x: int
    y: float


class Phase(enum.IntEnum):
    EARLY = 0
    LATE = 1


class Bag(dict):
    pass


class Holds(Middleware):
    """Declares its keyword arguments as state, and calls `step(self, ctx)`."""

    def __init__(self, step=None, **attributes):
        vars(self).update(attributes, step=step, state=tuple(attributes))

    def __call__(self, ctx):
        if self.step:
            self.step(self, ctx)


def go(make, max_step, *overrides):
    ding_init(cfg := config(*overrides))
    middleware = make()
    ctx = run(middleware, stock.final_ctx_saver(cfg.exp_name), max_step=max_step)
    return middleware, ctx


def resumed(make, at=1, until=1):
    go(make, at)
    return go(make, until, "runtime.resume=true")


def straight(make, until):
    return go(make, until, "exp_name=straight")


VALUES = [
    defaultdict(list, a=[1]),
    defaultdict(Tally, a=Tally(2.0)),
    OrderedDict(b=1, a=2),
    Counter({(1, 2): 3}),
    EasyDict(a={"b": 1}),
    deque([Tally(1.5, [Point(1, 2.0)])], maxlen=3),
    {Cell(1): Phase.LATE, np.int64(2): np.float32(0.1), frozenset({3}): {4}, Point(0, 1.0): b"x"},
    {"__packed__": "set", "data": [1]},
    {"__state__": "again"},
    SimpleNamespace(path=Path("a/b"), number=1j, text=np.str_("é"), flag=np.bool_(True), kind=float),
    (np.arange(3, dtype=np.int8), torch.ones(2, dtype=torch.float64), nn.Parameter(torch.zeros(1))),
    torch.ones(1, requires_grad=True),
    Batch(reward=[1.0]),
]


def test_ordinary_values_come_back_with_their_types():
    def fill(self, ctx):
        self.values, ctx.mine = VALUES, to_tensors({"a": {"b": np.ones(2)}})
        ctx.keep("mine")

    middleware, ctx = resumed(lambda: Holds(fill, values=None))
    assert middleware.values is not VALUES
    assert [(type(value), repr(value)) for value in middleware.values] == [(type(each), repr(each)) for each in VALUES]
    assert middleware.values[4].a.b == 1
    assert ctx.renew().mine.a.b.tolist() == [1, 1]
    assert "inexact_resume" not in result()


def test_a_lambda_factory_and_a_local_dataclass_come_from_the_fresh_middleware():
    def make():
        @dataclass
        class Local:
            count: int

        def count(self, ctx):
            self.tables["q"][ctx.total_step % 2] += 1
            self.local = Local(self.local.count + 1)

        return Holds(count, tables={"q": defaultdict(lambda: 10)}, local=Local(0))

    middleware, _ = resumed(make, at=1, until=3)
    assert (middleware.tables["q"], middleware.local.count) == ({0: 12, 1: 11}, 3)


@pytest.mark.parametrize(
    ("make", "change", "read"),
    [
        (list, lambda value: value.append(1), len),
        (set, lambda value: value.add(1), len),
        (dict, lambda value: value.update(a=1), len),
        (Tally, lambda value: value.history.append(1), lambda value: len(value.history)),
        (lambda: np.zeros(1), lambda value: value.fill(1), np.sum),
        (lambda: torch.zeros(1), lambda value: value.fill_(1), torch.sum),
    ],
)
def test_what_the_script_also_holds_is_refilled_in_place(make, change, read):
    shared = []

    def build():
        shared.append(make())
        return Holds(lambda self, ctx: change(self.value), value=shared[-1])

    middleware, _ = resumed(build)
    assert middleware.value is shared[1]
    assert read(shared[1]) == 1


def test_a_starting_value_that_was_replaced_is_left_alone():
    def make():
        start = np.ones(1)
        return Holds(lambda self, ctx: setattr(self, "now", self.now + start), now=start)

    middleware, _ = resumed(make, at=2, until=3)
    assert middleware.now.tolist() == [4]  # 1 + 3 * 1. Overwriting `start` with the saved 3 would give 6.


def test_two_names_for_one_object_stay_one_object():
    def link(self, ctx):
        self.first = self.second = ctx.mine = [Tally()]
        self.first.append(self.first)
        ctx.keep("mine")

    middleware, ctx = resumed(lambda: Holds(link, first=None, second=None))
    assert middleware.first is middleware.second is ctx.mine is ctx.mine[1]


def test_networks_optimisers_schedulers_and_gradients_go_on_exactly():
    def learn(self, ctx):
        (self.parts["net"](torch.randn(4, 2)) * self.scale).square().mean().backward()
        if ctx.total_step % 2:  # The run stops between two halves of a gradient.
            self.parts["optimiser"].step()
            self.parts["optimiser"].zero_grad()
            self.schedules[0].step()

    def make():
        net, scale = nn.Sequential(nn.Linear(2, 2), nn.BatchNorm1d(2)), nn.Parameter(torch.ones(2))
        optimiser = torch.optim.Adam([*net.parameters(), scale], 0.1)
        schedule = torch.optim.lr_scheduler.MultiStepLR(optimiser, [1, 2])
        return Holds(learn, parts={"net": net, "optimiser": optimiser}, scale=scale, schedules=[schedule])

    ours, theirs = resumed(make, at=3, until=6)[0], straight(make, 6)[0]
    assert weights(ours.parts["net"]) == weights(theirs.parts["net"])
    assert ours.scale.tolist() == theirs.scale.tolist() != [1, 1]


def test_a_weight_that_was_frozen_or_unfrozen_during_the_run_stays_so():
    def swap(self, ctx):
        if ctx.total_step == 1:
            self.net.weight.requires_grad_(False), self.net.bias.requires_grad_(True)

    def make():
        net = nn.Linear(2, 2)
        net.bias.requires_grad_(False)
        return Holds(swap, net=net)

    net = resumed(make, at=3, until=4)[0].net
    assert (net.weight.requires_grad, net.bias.requires_grad) == (False, True)


def test_own_and_global_generators_go_on_whatever_the_hooks_draw():
    class Noisy(Holds):
        def __call__(self, ctx):
            self.draws += [each.random() for each in (*self.own, np.random, random)]
            self.draws += [torch.rand((), generator=each).item() for each in (None, self.torch_own)]

        def on_start(self, ctx):
            np.random.random()

        on_finish = on_start

    def make():
        own = np.random.default_rng(1), np.random.RandomState(1), random.Random(1)
        return Noisy(draws=[], own=own, torch_own=torch.Generator().manual_seed(1))

    draws = resumed(make, at=2, until=4)[0].draws
    assert draws == straight(make, 4)[0].draws
    assert len(draws) == 4 * 7


def test_a_callable_with_a_state_dict_needs_no_base_class():
    class Counts:
        def __init__(self):
            self.table = defaultdict(lambda: 10)

        def __call__(self, ctx):
            self.table[ctx.total_step] += 1

        def state_dict(self):
            return {"table": self.table}

        def load_state_dict(self, state):
            self.table = state["table"]

    assert resumed(Counts, at=1, until=2)[0].table == {0: 11, 1: 11}


def test_a_kept_object_that_the_script_made_is_loaded():
    def start(max_step, *overrides):
        ding_init(config(*overrides))
        ctx = OnlineRLContext()
        ctx.net = nn.Linear(1, 1)
        ctx.keep("net")
        return run(lambda ctx: nn.init.constant_(ctx.net.bias, 7), max_step=max_step, ctx=ctx)

    start(1)
    assert start(1, "runtime.resume=true").net.bias.item() == 7


@pytest.mark.parametrize("value", [threading.Lock(), Bag(), np.ma.array([1]), np.array(["text"]), [{"in": object()}]])
def test_state_that_cannot_be_saved_is_refused_before_training(value):
    with pytest.raises(CheckpointError, match=r"Cannot save Holds\.value"):
        go(lambda: Holds(value=value), 1)
    assert not Path("run/snapshot").exists()


def local_instance():
    @dataclass
    class Local:
        pass

    return Local()


@pytest.mark.parametrize(
    "late", [threading.Lock, lambda: nn.Linear(1, 1), lambda: defaultdict(lambda: 0), local_instance]
)
def test_state_that_becomes_unsavable_is_reported_then_and_at_the_resume(late, caplog):
    def spoil(self, ctx):
        self.good = [1]
        self.bad, self.same = [self.good, [2], late()], self.good

    middleware, _ = resumed(lambda: Holds(spoil, bad=None, good=None, same=None))
    assert "A resume of this run will be inexact. Cannot save Holds.bad[2]" in caplog.text
    assert "This resume is inexact. Cannot save Holds.bad[2]" in caplog.text
    assert "Holds.bad[2]" in result()["inexact_resume"][0]
    assert (middleware.bad, middleware.good) == (None, [1])
    assert middleware.same is middleware.good


def test_a_misspelt_attribute_is_refused():
    middleware = Holds(count=0)
    middleware.state = ("cuont",)
    with pytest.raises(CheckpointError, match="lists 'cuont' in `state`"):
        go(lambda: middleware, 1)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda size: nn.Linear(size, 1), "shape"),
        (lambda size: nn.Parameter(torch.ones(size)), "shape"),
        (lambda size: torch.optim.SGD([nn.Parameter(torch.ones(1)) for _ in range(size)], 0.1), "Cannot restore"),
    ],
)
def test_state_of_another_shape_is_refused(make, message):
    go(lambda: Holds(value=make(1)), 1)
    with pytest.raises(CheckpointError, match=message):
        go(lambda: Holds(value=make(2)), 2, "runtime.resume=true")
