import pytest
import torch

from ding_like.executor.c.fusion import Loop, split
from ding_like.executor.c.ir import temporary
from tests.executor.c.graphs import kernels_of, numbers


def test_a_chain_and_its_sum_are_one_loop_that_stores_only_the_result():
    (loop,) = kernels_of(lambda x, bias: ((x + bias).tanh() * 2).sum(0), numbers(5, 4), numbers(4))
    assert len(loop.unstored) == 3
    assert [view.buffer.external for view in loop.writes()] == [True]


@pytest.mark.parametrize(("shape", "loops"), [((2, 12), [(2, 3, 4)]), ((4, 6), [(6, 4), (4, 6)])])
def test_a_reshape_is_crossed_if_one_shape_splits_both(shape, loops):
    kernels = kernels_of(lambda x: x.exp().view(shape).neg(), numbers(6, 4))
    assert [loop.shape for loop in kernels] == loops


@pytest.mark.parametrize(
    "function",
    [lambda x: x.exp().t() + x, lambda x: x / x.sum(1, keepdim=True), lambda x: x.exp().flip(0)],
    ids=["transposed", "after-a-sum", "reversed"],
)
def test_reading_another_point_of_a_loop_waits_for_its_end(function):
    assert len(kernels_of(function, numbers(3, 3))) == 2


def test_a_write_does_not_move_above_a_product_that_reads_the_old_values():
    def update(x):
        doubled = x * 2
        product = x @ x
        x.copy_(doubled + 1)
        return product

    assert [isinstance(kernel, Loop) for kernel in kernels_of(update, numbers(3, 3))] == [True, False, True]


def test_splitting_a_view_keeps_its_elements_in_order():
    view = temporary((4, 6), torch.float32)._replace(strides=(1, 4))
    assert split(view, (2, 2, 3, 2)).strides == (2, 1, 8, 4)
