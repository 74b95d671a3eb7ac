"""Putting saved weights back, with an error that says what differs."""

from collections.abc import Mapping
from typing import Any, Protocol, TypeGuard, runtime_checkable

import numpy as np
from torch import Tensor, nn

from ding_like.utils.errors import CheckpointError

State = dict[str, Any]
"""What a `state_dict` returns: numbers, text, bytes, arrays and tensors, in lists and dicts. No code is stored."""


@runtime_checkable
class Stateful(Protocol):
    def state_dict(self) -> State: ...
    def load_state_dict(self, state: State, /) -> object: ...


@runtime_checkable
class _GivesHint(Protocol):
    hint_if_saved_with_weights: str
    """For a module without weights: what to change if the saved state has some in its place."""


def load_module(module: nn.Module, state: Mapping[str, Any], what: str) -> None:
    """Load `state` whole, or refuse it before anything changes.

    A module's `fixed_buffers` must be as saved. Its `later_buffers` are those that it can load without.
    """
    ours, later = module.state_dict(), _declared(module, "later_buffers")
    faults = [f"{key} is not in the saved state" for key in ours if key not in state and key not in later]
    faults += [f"{key} is only in the saved state" for key in state if key not in ours]
    faults += [
        f"{key} was saved with shape {tuple(state[key].shape)}, but has {tuple(value.shape)} here"
        for key, value in ours.items()
        if isinstance(value, Tensor)
        and isinstance(state.get(key), Tensor | np.ndarray)
        and state[key].shape != value.shape
    ]
    fixed = _declared(module, "fixed_buffers")
    faults = faults or [
        f"{key} has other values here" for key in fixed if not ours[key].cpu().allclose(state[key].cpu())
    ]
    if faults:
        more = f" (and {len(faults) - 2} more)" if len(faults) > 2 else ""
        hints = (
            part.hint_if_saved_with_weights
            for prefix, part in module.named_modules()
            if isinstance(part, _GivesHint) and any(key.startswith(f"{prefix}.") for key in state)
        )
        raise CheckpointError(
            f"The saved {what} does not fit: {'; '.join(faults[-2:])}{more}. "
            + next(hints, "Use the network and settings that it was saved with.")
        )
    module.load_state_dict(state)


def _declared(module: nn.Module, kind: str) -> list[str]:
    parts = module.named_modules(remove_duplicate=False)
    return [f"{prefix}.{name}".lstrip(".") for prefix, part in parts for name in getattr(part, kind, ())]


def has_state_dict(value: object) -> TypeGuard[Stateful]:
    # Ask the class: an old Gym wrapper forwards attributes, and would pass the inner env's state off as its own.
    return issubclass(type(value), Stateful)
