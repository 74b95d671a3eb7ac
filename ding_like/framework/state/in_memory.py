"""What an agent keeps between the calls that continue its run, and which a snapshot must therefore not overwrite."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor, nn


@dataclass
class Edits:
    """By name, the weights that a user has changed, and those that they have frozen or unfrozen."""

    values: dict[str, Tensor] = field(default_factory=dict)
    trainable: dict[str, bool] = field(default_factory=dict)

    @classmethod
    def everything_in(cls, network: nn.Module) -> "Edits":
        tensors = dict(network.named_parameters()) | dict(network.named_buffers())
        values = {name: tensor.detach().cpu().clone() for name, tensor in tensors.items()}
        return cls(values, {name: weight.requires_grad for name, weight in network.named_parameters()})

    def __bool__(self) -> bool:
        return bool(self.values or self.trainable)

    def since(self, before: "Edits") -> "Edits":
        return Edits(
            {name: value for name, value in self.values.items() if not _same(value, before.values.get(name))},
            {name: flag for name, flag in self.trainable.items() if flag != before.trainable.get(name)},
        )

    @torch.no_grad()
    def apply(self, network: nn.Module) -> None:
        tensors = dict(network.named_parameters()) | dict(network.named_buffers())
        for name, value in self.values.items():
            tensors[name].copy_(value)
        for name, flag in self.trainable.items():
            tensors[name].requires_grad_(flag)


def _same(one: Tensor, other: Tensor | None) -> bool:
    return other is not None and one.shape == other.shape and torch.allclose(one, other, 0, 0, equal_nan=True)


@dataclass
class InMemory:
    """With this, a run may also go on with other middleware than its snapshot has."""

    policy: nn.Module | None = None
    """The run trains this very object, which keeps its compiled steps. If there is none, the run puts its own here."""
    edits: Edits = field(default_factory=Edits)
    """Applied to the policy after the snapshot."""
    middleware: Sequence[object] | None = None
    """The caller's middleware, whose state stays as it is. None if the snapshot comes from another process."""
    names: Sequence[str] = ()
    """The names of the middleware that the agent uses in every call. Snapshots keep them for `load`."""
