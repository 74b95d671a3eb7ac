"""Checking that a newly compiled step gives the eager step's results. The state is left as it was."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from ding_like.executor.eager import Call, Executor, Owner
from ding_like.executor.guard.checks import SavedTensor
from ding_like.executor.recorder import NotCompilableError
from ding_like.executor.tracing import Step, Trace, first_line, state_of
from ding_like.utils.streams import isolated_randomness
from ding_like.utils.tree import tree_leaves, tree_map


class _Outcome(NamedTuple):
    outputs: dict[str, Any]
    weight_changes: Tensor
    other_state: list[Tensor]
    generator: Tensor


def compare_with_eager(step: Step, traced: Trace, owner: Owner, call: Call) -> None:
    saved = [*map(SavedTensor, {id(tensor): tensor for tensor in (*state_of(owner), *traced.state)}.values())]
    expected = _try(lambda: Executor().run(owner, *call), saved)
    try:
        found = _try(lambda: step(call.leaves), saved)
    except NotCompilableError:
        raise
    except Exception as error:
        raise NotCompilableError(f"the traced {call.method} failed ({first_line(error)})") from error
    pairs = tree_leaves(tree_map(lambda *pair: pair, expected.outputs, found.outputs))
    pairs += zip(expected.other_state, found.other_state, strict=True)
    agree = all(_is_near(torch.as_tensor(a), torch.as_tensor(b), 1e-3, 1e-5) for a, b in pairs)
    # Adam turns rounding noise in a gradient near zero into a whole step, so weights are compared in bulk.
    wanted = expected.weight_changes
    differing = ((found.weight_changes - wanted).abs() > 0.1 * wanted.abs() + 1e-7).sum()
    if not agree or differing > 0.25 * wanted.count_nonzero() or not torch.equal(expected.generator, found.generator):
        raise NotCompilableError(f"the traced {call.method} does not give the same results as the eager one")


def _try(run: Callable[[], dict[str, Any]], saved: list[SavedTensor]) -> _Outcome:
    try:
        with isolated_randomness():
            outputs, generator = run(), torch.get_rng_state()
        changes = [(each.alias - each.values).flatten().cpu() for each in saved if _is_weight(each.tensor)]
        others = [each.alias.clone() for each in saved if not _is_weight(each.tensor)]
        return _Outcome(outputs, torch.cat([torch.zeros(0), *changes]), others, generator)
    finally:
        for each in saved:
            each.restore()


def _is_weight(tensor: Tensor) -> bool:
    return (tensor.requires_grad or isinstance(tensor, nn.Parameter)) and tensor.is_floating_point()


def _is_near(expected: Tensor, found: Tensor, relative: float, absolute: float) -> bool:
    if torch.equal(expected, found):
        return True
    expected, found = expected.double(), found.double()
    finite = expected.isfinite()
    if not torch.equal(finite, found.isfinite()):
        return False
    return bool((expected - found)[finite].norm() <= relative * expected[finite].norm() + absolute)
