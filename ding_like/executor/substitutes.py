"""Traceable replacements for torch's functions that read tensors in Python or hide a loop in one operation."""

import contextlib
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from ding_like.executor.assertions import assume
from ding_like.utils.loops import loop_over


@contextlib.contextmanager
def plain_torch() -> Iterator[None]:
    """Within this, the CPU's attention and recurrent layers run as products and elementwise operations."""
    fused = torch._C._get_flash_sdp_enabled()
    torch._C._set_sdp_use_flash(False)
    try:
        with _Substitute():
            yield
    finally:
        torch._C._set_sdp_use_flash(fused)


class _Substitute(TorchFunctionMode):
    def __torch_function__(
        self, func: Callable[..., Any], types: object, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        result = _SUBSTITUTES[func](*args, **kwargs) if func in _SUBSTITUTES else NotImplemented
        return func(*args, **kwargs) if result is NotImplemented else result


def _is_all_true(valid: Tensor) -> bool:
    """`torch.distributions` raises unless this holds. The step makes that check at each call."""
    torch._assert_async(valid.all(), "A distribution of torch.distributions was given a value that it does not allow.")
    return True


def _truth(condition: Tensor) -> Any:
    assumed = assume(condition, sys._getframe(2))  # Past `__torch_function__`.
    return NotImplemented if assumed is None else assumed


def _one_hot(input: Tensor, num_classes: int = -1) -> Any:
    if num_classes < 0:
        return NotImplemented
    return input.new_zeros((*input.shape, num_classes)).scatter_(-1, input.unsqueeze(-1), 1)


def _lstm_cell(own: Tensor, projected: Tensor, state: Tensor) -> Tensor:
    write, keep, candidate, read = (projected + own).chunk(4, 1)
    content = keep.sigmoid() * state.chunk(2, 1)[1] + write.sigmoid() * candidate.tanh()
    return torch.cat([read.sigmoid() * content.tanh(), content], 1)


def _gru_cell(own: Tensor, projected: Tensor, state: Tensor) -> Tensor:
    (read, keep, candidate), (own_read, own_keep, own_candidate) = projected.chunk(3, 1), own.chunk(3, 1)
    candidate = (candidate + (read + own_read).sigmoid() * own_candidate).tanh()
    return candidate + (keep + own_keep).sigmoid() * (state - candidate)


def _layers(
    cell: Callable[..., Tensor],
    inputs: Tensor,
    first_states: Tensor,
    weights: Sequence[Tensor],
    has_biases: bool,
    layers: int,
    dropout: float,
    training: bool,
    bidirectional: bool,
    batch_first: bool,
) -> tuple[Tensor, Tensor]:
    """Return the outputs and last states of `torch.lstm` or `torch.gru`, whose arguments these are."""
    inputs = inputs.transpose(0, 1) if batch_first else inputs
    each = 4 if has_biases else 2
    last_states: list[Tensor] = []
    for layer in range(layers):
        if layer:
            inputs = functional.dropout(inputs, dropout, training)
        outputs = []
        for backwards in (False, True)[: 1 + bidirectional]:
            place = len(last_states)
            own = weights[each * place : each * (place + 1)]
            hidden, state = _layer(cell, inputs.flip(0) if backwards else inputs, first_states[place], *own)
            outputs.append(hidden.flip(0) if backwards else hidden)
            last_states.append(state)
        inputs = torch.cat(outputs, 2)
    return inputs.transpose(0, 1) if batch_first else inputs, torch.stack(last_states)


def _layer(
    cell: Callable[..., Tensor],
    inputs: Tensor,
    state: Tensor,
    from_input: Tensor,
    from_state: Tensor,
    input_bias: Tensor | None = None,
    state_bias: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    width = from_state.shape[1]

    def step(projected: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        state = cell(functional.linear(state[:, :width], from_state, state_bias), projected, state)
        return state[:, :width], state

    hidden, states = loop_over(step, [functional.linear(inputs, from_input, input_bias)], state)
    return hidden.unflatten(0, (len(inputs), -1)), states[-1]


def _lstm(inputs: Tensor, states: Sequence[Tensor], *rest: Any) -> Any:
    if isinstance(states, Tensor) or states[0].shape != states[1].shape:  # A packed sequence, or a projection.
        return NotImplemented
    outputs, last = _layers(_lstm_cell, inputs, torch.cat(list(states), 2), *rest)
    return outputs, *(part.contiguous() for part in last.chunk(2, 2))


def _gru(inputs: Tensor, states: Tensor, *rest: Any) -> Any:
    is_packed = isinstance(rest[0], Tensor)
    return NotImplemented if is_packed else _layers(_gru_cell, inputs, states, *rest)


_SUBSTITUTES: dict[Any, Callable[..., Any]] = {
    torch._is_all_true: _is_all_true,
    Tensor.__bool__: _truth,
    functional.one_hot: _one_hot,
    torch.lstm: _lstm,
    torch.gru: _gru,
}
