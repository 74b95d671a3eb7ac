"""A loop over time steps, which a tracing executor may keep as a loop."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from ding_like.utils.torch_internals import current_tracer

Step = Callable[..., tuple[Tensor, Tensor]]
"""Takes one step of each sequence and then the state. Returns an output [B, ...] and the next state."""


def loop_over(step: Step, sequences: Sequence[Tensor], state: Tensor) -> tuple[Tensor, Tensor]:
    """Return the outputs [T * B, ...] along sequences [T, ...], time first, and the states [T, ...] after each step."""
    record = getattr(current_tracer(), "record_loop", None)
    if record is not None and (recorded := record(step, sequences, state)) is not None:
        return recorded
    outputs, states = [], []
    for inputs in zip(*map(Tensor.unbind, sequences), strict=True):
        output, state = step(*inputs, state)
        outputs.append(output)
        states.append(state)
    return (torch.cat(outputs), torch.stack(states)) if len(outputs) > 1 else (outputs[0], state.unsqueeze(0))
