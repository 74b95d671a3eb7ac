"""A policy as the serial collector sees it: one of our views, or any object with their methods."""

import contextlib
from collections.abc import Mapping
from typing import Any, Protocol

import numpy as np
import torch

from ding_like.league.players import kwargs_for
from ding_like.policy.base import Policy
from ding_like.policy.views import CollectView, EvalView
from ding_like.spaces import DiscreteSpec
from ding_like.utils.errors import ConfigError
from ding_like.utils.objects import has_methods, is_named_tuple


class SerialPolicy(Protocol):
    """One that records also has `process_transition` and `get_train_sample`. `get_attribute` is optional."""

    def forward(self, obs: Mapping[int, Any], /) -> Mapping[int, Any]: ...
    def reset(self, data_id: list[int] | None = None, /) -> object: ...


class SerialPlayer:
    def __init__(self, policy: SerialPolicy, on_policy: bool | None) -> None:
        """`on_policy` is the collector's setting. Without one, the policy's own counts."""
        self.policy: Any = policy
        self.ours: Policy | None = policy.policy if isinstance(policy, CollectView | EvalView) else None
        self.records = bool(getattr(policy, "collect_data", not isinstance(policy, EvalView)))
        needed = ("forward", "reset", *(("process_transition", "get_train_sample") if self.records else ()))
        if lacking := [name for name in needed if not has_methods(policy, name)]:
            raise ConfigError(
                f"A {type(policy).__name__} cannot play: it lacks {', '.join(lacking)}. Give policy.collect_mode, or "
                "an object with its methods. One that only plays sets collect_data = False."
            )
        cfg = self._attribute("cfg")
        self.n_sample: int | None = _entry(_entry(cfg, "collect"), "n_sample")
        window = self.ours and self.ours.window
        self.unroll_len: int = window.length if window else self._attribute("unroll_len") or 1
        own = self.ours.data_spec.on_policy if self.ours else _entry(cfg, "on_policy")
        self.on_policy = bool(own if on_policy is None else on_policy)

    def _attribute(self, name: str) -> Any:
        with contextlib.suppress(AttributeError, KeyError, NotImplementedError):
            return self.policy.get_attribute(name)

    def forward(self, obs: Mapping[int, Any], kwargs: Mapping[str, Any]) -> Mapping[int, Any]:
        if self.ours is not None:
            kwargs = {} if isinstance(self.policy, EvalView) else kwargs_for(self.ours, kwargs)
        return self.policy.forward(obs, **kwargs)

    def env_action(self, output: Mapping[str, Any]) -> Any:
        action = output["action"]
        if isinstance(action, torch.Tensor):
            action = action.numpy(force=True).copy()
        if self.ours is None:
            return action
        layout = self.ours.actions
        return layout.scale(action) if isinstance(layout, DiscreteSpec) else layout.scale(action[None])[0]


def _entry(section: object, name: str) -> Any:
    return section.get(name) if isinstance(section, Mapping) else getattr(section, name, None)


def as_tensors(value: object, as_float: bool = False) -> Any:
    """Copy the arrays in any nest of containers into tensors. Python's numbers stay, unless `as_float`."""
    if isinstance(value, Mapping):
        return {key: as_tensors(item, as_float) for key, item in value.items()}
    is_numbers = isinstance(value, list | tuple) and value and all(isinstance(item, int | float) for item in value)
    if as_float and (is_numbers or isinstance(value, int | float | np.generic | torch.Tensor)):
        return torch.as_tensor(value, dtype=torch.float32)
    if isinstance(value, np.ndarray) and value.dtype.kind in "biuf":
        return torch.from_numpy(value.astype(np.float32 if as_float or value.dtype == np.float64 else value.dtype))
    if isinstance(value, list | tuple):
        items = [as_tensors(item, as_float) for item in value]
        return type(value)(*items) if is_named_tuple(type(value)) else type(value)(items)
    return value
