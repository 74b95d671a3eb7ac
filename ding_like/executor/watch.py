"""Noticing a change to what a trace has baked in: plain attributes, hooks, and which tensors the model holds."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

_TABLES = ("_parameters", "_buffers", "_modules", "_forward_hooks", "_forward_pre_hooks")


def host_state(objects: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    """Summarise the attributes of named objects. A module's registered tensors count by place, not by content."""
    return {
        f"{prefix}.{name}".lstrip("."): _summary(value, by_content=name not in _TABLES)
        for prefix, holder in objects
        for name, value in vars(holder).items()
        if name != "training"
    }


def _summary(value: Any, by_content: bool, depth: int = 0) -> Any:
    if isinstance(value, Tensor):
        # Some modules also list their parameters in a plain attribute.
        changes = value._version if by_content and not isinstance(value, nn.Parameter) else 0
        return id(value), value.data_ptr(), value.requires_grad, changes
    if isinstance(value, np.ndarray):
        return value.tobytes()
    if isinstance(value, np.random.Generator):
        return repr(value.bit_generator.state)
    if isinstance(value, torch.Generator):
        return value.get_state().tolist()
    if isinstance(value, bool | int | float | str | np.generic):
        return repr(value)
    if isinstance(value, list | tuple | dict) and depth < 4:
        return [
            _summary(item, by_content, depth + 1) for item in (value.values() if isinstance(value, dict) else value)
        ]
    return id(value)


class Watch:
    """Watches an owner's model, and the objects that its `baked_in()` names, if it has that."""

    def __init__(self, owner: Any) -> None:
        others = owner.baked_in().items() if hasattr(owner, "baked_in") else ()
        self._objects = [*owner.model.named_modules(prefix="model"), *others]
        self._tensors = [*owner.model.parameters(), *owner.model.buffers()]
        self._tables = [vars(holder) for _, holder in self._objects]
        self._tables += [getattr(module, name) for module in owner.model.modules() for name in _TABLES]
        self._state = host_state(self._objects)
        self._remember()

    def _remember(self) -> None:
        self._copies, self._places = [table.copy() for table in self._tables], self._current_places()

    def _current_places(self) -> list[Any]:
        return [*map(Tensor.data_ptr, self._tensors), *[tensor.requires_grad for tensor in self._tensors]]

    def changed(self, thorough: bool) -> str | None:
        """Return the name of what has changed, if anything has.

        Assignments show in a few microseconds. Only a `thorough` look sees a list or an array changed in place.
        """
        try:
            if not thorough and self._tables == self._copies and self._places == self._current_places():
                return None
        except (RuntimeError, ValueError):  # Comparing a tensor or an array with its replacement.
            pass
        now = host_state(self._objects)
        self._remember()  # The difference may be harmless, such as a switch between training and evaluation.
        return next((name for name in (*now, *self._state) if self._state.get(name) != now.get(name)), None)
