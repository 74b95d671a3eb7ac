"""What acting needs, as arrays that Ray's object store can share: the networks and the normalisers."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ding_like.envs.spaces import space_from_dict
from ding_like.policy.base import Policy
from ding_like.policy.views import ACTING_PARTS
from ding_like.utils.errors import PipelineError
from ding_like.utils.state import load_module

Shipment = dict[str, dict[str, Any]]


class Weights:
    def __init__(self, policies: Sequence[Policy], models: Sequence[nn.Module]) -> None:
        self.policies, self.models = policies, models
        self._fits = False

    def _parts(self) -> Iterator[tuple[str, nn.Module]]:
        for number, policy in enumerate(self.policies):
            for name, part in policy.named_children():
                if name in (*ACTING_PARTS, *policy.companions):
                    yield f"{name} of policy {number}", part
        for number, model in enumerate(self.models):
            yield f"model {number} of ModelExchanger", model

    def export(self) -> Shipment:
        """Return a copy. A module that is there twice is stored once, as pickling keeps identity."""
        parts = dict(self._parts())
        states = {
            part: {key: _as_array(value) if _is_weight(key) else value for key, value in part.state_dict().items()}
            for part in dict.fromkeys(parts.values())
        }
        return {name: states[part] for name, part in parts.items()}

    def load(self, shipment: Shipment) -> None:
        """Write into the modules in place, as compiled steps hold their tensors."""
        for part, name in {part: name for name, part in self._parts()}.items():
            if name not in shipment:
                raise PipelineError(f"The learner has no {name}. Build the same policies and exchangers on every node.")
            state = {key: _as_tensor(value) if _is_weight(key) else value for key, value in shipment[name].items()}
            if self._fits:
                part.load_state_dict(state)
            else:
                load_module(part, state, name)
        self._fits = True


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


def is_learners_own(policy: Policy, key: str, value: Any) -> bool:
    """Whether a collector's snapshot can do without this entry of the policy's state: it is sent, or never used."""
    child = key.partition(".")[0]
    modules: Mapping[str, Any] = policy._modules
    is_unused = child.startswith("target") or hasattr(modules.get(child), "first_moment")
    return isinstance(value, Tensor) and (child in ACTING_PARTS or is_unused)
