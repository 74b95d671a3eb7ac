"""Gymnasium's wrappers as torch functions of batches, for a file that acts in the raw env."""

import copy
import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from gymnasium import spaces, wrappers
from torch import Tensor

from ding_like.envs.single.effects import ACTIONS
from ding_like.recipes.trained.detached import DetachedWrapper, DetachedWrappers
from ding_like.utils.errors import ConfigError
from ding_like.utils.tree import TensorTree

Function = Callable[[Any], Any]
_MOST_CHOICES = 100_000


def in_torch(detached: DetachedWrappers | None) -> tuple[Function, Function]:
    """Return what the wrappers do to raw observations, and to the policy's actions."""
    parts = [(ACTIONS in part.changes, _translated(part)) for part in (detached.parts if detached else ())]
    inward = [function for on_actions, function in reversed(parts) if on_actions]
    return _chained([function for on_actions, function in parts if not on_actions]), _chained(inward)


def _chained(functions: list[Function]) -> Function:
    return lambda value: functools.reduce(lambda done, function: function(done), functions, value)


def _translated(part: DetachedWrapper) -> Function:
    function = (_on_actions if ACTIONS in part.changes else _on_observations)(part) if part.is_stateless else None
    if function is None:
        reason = "it has no counterpart in torch" if part.is_stateless else "it keeps state between steps"
        raise ConfigError(
            f"The file cannot hold {part.name}: {reason}. Export with --faces wrapped (in Python, faces='wrapped') "
            "and apply the wrappers around the file, or act with load_policy(path, faces='raw')."
        )
    return function


def _on_actions(part: DetachedWrapper) -> Function | None:
    wrapper, inner, outer = part.wrapper, part.inner.action_space, part.wrapper.action_space
    if isinstance(outer, spaces.Discrete) and outer.n <= _MOST_CHOICES and inner.shape is not None:
        start = int(outer.start)
        rows = [copy.deepcopy(wrapper.action(start + index)) for index in range(outer.n)]
        table = torch.from_numpy(np.array(rows, inner.dtype).reshape(-1, *inner.shape))
        return lambda action: table[action.long() - start]
    if type(wrapper) is wrappers.RescaleAction:
        return _affine(wrapper.action, inner, getattr(torch, str(inner.dtype)))
    if type(wrapper) is wrappers.ClipAction and isinstance(inner, spaces.Box):
        low, high = torch.tensor(inner.low), torch.tensor(inner.high)
        return lambda action: action.maximum(low).minimum(high)
    return None


def _on_observations(part: DetachedWrapper) -> Function | None:
    wrapper, inner, outer = part.wrapper, part.inner.observation_space, part.wrapper.observation_space
    match type(wrapper):
        case wrappers.RescaleObservation:
            return _affine(wrapper.observation, inner, _stored(outer))
        case wrappers.FlattenObservation:
            return lambda obs: torch.cat([piece.to(_stored(outer)) for piece in _flattened(inner, obs)], 1)
        case wrappers.ReshapeObservation:
            return lambda obs: obs.reshape(-1, *outer.shape)
        case wrappers.DtypeObservation if isinstance(inner, spaces.Box):
            return lambda obs: obs.to(_stored(outer))
        case wrappers.FilterObservation if isinstance(inner, spaces.Dict):
            return lambda obs: {key: obs[key] for key in outer}
        case wrappers.FilterObservation:
            return lambda obs: {str(place): obs[str(key)] for place, key in enumerate(wrapper.filter_keys)}
    return None


def _affine(function: Function, space: spaces.Space, dtype: torch.dtype) -> Function:
    offset = function(np.zeros(shape := space.shape or ()))
    slope, intercept = (torch.tensor(each, dtype=dtype) for each in (function(np.ones(shape)) - offset, offset))
    return lambda values: values.to(dtype) * slope + intercept


def _stored(space: spaces.Space) -> torch.dtype:
    return torch.float32 if np.dtype(space.dtype).kind == "f" else torch.from_numpy(np.empty(0, space.dtype)).dtype


def _flattened(space: Any, obs: TensorTree) -> list[Tensor]:
    if isinstance(obs, dict):
        parts = space.items() if isinstance(space, spaces.Dict) else enumerate(space)
        return [piece for key, part in parts for piece in _flattened(part, obs[str(key)])]
    rows = obs.reshape(-1, int(np.prod(space.shape)))
    if not isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        return [rows]
    counts, starts = np.ravel(space.n if isinstance(space, spaces.Discrete) else space.nvec), np.ravel(space.start)
    values = (torch.arange(start, start + count) for start, count in zip(starts, counts, strict=True))
    return [rows[:, place, None] == each for place, each in enumerate(values)]
