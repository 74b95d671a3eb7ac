"""Each row of the table of operations, and each decomposition, against torch."""

import math

import pytest
import torch
from torch.nn import functional

from ding_like.executor.c import operations
from ding_like.executor.c.decompositions import DECOMPOSITIONS
from tests.executor.comparing import Compiled, torch_calls_in

SIZES = [0, 1e-7, 1e-4, 0.5, 0.75, 1, 1.5, 2.5, 3, 21, 100, 1e30, math.inf]
FLOATS = [math.nan, *SIZES, *(-float(size) for size in SIZES)]
EDGES = {
    torch.float32: FLOATS,
    torch.float64: FLOATS,
    torch.int64: [-(2**30), -7, -2, -1, 0, 1, 2, 3, 7, 2**30],
    torch.uint8: [0, 1, 2, 3, 127, 128, 255],
    torch.bool: [False, True],
}
CANCELLING = ("addcmul", "addcdiv", "lerp", "silu_backward")
OTHER_ARGUMENTS = {"size": [3], "min_val": -1, "is_result": False, "self_is_result": False}


def calls_of(key, dtype):
    """Yield each form of a row's operation, as a function of three tensors."""
    name, *texts = key.split(".")
    packet = getattr(torch.ops.aten, name)
    for overload in (getattr(packet, each) for each in packet.overloads()):
        if overload._schema.is_mutable or "Tensor" not in map(str, (each.type for each in overload._schema.returns)):
            continue

        def call(*tensors, overload=overload):
            tensors, numbers, given = list(tensors), [2, 3, 0.75] if dtype.is_floating_point else [2, 3, 1], []
            for each in overload._schema.arguments:
                kind = str(each.type)
                if kind == "Tensor":
                    given.append(tensors.pop(0) > 0 if each.name in ("mask", "condition") else tensors.pop(0))
                elif kind == "number":
                    given.append(OTHER_ARGUMENTS.get(each.name, numbers.pop()))
                else:
                    given.append(
                        texts[0] if texts and "str" in kind else OTHER_ARGUMENTS.get(each.name, each.default_value)
                    )
            pairs = list(zip(overload._schema.arguments, given, strict=True))
            return overload(
                *(v for each, v in pairs if not each.kwarg_only), **{e.name: v for e, v in pairs if e.kwarg_only}
            )

        yield overload, call


@pytest.mark.parametrize(
    "dtype",
    [pytest.param(dtype, marks=[pytest.mark.slow] * (dtype in (torch.float64, torch.uint8))) for dtype in EDGES],
)
def test_each_row_matches_torch_on_edge_values(dtype):
    table = operations.FLOAT if dtype.is_floating_point else operations.INTEGER
    edges = torch.tensor(EDGES[dtype], dtype=dtype)
    # The third is a factor or a weight. With huge ones, a fused multiply-add decides what overflows.
    third = edges[~(edges.abs() > 100)] if dtype.is_floating_point else edges
    grids, calls = torch.cartesian_prod(edges, edges, third).T.contiguous(), {}
    for key in table:
        for overload, call in calls_of(key, dtype):
            try:
                calls[overload] = key, call, call(*grids)
            except (RuntimeError, TypeError):  # Torch has no such form for this type.
                continue
    assert {key for key, _, _ in calls.values()} == table.keys() or dtype in (torch.uint8, torch.bool)
    ours = Compiled(lambda *tensors: [call(*tensors) for _, call, _ in calls.values()], *torch.ones_like(grids))
    assert torch_calls_in(ours.graph) == set()
    wrong = {}
    for (overload, (key, _, expected)), found in zip(calls.items(), ours(*grids), strict=True):
        if (
            differs := ~torch.isclose(
                found, expected, rtol=2e-5, atol=1e-6 if key in CANCELLING else 1e-35, equal_nan=True
            )
        ).any():
            wrong[str(overload)] = torch.stack([*grids, found, expected], 1)[differs][:3].tolist()
    assert not wrong, "\n".join(map(str, wrong.items()))


def image(x):
    return x.view(2, 2, 6, 5)


def updating(x):
    """Batch norm's running statistics, of which its schema does not say that it writes to them."""
    mean, variance = x[0, 0].detach().clone(), x[1, 0].detach().abs()
    output = functional.batch_norm(x.mT, mean, variance, x[2, 0], x[3, 0], training=True, momentum=0.3)
    return output, mean, variance, functional.batch_norm(x.mT, mean.clone(), variance.clone(), x[2, 1], x[3, 1])


# Functions of floats [4, 5, 6] and of indices [4, 5] below 4.
ON_ANY_VALUES = {
    "clamp": lambda x, i: (x.clamp(-1, 0.5), x.clamp(x[0], x[1]), x.clamp(max=0), functional.hardtanh(x)),
    "lerp": lambda x, i: (x.lerp(x.flip(0), 0.1), x.lerp(x.flip(0), 0.9)),
    "powers": lambda x, i: [x**power for power in (1, 2, 3, -1, -2)],
    "division": lambda x, i: (x % 0.75, x.detach() // 0.7, x.detach() // x[0].detach(), i // 3, -i % 3, -i // 3),
    "nan_to_num": lambda x, i: (x.nan_to_num(), x.nan_to_num(1, 2, 3), i.div(2, rounding_mode="floor")),
    "extremes": lambda x, i: (
        *x.max(1),
        *x.min(-1, True),
        x.max(),
        x.argmax(),
        x.argmin(0),
        i.argmax(1),
        x.amin((0, 2)),
    ),
    "truth": lambda x, i: ((x > 1).any(1), (x > -1).all((0, 1)), x.detach().all(), i.any()),
    "means": lambda x, i: (x.mean((0, 2)), x.norm(dim=1), x.norm(1), x.logsumexp(1), x.logsumexp((0, 2), True)),
    "softmax": lambda x, i: (
        x.softmax(1),
        x.log_softmax(-1),
        torch._safe_softmax(x.masked_fill(i[..., None] > 1, -math.inf), 2),
    ),
    "joining": lambda x, i: (
        torch.cat([x, i[..., None]], 2),
        torch.stack([x, -x], 1),
        x.roll((1, -8), (0, 2)),
        x.repeat(2, 1, 2, 1),
    ),
    "margins": lambda x, i: (functional.pad(x, (2, -1, 0, 1), value=3), x.tril(1), x.triu(-2), x[1:, 2, ::2]),
    "index": lambda x, i: (x[i - 4], x[:, i], x[i, :, i - 2], x[:, i, i[0]], x.index_select(2, i[0].int())),
    "index_put": lambda x, i: (
        x.index_put((i, i - 1), x[0, 0], True),
        x.index_put((i > 1,), x.new_ones(())),
        x.index_add(1, i[0], x),
    ),
    "embedding": lambda x, i: (functional.embedding(i, x[0]), functional.embedding(i[0], x[1], padding_idx=2)),
    "pooling": lambda x, i: (
        functional.max_pool2d(image(x), 2),
        functional.max_pool2d(image(x), (3, 2), 1, 1),
        functional.max_pool1d(x, 2, 1, 0, 2),
    ),
}
ON_FINITE_VALUES = {
    "variances": lambda x, i: (x.var(1), x.std((0, 1), correction=0), *torch.var_mean(x, 2), *torch.std_mean(x)),
    "activations": lambda x, i: (
        functional.gelu(x),
        functional.gelu(x, approximate="tanh"),
        functional.mish(30 * x),
        functional.logsigmoid(30 * x),
        functional.glu(x),
        functional.prelu(x, x[0, :, 0]),
    ),
    "regression": lambda x, i: [
        loss(x, x.flip(0), reduction=how)
        for how in ("none", "mean", "sum")
        for loss in (functional.mse_loss, functional.huber_loss, functional.smooth_l1_loss)
    ],
    "two_classes": lambda x, i: (
        functional.binary_cross_entropy(x[..., 0].sigmoid(), i / 3, i + 1.0),
        functional.binary_cross_entropy_with_logits(9 * x[..., 0], i / 3, i + 1.0, pos_weight=i[0] / 2),
    ),
    "classes": lambda x, i: (
        *(
            functional.nll_loss(x[0], i[0], x[1, 0].detach().exp(), ignore_index=1, reduction=how)
            for how in ("none", "mean", "sum")
        ),
        functional.nll_loss(x[0, 0], i[0, 0]),
    ),
    "norms": lambda x, i: (
        functional.layer_norm(x, (5, 6), x[0], x[1]),
        functional.layer_norm(x + 9, (6,)),
        functional.group_norm(x.mT, 2, x[0, 0], x[0, 1]),
        *updating(x),
    ),
    "vectors": lambda x, i: (x[0].mv(x[1, 0]), x[0, 0].dot(x[1, 1])),
    "convolutions": lambda x, i: (
        functional.conv1d(x, x[:3, :, :2], x[0, 0, :3], 2, 1),
        functional.conv2d(image(x), image(x)[..., :2, :3], None, (1, 2), (2, 0), (2, 1)),
    ),
    "averages": lambda x, i: (functional.avg_pool2d(image(x), 2), functional.avg_pool2d(image(x), 3, (2, 1), 1)),
}


def with_gradients(cases):
    def run(x, index):
        x, results = x.detach().requires_grad_(), {}
        for name, case in cases.items():
            for place, output in enumerate(case(x, index)):
                results[name, place] = output.detach()
                if output.requires_grad:
                    weights = (torch.arange(output.numel()).view_as(output) * 0.7).cos()
                    results[name, place, "gradient"] = torch.autograd.grad(
                        (output * weights).sum(), x, retain_graph=True
                    )[0]
        return results

    return run


def draw(seed):
    generator = torch.Generator().manual_seed(seed)
    return torch.randn(4, 5, 6, generator=generator), torch.randint(4, (4, 5), generator=generator)


def decompose(cases):
    function = with_gradients(cases)
    return function, Compiled(lambda *inputs: function(*inputs).values(), *draw(0))


@pytest.fixture(scope="module")
def decomposed():
    return decompose(ON_ANY_VALUES), decompose(ON_FINITE_VALUES)


def test_each_decomposition_is_tried_and_needs_no_torch_call(decomposed):
    (_, first), (_, second) = decomposed
    assert DECOMPOSITIONS.keys() - first.operations - second.operations == set()
    assert torch_calls_in(first.graph) | torch_calls_in(second.graph) == {"_assert_async"}


@pytest.mark.parametrize("seed", [1, 2])
def test_decompositions_and_their_gradients_match_torch(decomposed, seed):
    for function, ours in decomposed:
        expected = function(*draw(seed))
        torch.testing.assert_close(dict(zip(expected, ours(*draw(seed)), strict=True)), expected, rtol=1e-4, atol=2e-5)


@pytest.mark.parametrize("seed", [1, 2, 3])
def test_ties_nan_and_infinities_pass_as_in_torch(decomposed, seed):
    (x, index), (function, ours) = draw(seed), decomposed[0]
    x = x.round()
    x.view(-1)[seed::17], x.view(-1)[5 * seed :: 23], x[seed, 0] = math.nan, math.inf, -math.inf
    expected = function(x, index)
    found = dict(zip(expected, ours(x, index), strict=True))
    torch.testing.assert_close(found, expected, rtol=1e-4, atol=2e-5, equal_nan=True)


@pytest.mark.parametrize(
    ("function", "lowest"),
    [
        (lambda x, i: x[i], -3),
        (lambda x, i: x[i * 0 + 1, i], -3),
        (lambda x, i: x.index_put((i * 0 + 1, i), x[0, 0]), -3),
        (lambda x, i: x.gather(1, i[None]), 0),
        (lambda x, i: x.scatter_add(1, i[None], x), 0),
        (lambda x, i: functional.embedding(i, x), 0),
        (lambda x, i: functional.nll_loss(x[:2], i), 0),
    ],
)
def test_an_index_out_of_range_raises(function, lowest):
    x, good = torch.arange(9.0).view(3, 3), torch.tensor([lowest, 2])
    ours = Compiled(lambda *inputs: [function(*inputs)], x, torch.zeros(2, dtype=torch.int64))
    for bad in (3, lowest - 1, 2**62, -(2**63)):
        with pytest.raises(IndexError, match="out of range"):
            ours(x, torch.tensor([0, bad]))
    assert torch.equal(ours(x, good)[0], function(x, good))
