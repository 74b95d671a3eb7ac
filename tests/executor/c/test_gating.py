import pytest
import torch

from ding_like.executor.c.gating import gate_products
from ding_like.executor.c.ir import Product
from tests.executor.c.graphs import bound, numbers, statements_of

backward = torch.ops.aten.threshold_backward


def gate_changes_in_between(x, y):
    product, gate = x @ x, y.clone()
    gate.neg_()
    return backward(product, gate, 0)


def place_is_in_use(x, y):
    place = y * 2
    product = x @ x
    before = place.sum(0)
    return torch.clamp_min(place.copy_(product.relu()), -1) + before


def sums_are_read_first(x, y):
    product = x @ x
    return product.sum(0) + product.relu_()


def two_layers(x, y):
    weight = y.detach().requires_grad_()
    with torch.enable_grad():
        return torch.autograd.grad(((x @ weight).relu() @ y).relu_().square().sum(), weight)[0]


CASES = {
    "relu": (1, lambda x, y: (x @ y).relu()),
    "relu in place": (1, lambda x, y: torch.addmm(x[0], x, y).relu_()),
    "relu of another shape": (1, lambda x, y: (x @ y).view(4, 5, 20).relu()),
    "relu of the transpose": (1, lambda x, y: (x @ y).t().relu()),
    "gradient": (1, lambda x, y: backward(x @ x, y, 0)),
    "two layers and a gradient": (3, two_layers),
    "another threshold": (0, lambda x, y: backward(x @ x, y, 1)),
    "a transposed gate": (0, lambda x, y: backward(x @ x, y.t(), 0)),
    "a broadcast gate": (0, lambda x, y: backward(x @ x, y[0], 0)),
    "the product is the gate": (0, lambda x, y: backward(y, x @ x, 0)),
    "a part": (0, lambda x, y: (x @ y)[:10].relu()),
    "the sums are read later": (0, lambda x, y: (product := x @ y).relu() + product),
    "the sums are read first": (0, sums_are_read_first),
    "the gate changes in between": (0, gate_changes_in_between),
    "the place is in use": (0, place_is_in_use),
}


@pytest.mark.parametrize(("gated", "case"), CASES.values(), ids=CASES)
def test_a_product_takes_a_relu_only_where_that_changes_nothing(gated, case):
    def function(x, y):
        return -case(x, y)

    x, y = ((3 * numbers(20, 20, seed=seed)).round() for seed in (0, 1))
    x[3, 4] = 0 if case is two_layers else torch.nan  # There it would reach every element.
    statements = gate_products(statements_of(function, x, y))
    assert sum(isinstance(each, Product) and each.gate is not None for each in statements) == gated
    step = bound(function, x, y)
    step()
    torch.testing.assert_close(step.results[0], function(x, y), rtol=0, atol=0, equal_nan=True)
