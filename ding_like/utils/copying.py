"""Copying a user's network, including those that `copy.deepcopy` refuses or ties to the original."""

import copy
import io
import threading
from collections import deque
from collections.abc import Iterator
from types import CellType, FunctionType, ModuleType
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from ding_like.utils.errors import ConfigError
from ding_like.utils.objects import instance_dict

Network = TypeVar("Network", bound=nn.Module)

# None of these holds anything that is learned, so the copy uses the original's.
_SHARED = (type(threading.Lock()), type(threading.RLock()), threading.Condition, io.IOBase, ModuleType)


def copy_model(model: Network, replaced: dict[int, Any] | None = None) -> Network:
    """Return a copy that computes with its own weights, or raise a ConfigError that names what cannot be copied.

    Args:
        replaced: By `id`, what the copy gets in place of some of the model's parts.
    """
    memo = dict(replaced or {})
    own = set(map(id, (*model.modules(), *model.parameters(), *model.buffers())))
    cells: list[CellType] = []
    held = list(_reachable(model, set(memo)))
    weights = [each for each in held if isinstance(each, nn.Parameter) and _is_dense(each)]
    for value in held:
        if isinstance(value, _SHARED):
            memo[id(value)] = value
        elif isinstance(value, Tensor) and not value.is_leaf:
            memo[id(value)] = _without_history(value, weights, memo)
        elif isinstance(value, FunctionType) and any(_holds(cell, own) for cell in value.__closure__ or ()):
            memo[id(value)] = _with_new_cells(value, own, cells)
    prepared = dict(memo)
    try:
        copied = copy.deepcopy(model, memo)
    except Exception as error:
        raise ConfigError(
            f"{type(model).__name__} must be copied, as for a target network, but {_culprit(model, prepared)} cannot "
            f"be ({type(error).__name__}: {error}). Keep that outside the model, or give it a __deepcopy__ method."
        ) from error
    for cell in cells:
        cell.cell_contents = memo.get(id(cell.cell_contents), cell.cell_contents)
    return copied


def _reachable(root: object, seen: set[int]) -> Iterator[Any]:
    """Yield what `root` holds, through containers and attributes."""
    values: list[Any] = [root]
    for value in values:
        if id(value) in seen:
            continue
        seen.add(id(value))
        yield value
        if isinstance(value, dict):
            values += value.values()
        elif isinstance(value, list | tuple | set | deque):
            values += value
        elif not isinstance(value, (*_SHARED, type, FunctionType, Tensor)):
            values += instance_dict(value).values()


def _without_history(tensor: Tensor, weights: list[nn.Parameter], memo: dict[int, Any]) -> Tensor:
    """Copy a result that a layer keeps, as `weight_norm` does. A view of a weight goes on following that weight."""
    for weight in weights if _is_dense(tensor) else ():
        offset = int(tensor.storage_offset() - weight.storage_offset())
        if 0 <= offset < weight.numel() and _memory(tensor) == _memory(weight):
            return copy.deepcopy(weight, memo).detach().as_strided(tensor.shape, tensor.stride(), offset)
    return tensor.detach().clone()


def _is_dense(tensor: Tensor) -> bool:
    """A sparse tensor has no storage to compare, nor has the weight of a lazy layer that has not run."""
    return tensor.layout == torch.strided and not nn.parameter.is_lazy(tensor)


def _memory(tensor: Tensor) -> int:
    return tensor.untyped_storage().data_ptr()


def _holds(cell: CellType, ids: set[int]) -> bool:
    return cell != CellType() and id(cell.cell_contents) in ids


def _with_new_cells(function: FunctionType, own: set[int], cells: list[CellType]) -> FunctionType:
    """`lambda x: self.layer(x)` would call the original's layer. The cells that are to be refilled join `cells`."""
    closure = []
    for cell in function.__closure__ or ():
        if _holds(cell, own):
            cells.append(cell := CellType(cell.cell_contents))
        closure.append(cell)
    copied = FunctionType(function.__code__, function.__globals__, None, function.__defaults__, tuple(closure))
    copied.__kwdefaults__ = function.__kwdefaults__
    vars(copied).update(vars(function))
    return copied


def _culprit(model: nn.Module, memo: dict[int, Any]) -> str:
    layers = {id(layer): layer for layer in model.modules()}
    for prefix, layer in model.named_modules():
        for name, value in vars(layer).items():
            try:
                copy.deepcopy(value, memo | layers)
            except Exception:
                return "its " + f"{prefix}.{name}".lstrip(".")
    return "a part of it"
