import torch

from ding_like.executor.c.ir import Assign, Product
from tests.executor.c.graphs import bound, numbers, statements_of


def copies_in(statements):
    return sum(isinstance(each, Assign) and each.is_copy for each in statements)


def test_work_that_nobody_reads_is_dropped_but_a_draw_is_kept():
    def wasteful(x):
        x.exp().sum(), torch.rand(3)
        return -x

    draw, negation = statements_of(wasteful, numbers(3))
    assert (draw.has_effect, negation.code) == (True, "-{0}")


def test_the_pieces_of_a_concatenation_are_made_in_their_places():
    first, second = statements_of(lambda x: torch.cat([(x @ x).flatten(), x.sum(0)]), numbers(3, 3))
    assert isinstance(first, Product)
    assert first.target.buffer is second.target.buffer
    assert (first.target.offset, second.target.offset) == (0, 9)


def test_a_clone_that_is_only_read_is_not_made():
    assert copies_in(statements_of(lambda x: x.clone().view(2, 2).clone().t().exp(), numbers(4))) == 0


def keeps_the_old(x):
    old = x.clone()
    x.add_(1)
    return old * x


def writes_the_clone(x):
    return x.clone().add_(1) * x


def reads_the_target_late(x):
    new = x.flip(0)
    total = x.cumsum(0)
    x.copy_(new)
    return total


def test_a_copy_stays_where_the_two_sides_differ_at_some_time():
    functions = (keeps_the_old, writes_the_clone, reads_the_target_late)
    arguments = [torch.tensor([1.0, 2.0]) for _ in functions]
    step = bound(lambda *xs: tuple(each(x) for each, x in zip(functions, xs, strict=True)), *arguments)
    step()
    assert [each.tolist() for each in step.results] == [[2, 6], [2, 6], [1, 3]]
    assert [each.tolist() for each in arguments] == [[2, 3], [1, 2], [2, 1]]
