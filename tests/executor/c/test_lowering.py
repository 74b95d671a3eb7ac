import pytest
import torch

from ding_like.executor.c.ir import Assign, Product, TorchCall
from ding_like.executor.c.lowering import lower
from ding_like.executor.recorder import NotCompilableError, OperationLog
from tests.executor.c.graphs import graph_of, numbers, statements_of


def test_views_become_the_offsets_and_strides_of_one_statement():
    (statement,) = statements_of(lambda x: x.t()[1:, ::2].unsqueeze(0).exp(), numbers(4, 3))
    (source,) = statement.operands
    assert (source.offset, source.shape, source.strides) == (1, (1, 2, 2), (0, 1, 6))


def test_a_sum_is_an_assignment_whose_target_stands_still_along_the_summed_dimension():
    (statement,) = statements_of(lambda x: x.sum(1), numbers(4, 3, 2))
    assert (statement.fold, statement.target.shape, statement.target.strides) == ("sum", (4, 3, 2), (2, 0, 1))


def test_a_linear_layer_is_one_product_that_reads_the_weights_in_place():
    (product,) = statements_of(torch.nn.functional.linear, numbers(5, 3), numbers(4, 3), numbers(4))
    assert isinstance(product, Product)
    assert (product.right.strides, product.bias.strides) == ((0, 1, 3), (0, 0, 1))


@pytest.mark.parametrize(
    "function",
    [torch.lgamma, lambda x: x.round(decimals=1), lambda x: x.half().exp()],
    ids=["no-row", "an-argument-that-the-row-ignores", "no-C-type"],
)
def test_what_has_no_rule_is_left_to_torch(function):
    assert {type(each) for each in statements_of(function, numbers(3))} == {TorchCall}


def test_an_operand_that_partly_overlaps_its_target_is_copied_first():
    def add_columns(x):
        x[:, 0] += x[:, 1]
        return x

    first, second, *_ = graph_of(add_columns, numbers(4, 2)).statements
    assert first.is_copy
    assert second.operands[-1].buffer is first.target.buffer is not second.target.buffer


@pytest.mark.parametrize(
    ("function", "dtype"),
    [
        (lambda whole, wide: whole / 2, torch.float32),
        (lambda whole, wide: whole < 0.5, torch.float32),
        (lambda whole, wide: whole == 2**40 + 1, torch.int64),
        (lambda whole, wide: whole.float().add_(wide), torch.float64),
    ],
)
def test_arithmetic_runs_in_the_type_that_torch_would_use(function, dtype):
    statements = graph_of(function, torch.arange(3), numbers(3).double()).statements
    assert [each.dtype for each in statements if isinstance(each, Assign) and len(each.operands) > 1] == [dtype]


def test_a_write_into_a_constant_is_refused():
    outside = torch.zeros(3)
    with pytest.raises(NotCompilableError, match="registered buffer"):
        graph_of(lambda x: outside.add_(x), numbers(3))


def test_lowering_leaves_the_arguments_as_they_are():
    x = torch.tensor([1.0, 5.0])
    with OperationLog() as log:
        x.clamp_(max=2).pow_(2)
    x.copy_(torch.tensor([7.0, 8.0]))
    assert lower(log.operations, [x], []).statements
    assert x.tolist() == [7.0, 8.0]
