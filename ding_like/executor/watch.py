"""Noticing a change to what a trace has baked in: plain attributes, hooks, and which tensors the model holds."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

_TABLES = ("_parameters", "_buffers", "_modules", "_forward_hooks", "_forward_pre_hooks")
_VALUES = (bool, int, float, str, np.generic, np.ndarray, Tensor, list, tuple)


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


def policy_in(owner: Any) -> Any:
    return owner._modules.get("policy", owner)  # A fused rollout holds one.


class Watch:
    """Watches an owner's model, its policy's values among `read`, and the objects that its `baked_in()` names."""

    def __init__(self, owner: Any, read: Iterable[str]) -> None:
        self._own = own = vars(policy_in(owner))
        self._read = sorted(name for name in read if isinstance(own.get(name), _VALUES))
        others = owner.baked_in().items() if hasattr(owner, "baked_in") else ()
        self._objects = [*owner.model.named_modules(prefix="model"), *others]
        self._tensors = [*owner.model.parameters(), *owner.model.buffers()]
        self._tables = [vars(holder) for _, holder in self._objects]
        self._tables += [getattr(module, name) for module in owner.model.modules() for name in _TABLES]
        self._state = self._current_state()
        self._remember()

    def _current_state(self) -> dict[str, Any]:
        own = {f"policy.{name}": _summary(self._own.get(name), by_content=True) for name in self._read}
        return host_state(self._objects) | own

    def _remember(self) -> None:
        self._copies, self._places = [table.copy() for table in self._tables], self._current_places()

    def _current_places(self) -> list[Any]:
        trains = [tensor.requires_grad for tensor in self._tensors]
        return [*map(Tensor.data_ptr, self._tensors), *trains, *map(self._own.get, self._read)]

    def changed(self, thorough: bool) -> str | None:
        """Return the name of what has changed, if anything has.

        Assignments show in a few microseconds. Only a `thorough` look sees a list or an array changed in place.
        """
        try:
            if not thorough and self._tables == self._copies and self._places == self._current_places():
                return None
        except (RuntimeError, ValueError):  # Comparing a tensor or an array with its replacement.
            pass
        now = self._current_state()
        self._remember()  # The difference may be harmless, such as a switch between training and evaluation.
        return next((name for name in (*now, *self._state) if self._state.get(name) != now.get(name)), None)
