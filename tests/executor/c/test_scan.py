"""A scan, eager or native, against the loop that it stands for."""

import copy
import functools
import signal

import numpy as np
import pytest
import torch
from torch import nn

from ding_like.executor import Executor, Rows
from ding_like.executor.compiled import CompiledExecutor
from ding_like.executor.eager import Phase
from tests.executor.stand_ins import Regressor

both = pytest.mark.parametrize("kind", [Executor, CompiledExecutor])


class Summer(nn.Module):
    device = torch.device("cpu")

    def __init__(self):
        super().__init__()
        self.model = nn.Linear(1, 1)
        self.register_buffer("calls", torch.zeros((), dtype=torch.int64))

    def add(self, carry, x):
        self.calls.add_(1)
        total = carry["total"] + x
        return {"carry": {"last": x, "total": total}, "change": x - carry["last"], "largest": total.max()}


def summed(executor, owner, x, **options):
    carry = {"total": np.zeros(2, np.float32), "last": np.ones(2, np.float32)}
    return executor.scan(owner, "add", (x,), {}, False, carry, **options)


@both
def test_the_carry_passes_from_step_to_step(kind):
    output = summed(kind(), Summer(), np.array([[1, 2], [3, 5], [4, 9]], np.float32))
    assert {key: each.tolist() for key, each in output["carry"].items()} == {"total": [8, 16], "last": [4, 9]}
    assert output["change"].tolist() == [[0, 1], [2, 3], [1, 4]]
    assert output["largest"].tolist() == [2, 7, 16]


@both
@pytest.mark.parametrize(("third", "steps"), [(1, 4), (2, 3), (np.nan, 3)])
def test_the_loop_ends_after_the_step_that_breaks_a_limit(kind, third, steps):
    owner, x = Summer(), np.ones((6, 2), np.float32)
    x[2, 0] = third
    output = summed(kind(), owner, x, limits={"largest": 3})
    assert len(output["largest"]) == len(output["change"]) == owner.calls == steps


@both
def test_rows_come_from_any_table_and_a_bad_index_is_an_error(kind):
    executor, owner, table = kind(), Summer(), np.arange(10, dtype=np.float32)[::2]
    index = np.array([[0, 4, -1], [1, 1, 2]], np.int32).T
    assert summed(executor, owner, Rows(table, index))["carry"]["total"].tolist() == [16, 8]
    with pytest.raises(IndexError):
        summed(executor, owner, Rows(table, np.array([[0, 1], [5, 0]])))


@both
def test_inputs_of_unequal_lengths_are_refused(kind):
    with pytest.raises(ValueError, match=r"\[2, 3\]"):
        kind().scan(Summer(), "add", (np.zeros((2, 2)), np.zeros((3, 2))), {}, False)


def test_a_native_loop_of_updates_gives_the_bits_of_single_calls():
    torch.manual_seed(0)
    looped, rng = Regressor(nn.Sequential(nn.Linear(3, 5), nn.Tanh(), nn.Linear(5, 1))), np.random.default_rng(0)
    single, executor = copy.deepcopy(looped), CompiledExecutor()
    table, index = rng.standard_normal((50, 3), np.float32), rng.integers(50, size=(30, 7))
    losses = [executor.run(single, "update", (table[rows],), {}, True)["loss"] for rows in index]
    output = (scanner := CompiledExecutor()).scan(looped, "update", (Rows(table, index),), {}, True)
    assert output["loss"].tolist() == losses
    assert all(map(torch.equal, looped.state_dict().values(), single.state_dict().values()))
    assert scanner.state_dict() == executor.state_dict()


class Alternating(Summer):
    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.zeros(()))
        self.register_buffer("rate", torch.zeros(()))

    def move(self, x, *, doubles):
        if doubles:
            return {"total": self.total.mul_(2).clone(), "picked": torch.arange(3.0).gather(0, x).sum()}
        return {"total": self.total.add_(self.rate * x.sum()).clone()}


def alternated(executor, owner, limit, picks=(2, 1)):
    adding = Phase([0, 2, 3], (np.array([[1], [2], [3]], np.float32),), {"doubles": False})
    doubling = Phase([1, 4], (np.array(picks)[:, None],), {"doubles": True})
    return executor.scan_phases(owner, "move", [adding, doubling], [(owner.rate, [1, 2, 3, 4, 5])], {"total": limit})


@both
@pytest.mark.parametrize(("limit", "steps"), [(99, 5), (7, 3), (0, 1)])
def test_phases_take_turns_under_a_schedule_until_a_limit(kind, limit, steps):
    executor, owner = kind(), Alternating()
    # 1 * 1, doubled, plus 3 * 2, plus 4 * 3, doubled.
    expected = [{"total": 1}, {"total": 2, "picked": 2}, {"total": 8}, {"total": 20}, {"total": 40, "picked": 1}]
    assert alternated(executor, owner, limit) == expected[:steps]
    assert (owner.rate, owner.total) == (steps, expected[steps - 1]["total"])
    assert kind is Executor or list(executor.is_compiled.values()) == [True, True]


def test_a_failure_in_a_later_phase_is_raised():
    with pytest.raises(IndexError):
        alternated(CompiledExecutor(), Alternating(), 99, picks=(2, 3))


def test_phases_that_begin_eagerly_are_counted_as_single_calls():
    looped, single = CompiledExecutor(eager_calls=2), CompiledExecutor(eager_calls=2)
    single.scan_phases = functools.partial(Executor.scan_phases, single)
    for executor in (looped, single):
        owner = Alternating()
        assert [alternated(executor, owner, 999)[-1]["total"] for _ in range(2)] == [40, 200]
    assert looped.state_dict() == single.state_dict()


class Endless(Summer):
    def spin(self, x):
        self.calls.add_(1)
        return {"total": x.expand(2_000_000).mul(self.calls).sin().sum()}


@pytest.mark.skipif(not hasattr(signal, "SIGVTALRM"), reason="needs a timer of processor time")
def test_a_signal_is_answered_long_before_a_native_loop_ends():
    def interrupt(*_):
        raise KeyboardInterrupt

    owner, executor, steps = Endless(), CompiledExecutor(), np.ones((20_000, 1), np.float32)
    executor.scan(owner, "spin", (steps[:1],), {}, False)
    assert all(executor.is_compiled.values())
    before = signal.signal(signal.SIGVTALRM, interrupt)
    try:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0.05)
        with pytest.raises(KeyboardInterrupt):
            executor.scan(owner, "spin", (steps,), {}, False)
    finally:
        signal.signal(signal.SIGVTALRM, before)
    assert 1 < owner.calls < len(steps)
