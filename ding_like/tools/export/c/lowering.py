"""A policy's step as loops alone: what the compiler leaves to torch or to its matrix products is spelt out here."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from ding_like.executor.c.fusion import Loop, fuse
from ding_like.executor.c.ir import Assign, Lookup, Operand, Product, Statement, TorchCall, View, constant, temporary
from ding_like.executor.c.lowering import lower
from ding_like.executor.c.simplify import simplify
from ding_like.executor.recorder import NotCompilableError, Operation
from ding_like.tools.export.c.text import TYPES

# Python may have used such an operation's result, even if no later operation does.
_UNREPEATABLE = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape, torch.Tag.nondeterministic_seeded}


def loops_of(operations: Sequence[Operation], inputs: list[Tensor], action: Tensor) -> tuple[list[Loop], list[View]]:
    """Return the loops, and the views that stand in them for the inputs and then the action."""
    graph = lower(_varying(operations, [*inputs, action]), inputs, [action], whole=_RULES)
    statements: list[Any] = [each for statement in graph.statements for each in _spelt_out(statement)]
    kept = simplify(statements)
    for statement in (*kept, *(each for each in statements if _is_unrepeatable(each))):
        if isinstance(statement, TorchCall):
            raise NotCompilableError(f"it has no C for the operation {statement.func._schema.name}")
    return [kernel for kernel in fuse(kept) if isinstance(kernel, Loop)], [*graph.arguments, *graph.results]


def _is_unrepeatable(statement: Statement) -> bool:
    return isinstance(statement, TorchCall) and not _UNREPEATABLE.isdisjoint(statement.func.tags)


def _varying(operations: Sequence[Operation], ports: Sequence[Tensor]) -> list[Operation]:
    """Leave out what depends on the weights alone, such as a normaliser's std. Its result becomes a constant."""
    varying, made = _memories(ports), _memories(ports)
    for operation in operations:
        if not operation.func._schema.is_mutable:
            made |= _memories(operation.result)
        elif (changed := _memories(operation.result)) <= made:
            varying |= changed  # The trace has lost the values that were there before.
        else:
            raise NotCompilableError(f"the model changes one of its own tensors, with {operation.func._schema.name}")
    kept = []
    for operation in operations:
        used = _memories([operation.args, list(operation.kwargs.values()), operation.result])
        if used & varying or torch.Tag.nondeterministic_seeded in operation.func.tags:
            varying |= _memories(operation.result)
            kept.append(operation)
    return kept


def _memories(value: object) -> set[torch.UntypedStorage]:
    if isinstance(value, list | tuple):
        return set().union(*map(_memories, value))
    return {value.untyped_storage()} if isinstance(value, Tensor) else set()


def _spelt_out(statement: Statement) -> Sequence[Statement]:
    if isinstance(statement, Product):
        return _product(statement.target, statement.left, statement.right, statement.bias)
    if not isinstance(statement, TorchCall) or statement.mutated:
        return [statement]
    rule = _RULES.get(statement.func._schema.name.removeprefix("aten::"))
    if rule is None or any(view.dtype not in TYPES for view in (*statement.reads(), *statement.writes())):
        return [statement]
    return rule(statement, **{"x" if key == "self" else key: value for key, value in statement.arguments.items()})


def _assign(target: View, code: str, *operands: Operand, fold: str | None = None) -> Assign:
    """The operands' type is that of the first, and their shape that of the target."""
    spread = tuple(each.broadcast(target.shape) if isinstance(each, View) else each for each in operands)
    dtype = operands[0].dtype if isinstance(operands[0], View) else target.dtype
    return Assign(target.broadcast(target.shape), code, spread, dtype, fold)


def _repeated(view: View, dim: int, *sizes: int) -> View:
    """Insert dimensions before `dim` along which the view stays where it is."""
    shape, strides = view.shape, view.strides
    return view._replace(
        shape=(*shape[:dim], *sizes, *shape[dim:]), strides=(*strides[:dim], *[0] * len(sizes), *strides[dim:])
    )


def _arranged(view: View, order: Sequence[int]) -> View:
    return view._replace(shape=tuple(view.shape[d] for d in order), strides=tuple(view.strides[d] for d in order))


def _grouped(view: View, dim: int, groups: int) -> View:
    """Split a dimension into `groups` and what each holds."""
    size, stride = view.shape[dim] // groups, view.strides[dim]
    return view._replace(
        shape=(*view.shape[:dim], groups, size, *view.shape[dim + 1 :]),
        strides=(*view.strides[:dim], size * stride, stride, *view.strides[dim + 1 :]),
    )


def _table(values: Tensor) -> View:
    values = values.clone(memory_format=torch.contiguous_format)
    return View(constant(values), values.dtype, 0, tuple(values.shape), values.stride())


def _over(target: View, sizes: Sequence[int]) -> View:
    """Return the target of a fold over further dimensions."""
    return _repeated(target, len(target.shape), *sizes)


def _product(target: View, left: View, right: View, bias: View | None) -> list[Statement]:
    """Each is [..., rows, columns]."""
    rank, total = len(target.shape), temporary(target.shape, target.dtype) if bias else target
    left = _repeated(left, rank - 1, 1)
    right = _repeated(_arranged(right, [*range(rank - 2), rank - 1, rank - 2]), rank - 2, 1)
    summed = _assign(_over(total, left.shape[-1:]), "{0} * {1}", left, right, fold="sum")
    return [summed, _assign(target, "{0} + {1}", total, bias)] if bias else [summed]


def _product_call(call: TorchCall, alpha: float = 1, beta: float = 1, **views: View) -> Sequence[Statement]:
    """One in float64, or one so large that the compiler leaves it to torch."""
    (*bias, left, right), (target,) = views.values(), call.writes()
    return _product(target, left, right, bias[0] if bias else None) if alpha == beta == 1 and left.count else [call]


def _windows(
    x: View, places: Sequence[int], fill: float, kernel: Sequence[int], *settings: Sequence[int]
) -> tuple[list[Statement], View]:
    """Return what pads `x`, and its windows, [..., *places, *kernel]. `settings` are stride, padding and dilation."""
    count, lead = len(places), len(x.shape) - len(places)
    kernel, stride, padding, dilation = (list(each) * (count // len(each)) for each in (kernel, *settings))
    reach = [(n - 1) * s + (k - 1) * d + 1 for n, s, k, d in zip(places, stride, kernel, dilation, strict=True)]
    sizes = [max(far, pad + size) for far, pad, size in zip(reach, padding, x.shape[lead:], strict=True)]
    statements: list[Statement] = []
    if tuple(sizes) != x.shape[lead:]:
        padded = inside = temporary((*x.shape[:lead], *sizes), x.dtype)
        for dim, pad in enumerate(padding, lead):
            inside = inside.narrow(dim, pad, x.shape[dim])
        statements, x = [_assign(padded, "{0}", fill), _assign(inside, "{0}", x)], padded
    steps = [step * gap for gaps in (stride, dilation) for step, gap in zip(x.strides[lead:], gaps, strict=True)]
    return statements, x._replace(shape=(*x.shape[:lead], *places, *kernel), strides=(*x.strides[:lead], *steps))


def _convolution(
    call: TorchCall, input: View, weight: View, bias: View | None, transposed: bool, groups: int, **how: Any
) -> Sequence[Statement]:
    if transposed:
        return [call]
    (target,), kernel, count = call.writes(), weight.shape[2:], len(weight.shape) - 2
    padding, windows = _windows(input, target.shape[2:], 0, kernel, how["stride"], how["padding"], how["dilation"])
    # The loops run over [batch, group, filter, *places, channel, *kernel].
    places, offsets = range(3, 3 + count), range(3 + count, 3 + 2 * count)
    windows = _repeated(_arranged(_grouped(windows, 1, groups), [0, 1, *places, 2, *offsets]), 2, 1)
    filters, total = _repeated(_grouped(weight, 0, groups), 2, *[1] * count), temporary(target.shape, target.dtype)
    summed = _assign(_over(_grouped(total, 1, groups), weight.shape[1:]), "{0} * {1}", windows, filters, fold="sum")
    return [*padding, summed, _assign(target, "{0} + {1}", total, _over(bias, [1] * count) if bias else 0)]


def _pooled(
    call: TorchCall, target: View, fold: str, x: View, kernel_size: list[int], stride: list[int], **how: Any
) -> list[Statement]:
    count, lowest = 3 if "3d" in call.func.name() else 2, -math.inf if x.dtype.is_floating_point else 0
    settings = stride or kernel_size, how["padding"], how.get("dilation", [1])
    padding, windows = _windows(x, target.shape[-count:], lowest if fold == "max" else 0, kernel_size, *settings)
    return [*padding, _assign(_over(target, windows.shape[-count:]), "{0}", windows, fold=fold)]


def _max_pool(call: TorchCall, x: View, **how: Any) -> Sequence[Statement]:
    """The call stays for the positions, and goes with the dead work unless the model uses them."""
    if not x.dtype.is_floating_point:
        return [call]
    values, positions = call.writes()
    return [*_pooled(call, values, "max", x, **how), TorchCall(call.func, call.arguments, [positions], [])]


def _average_pool(call: TorchCall, x: View, **how: Any) -> Sequence[Statement]:
    """What a window's sum is divided by depends on the settings and on its place, so torch is asked."""
    if not x.dtype.is_floating_point:
        return [call]
    (target,), ones = (
        call.writes(),
        torch.ones(x.shape, dtype=x.dtype).narrow(-4 if "3d" in call.func.name() else -3, 0, 1),
    )
    divisors = (call.func(ones, **how | {"divisor_override": 1}) / call.func(ones, **how)).round()
    total = temporary(target.shape, target.dtype)
    return [*_pooled(call, total, "sum", x, **how), _assign(target, "{0} / {1}", total, _table(divisors))]


def _adaptive_average_pool(call: TorchCall, x: View, output_size: list[int]) -> Sequence[Statement]:
    """It is a matrix product from the left, and one from the right."""
    (target,), lead = call.writes(), x.shape[:-2]
    down, across = (
        functional.adaptive_avg_pool1d(torch.eye(size, dtype=x.dtype), out)
        for size, out in zip(x.shape[-2:], output_size, strict=True)
    )
    half = temporary((*x.shape[:-1], output_size[1]), x.dtype)
    return [
        *_product(half, x, _repeated(_table(across), 0, *lead), None),
        *_product(target, _repeated(_table(down.T), 0, *lead), half, None),
    ]


def _sort(call: TorchCall, x: View, dim: int, descending: bool, **_: object) -> Sequence[Statement]:
    """An element's rank is the number of those that go before it. That is stable, and needs no recursion."""
    if not x.shape or not x.count:
        return [call]
    order = sorted(range(len(x.shape)), key=lambda each: each == dim % len(x.shape))
    x, values, positions = (_arranged(view, order) for view in (x, *call.writes()))
    last, size = len(x.shape) - 1, x.shape[-1]
    ranks, places = temporary(x.shape, torch.int32), _table(torch.arange(size, dtype=torch.int32))
    goes_before = "{2} != 0 ? {0} <= {1} : {0} < {1}".replace("<", ">" if descending else "<")
    is_earlier, whole = temporary((*x.shape, size), torch.bool), temporary(x.shape, torch.int64)
    return [
        _assign(is_earlier, "{0} < {1}", places, _over(places, [1])),
        _assign(_over(ranks, [size]), goes_before, _repeated(x, last, 1), _over(x, [1]), is_earlier, fold="sum"),
        Assign(Lookup(whole, last, ranks), "{0}", (places.broadcast(x.shape),), torch.int64, in_order=True),
        _assign(positions, "{0}", whole.narrow(last, 0, positions.shape[-1])),
        _assign(values, "{0}", Lookup(x, last, positions.broadcast(positions.shape))),
    ]


def _top(call: TorchCall, x: View, dim: int, largest: bool, **_: object) -> Sequence[Statement]:
    return _sort(call, x, dim, largest)


def _conversion(call: TorchCall, x: View, **_: object) -> Sequence[Statement]:
    """From or to a type that the compiler lacks, such as a depth camera's uint16."""
    return [_assign(call.writes()[0], "{0}", x)]


_RULES: dict[str, Callable[..., Sequence[Statement]]] = {
    **dict.fromkeys(("mm", "addmm", "bmm", "baddbmm"), _product_call),
    "convolution": _convolution,
    **dict.fromkeys(("max_pool2d_with_indices", "max_pool3d_with_indices"), _max_pool),
    **dict.fromkeys(("avg_pool2d", "avg_pool3d"), _average_pool),
    "_adaptive_avg_pool2d": _adaptive_average_pool,
    "sort": _sort,
    "topk": _top,
    **dict.fromkeys(("_to_copy", "clone"), _conversion),
    "_assert_async": lambda *_, **__: [],  # The file checks only that its inputs are finite.
}
"""The compiler's own convolutions and pools copy out every window, which a controller has no memory for."""
