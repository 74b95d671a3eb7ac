"""What a policy acts with beside its model and normalisers: a user's own layers, buffers, numbers and tables."""

import functools
from collections.abc import Collection, Iterator, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ding_like.policy.interface import PolicyInterface
from ding_like.policy.optim import Optimizer, Scheduled
from ding_like.utils.errors import CheckpointError
from ding_like.utils.registry import is_stock
from ding_like.utils.state import State, has_state_dict
from ding_like.utils.storage import pack
from ding_like.utils.torch_internals import may_have_forward_hooks

NUMERIC = (int, float, np.number, np.ndarray, Tensor)
_EXTRA_STATE = "_extra_state"


def is_all_stock(policy: PolicyInterface) -> bool:
    """Whether no code of the user's can have a say in how the policy acts."""
    plain = (is_stock(type(part)) and not may_have_forward_hooks(part) for part in policy.modules())
    return all(plain) and not own_attributes(policy).keys() - {"update_count"}


def own_attributes(policy: PolicyInterface) -> State:
    """Return `update_count`, and the plain attributes that a user's subclass or script has set."""
    kind: type = type(policy)
    managed = _managed_names(kind)
    return {name: value for name, value in vars(policy).items() if name not in managed}


@functools.cache
def _managed_names(kind: type) -> frozenset[str]:
    """Each built-in class lists its own, as `_managed`."""
    return frozenset(vars(nn.Module())).union(*(vars(base).get("_managed", ()) for base in kind.__mro__))


def other_weights(policy: PolicyInterface, reads: Collection[str]) -> State:
    """Return the rest of `policy.state_dict()`, without optimisers or the `training` parts that are not in `reads`."""
    named, for_training = policy.parts_for("acting", "warm_start"), policy.parts_for("training")
    known = {id(tensor) for part in named.values() for tensor in (*part.parameters(), *part.buffers())}
    optimisers = [path for path, part in policy.named_modules(remove_duplicate=False) if isinstance(part, Optimizer)]
    skipped = tuple(f"{path}." for path in (*named, *optimisers))
    return {
        key: value.detach() if isinstance(value, Tensor) else value
        for key, value in policy.state_dict(keep_vars=True).items()
        if key != _EXTRA_STATE and not key.startswith(skipped) and id(value) not in known
        if root_of(key) not in for_training or root_of(key) in reads
    }


def root_of(path: str) -> str:
    return path.partition(".")[0]


def attributes(policy: PolicyInterface, reads: Collection[str]) -> tuple[State, list[str]]:
    """Return what no `state_dict` has of the attributes in `reads`, and the names of those that no file can hold."""
    saved, unsaved = {}, []
    for path, value in _plain_attributes(policy, reads):
        try:
            pack(state := _state_of(value))
            saved[path] = state
        except CheckpointError:
            unsaved.append(path)
    return saved, unsaved


def _plain_attributes(policy: PolicyInterface, reads: Collection[str]) -> Iterator[tuple[str, object]]:
    for name, value in own_attributes(policy).items():
        if name in reads and value is not None and not _is_device(value):
            yield name, value
    for path, part in policy.named_modules():
        if root_of(path) not in reads:
            continue
        if isinstance(part, Scheduled):
            yield from ((f"{path}.{name}", getattr(part, name)) for name in ("current", "value"))
        elif not is_stock(type(part)):
            yield from ((f"{path}.{name}", value) for name, value in vars(part).items() if _is_learnable(value))


def _is_device(value: object) -> bool:
    """The policy may be loaded on another."""
    return isinstance(value, str | torch.device) and str(value).partition(":")[0] in ("cpu", "cuda", "mps", "xpu")


def _is_learnable(value: object) -> bool:
    if isinstance(value, list | tuple):
        return any(isinstance(item, nn.Module) for item in value) and all(map(has_state_dict, value))
    return isinstance(value, NUMERIC) and not isinstance(value, bool)


def _state_of(value: Any) -> object:
    if has_state_dict(value) and not isinstance(value, type):
        return value.state_dict()
    if isinstance(value, dict):
        return {key: _state_of(item) for key, item in value.items()}
    return type(value)(map(_state_of, value)) if type(value) in (list, tuple) else value


def load_other_weights(policy: PolicyInterface, weights: Mapping[str, object]) -> None:
    """Load those of `other_weights` that the policy has. Another algorithm's may be among them."""
    own = other_weights(policy, {root_of(key) for key in weights})
    put(policy, {key: value for key, value in weights.items() if key in own})


@torch.no_grad()
def put(policy: PolicyInterface, values: Mapping[str, object]) -> None:
    """Give the policy these weights or attributes. Tensors are written in place, as compiled steps hold them."""
    for path, saved in values.items():
        parent, _, name = path.rpartition(".")
        try:
            owner = policy.get_submodule(parent)
            if name == _EXTRA_STATE:
                owner.set_extra_state(saved)
            elif (value := _restored(now := getattr(owner, name, None), saved, policy.device)) is not now:
                setattr(owner, name, value)
        except (AttributeError, RuntimeError, TypeError, ValueError) as error:
            raise CheckpointError(
                f"The saved {path} does not fit {type(policy).__name__}: {str(error).rstrip('.')}. Use the class and "
                "settings that it was saved with."
            ) from error


def _restored(now: Any, saved: Any, device: torch.device) -> object:
    if has_state_dict(now):
        now.load_state_dict(saved)
        return now
    if isinstance(saved, Tensor):
        if isinstance(now, Tensor) and now.shape == saved.shape and 0 not in now.stride():
            return now.copy_(saved)
        if isinstance(now, nn.Parameter):
            raise ValueError(f"it was saved with shape {tuple(saved.shape)}, but has {tuple(now.shape)} here")
        return saved.to(now.device if isinstance(now, Tensor) else device, copy=True)
    if isinstance(now, dict) and isinstance(saved, dict):  # Filled in place, so a defaultdict stays one.
        items = {key: _restored(now.get(key), item, device) for key, item in saved.items()}
        now.clear()
        now.update(items)
        return now
    if type(saved) in (list, tuple) and type(now) is type(saved) and len(now) == len(saved):
        return type(saved)(_restored(*pair, device) for pair in zip(now, saved, strict=True))
    return saved.copy() if isinstance(saved, np.ndarray) else saved
