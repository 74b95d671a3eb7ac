"""What acting needs, as arrays that Ray's object store can share: the networks and the normalisers."""

import copy
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ding_like.policy.base import Policy
from ding_like.policy.parts import (
    NUMERIC,
    attributes,
    is_all_stock,
    other_weights,
    own_attributes,
    put,
)
from ding_like.policy.probing import read_in_acting
from ding_like.spaces import space_from_dict
from ding_like.utils.errors import PipelineError
from ding_like.utils.registry import is_stock
from ding_like.utils.state import load_module
from ding_like.utils.storage import pack, unpack
from ding_like.utils.torch_internals import submodules

PackedWeights = dict[str, dict[str, Any]]


class Weights:
    def __init__(self, policies: Sequence[Policy], models: Sequence[nn.Module]) -> None:
        self.policies, self.models = policies, models
        self._fits = False
        self._reads = {policy: _read_in_exploring(policy) for policy in policies}
        self._received = self._others()

    def _parts(self) -> Iterator[tuple[str, nn.Module]]:
        for number, policy in enumerate(self.policies):
            for name, part in policy.parts_for("acting", "warm_start").items():
                yield f"{name} of policy {number}", part
        for number, model in enumerate(self.models):
            yield f"model {number} of ModelExchanger", model

    def _others(self) -> PackedWeights:
        """Return a copy of what policies of the user's own act with beside those parts."""
        return {
            f"others of policy {number}": copy.deepcopy(
                pack(other_weights(policy, reads) | attributes(policy, reads)[0])
            )
            for number, policy in enumerate(self.policies)
            if (reads := self._reads[policy])
        }

    def export(self) -> PackedWeights:
        """Return a copy. A module that is there twice is stored once, as pickling keeps identity."""
        parts = dict(self._parts())
        states = {
            part: {key: _as_array(value) if _is_weight(key) else value for key, value in part.state_dict().items()}
            for part in dict.fromkeys(parts.values())
        }
        return {name: states[part] for name, part in parts.items()} | self._others()

    def load(self, packed: PackedWeights) -> None:
        """Write into the modules in place, as compiled steps hold their tensors."""
        for part, name in {part: name for name, part in self._parts()}.items():
            if name not in packed:
                raise PipelineError(f"The learner has no {name}. Build the same policies and exchangers on every node.")
            state = {key: _as_tensor(value) if _is_weight(key) else value for key, value in packed[name].items()}
            if self._fits:
                part.load_state_dict(state)
            else:
                load_module(part, state, name)
        self._fits = True
        for number, policy in enumerate(self.policies):
            name = f"others of policy {number}"
            sent, before = packed.get(name, {}), self._received.get(name, {})
            # What the learner leaves alone may be this process's own state, such as that of exploring noise.
            put(policy, unpack({key: value for key, value in sent.items() if not _equal(value, before.get(key))}))
            self._received[name] = sent


def _read_in_exploring(policy: Policy) -> set[str]:
    """Exploring may change a policy, so it is not tried: any network or number of the user's own may be read."""
    if is_all_stock(policy):
        return set()
    numbers = {name for name, value in own_attributes(policy).items() if isinstance(value, NUMERIC)}
    return read_in_acting(policy) | numbers | (set() if is_stock(type(policy)) else set(submodules(policy)))


def _equal(first: object, second: object) -> bool:
    if type(first) is not type(second):
        return False
    if isinstance(first, dict) and isinstance(second, dict):
        return first.keys() == second.keys() and all(_equal(first[key], second[key]) for key in first)
    if isinstance(first, list | tuple) and isinstance(second, list | tuple):
        return len(first) == len(second) and all(map(_equal, first, second))
    return torch.equal(first, second) if isinstance(first, Tensor) and isinstance(second, Tensor) else first == second


def bind_like(policy: Policy, spaces: Mapping[str, Any] | None) -> None:
    """Give a policy that has met no env the spaces that its copy in another process describes."""
    if spaces is not None and not policy.bound:
        policy.bind(space_from_dict(spaces["observation"]), space_from_dict(spaces["action"]))


def _is_weight(key: str) -> bool:
    return not key.endswith("_extra_state")


def _as_array(tensor: Tensor) -> np.ndarray:
    return (tensor.float() if tensor.dtype == torch.bfloat16 else tensor).numpy(force=True).copy()


def _as_tensor(array: np.ndarray) -> Tensor:
    return torch.from_numpy(array.copy())  # Ray's arrays are read-only, and shared with other readers.


def is_learners_own(policy: Policy, key: str, value: object) -> bool:
    """Whether a collector's snapshot can do without this entry of the policy's state: it is sent, or never used."""
    return isinstance(value, Tensor) and key.partition(".")[0] in policy.parts_for("acting", "training")
