"""Fusing a ReLU, or its gradient, into the matrix product before it, while the sums are still in registers."""

from collections import defaultdict
from dataclasses import replace

import torch

from ding_like.executor.c.ir import Assign, Buffer, Operand, Product, Statement, View
from ding_like.executor.c.operations import FLOAT

_RELU = FLOAT["relu"].format(self="{0}")
_GRADIENT = FLOAT["threshold_backward"].format(self="{0}", threshold="{1}", grad_output="{2}")
_SHORTEST_SIDE = 16  # Thinner products are not made in whole vectors, and a loop gates them faster.


def gate_products(statements: list[Statement]) -> list[Statement]:
    uses: dict[Buffer, list[int]] = defaultdict(list)
    for time, statement in enumerate(statements):
        for buffer in {view.buffer for view in (*statement.reads(), *statement.writes())}:
            uses[buffer].append(time)
    kept = dict(enumerate(statements))
    for time, product in enumerate(statements):
        if not isinstance(product, Product) or min(product.target.shape[1:]) < _SHORTEST_SIDE:
            continue
        made = product.target
        later = [each for each in uses[made.buffer] if each > time]
        if not later or (views := _target_and_gate(statements[later[0]], made)) is None:
            continue
        target, gate = views
        # The target is now written early, and the sums themselves never.
        is_free = target == made or (uses[target.buffer][0] == later[0] and len(later) == 1)
        passed = (statements[each] for each in uses[gate.buffer] if time <= each < later[0])
        gate_is_ready = gate == target or not any(view.may_overlap(gate) for each in passed for view in each.writes())
        if made.buffer.is_temporary and target.buffer.is_temporary and is_free and gate_is_ready:
            kept[time] = replace(product, target=target, gate=gate)
            del kept[later[0]]
    return list(kept.values())


def _target_and_gate(statement: Statement, made: View) -> tuple[View, View] | None:
    """If the statement gates all of `made`, element for element, return those two views in the shape of `made`."""
    if not isinstance(statement, Assign) or statement.fold or statement.dtype != torch.float32:
        return None
    gate: Operand
    if statement.code == _RELU:
        target, gate, value = statement.target, statement.target, statement.operands[0]
    elif statement.code == _GRADIENT and statement.operands[1] == 0 and statement.operands[0] != statement.target:
        target, gate, value = statement.target, statement.operands[0], statement.operands[2]
    else:
        return None
    if not (isinstance(target, View) and isinstance(gate, View) and isinstance(value, View)):
        return None
    is_all_of_it = value.buffer is made.buffer and value.extent == made.extent == (
        made.start,
        value.start + 4 * made.count,
    )
    alike = all(
        (each.dtype, each.count, each.strides) == (made.dtype, made.count, value.strides)
        for each in (target, gate, value)
    )
    if not (is_all_of_it and alike):
        return None
    return made._replace(buffer=target.buffer, offset=target.offset), made._replace(
        buffer=gate.buffer, offset=gate.offset
    )
