import math

import torch

from ding_like.executor.c.emit import emit
from tests.executor.c.graphs import bound, kernels_of, numbers


def recurrence(steps, rate=0.9):
    def function(state, weights):
        for _ in range(steps):
            state = (rate * (state @ weights)).tanh()
        return state

    return emit(kernels_of(function, numbers(3, 4), numbers(4, 4)))


def test_equal_loops_are_one_function():
    short, long = recurrence(2), recurrence(50)
    assert (short.source, len(long.calls)) == (long.source, 100)


def test_float_constants_are_not_in_the_text():
    assert recurrence(1, rate=0.9).source == recurrence(1, rate=-0.123).source


def test_sums_of_every_length_take_each_element_once():
    # Around each change in the number of lanes, with and without a remainder. Small integers add up exactly.
    sizes = (1, 7, 15, 16, 17, 1023, 1024, 1031)
    xs = [torch.arange(3.0 * size).view(3, size) for size in sizes]
    step = bound(lambda *xs: tuple(total for x in xs for total in (x.sum(1), x.sum(0), x.t().sum())), *xs)
    step()
    for x, rows, columns, whole in zip(xs, *(step.results[start::3] for start in range(3)), strict=True):
        assert torch.equal(rows, x.sum(1))
        assert torch.equal(columns, x.sum(0))
        assert whole == x.numel() * (x.numel() - 1) // 2


def test_nan_wins_a_maximum_from_any_place_and_extreme_constants_keep_their_values():
    x = torch.eye(40).masked_fill(torch.eye(40, dtype=torch.bool), math.nan)

    def function(x):
        lowest = torch.full((1,), -(2**63))
        return x.amax(1), x.amin(0), lowest, torch.full((1,), -0.0), torch.full((1,), -math.inf)

    step = bound(function, x)
    step()
    rows, columns, lowest, zero, infinity = step.results
    assert rows.isnan().all() and columns.isnan().all()
    assert (lowest.item(), zero.signbit().item(), infinity.item()) == (-(2**63), True, -math.inf)
