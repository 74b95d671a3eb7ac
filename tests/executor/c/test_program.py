import pytest
import torch

from ding_like.executor.c.program import Bound, Program
from ding_like.executor.recorder import NotCompilableError
from tests.executor.c.graphs import bound, graph_of, numbers


def test_a_step_updates_its_arguments_in_place_around_a_torch_call():
    def function(x):
        x.add_(torch.tensor([1.0, 2.0]).mul_(2))  # The literal starts afresh at each call.
        return (-x).sort().values * 10

    x = torch.zeros(2)
    step = bound(function, x)
    step(), step()
    assert (x.tolist(), step.results[0].tolist()) == ([4, 8], [-80, -40])


@pytest.mark.parametrize("bad", [3, -1, 2**40])
@pytest.mark.parametrize("function", [lambda x, at: x.gather(0, at), lambda x, at: x.scatter_add(0, at, x)])
def test_an_index_out_of_range_is_an_error_and_the_step_stays_usable(function, bad):
    x, index = numbers(3), torch.tensor([2, 2])
    step = bound(function, x, index)
    index[1] = bad
    with pytest.raises(IndexError, match="out of range"):
        step()
    index[1] = 0
    step()
    assert torch.equal(step.results[0], function(x, index))


def test_the_error_of_a_torch_call_reaches_the_caller_and_ends_the_step():
    def function(weights, count):
        drawn = torch.multinomial(weights, 1)
        count.add_(drawn + 1)
        return drawn

    weights, count = torch.ones(1), torch.zeros(1, dtype=torch.int64)
    step = bound(function, weights, count)
    weights.fill_(-1)
    with pytest.raises(RuntimeError, match=r"probability|multinomial"):
        step()
    assert count.item() == 0


def test_tensors_that_lie_otherwise_than_in_the_trace_are_refused():
    x = numbers(2, 2)
    program = Program(graph_of(torch.add, x, x))
    with pytest.raises(NotCompilableError, match="layout"):
        Bound(program, [x.t(), x.clone()])
    with pytest.raises(NotCompilableError, match="share memory"):
        Bound(program, [x, x.detach()])
