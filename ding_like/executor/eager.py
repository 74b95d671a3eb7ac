"""The reference executor: it calls the method."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ding_like.utils.tree import Tree, tree_map


class Call(NamedTuple):
    """The arguments of `Executor.run`, apart from the owner."""

    method: str
    inputs: tuple[Tree, ...]
    constants: dict[str, Any]
    training: bool

    @property
    def leaves(self) -> list[Any]:
        return leaves_of(self.inputs)

    def on(self, owner: Any, tensors: list[Tree]) -> dict[str, Any]:
        if owner.training != self.training or owner.model.training != self.training:
            owner.train(self.training)
        with torch.set_grad_enabled(self.training):
            return getattr(owner, self.method)(*tensors, **self.constants)


class Executor:
    """Runs a module's method on trees of arrays. The method returns a dict of tensors, which may be nested."""

    name = "eager"

    def __init__(self) -> None:
        self.inexact: list[str] = []
        """Why a resumed run rounds differently from one left alone."""

    def run(
        self, owner: Any, method: str, inputs: tuple[Tree, ...], constants: dict[str, Any], training: bool
    ) -> dict[str, Any]:
        """Return the method's outputs, which the caller owns: scalars as floats, and the others as arrays.

        If every input is a tensor, the data lives on the device, and the outputs stay there as tensors.
        `constants` are keyword arguments that select a phase; a traced step is made for each combination.
        """
        call, device = Call(method, inputs, constants, training), owner.device
        on_cpu = device.type == "cpu"

        def as_tensor(leaf: Any) -> Tensor:
            return (
                torch.from_numpy(leaf) if on_cpu and type(leaf) is np.ndarray else torch.as_tensor(leaf, device=device)
            )

        tensors = [tree_map(as_tensor, tree) for tree in inputs]
        return tree_map(_on_device if stays_on_device(call.leaves) else _on_host, call.on(owner, tensors))

    def forget(self) -> None:
        """Drop whatever was derived from the owner, whose structure has changed."""

    def state_dict(self) -> dict[str, Any]:
        return {"name": self.name}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        pass


def leaves_of(inputs: Iterable[Tree], names: list[str] | None = None) -> list[Any]:
    """Return the leaves of some trees. Their keys are added to `names`."""
    leaves = []
    for tree in inputs:
        if not isinstance(tree, dict):
            leaves.append(tree)
            continue
        leaves += leaves_of(tree.values(), names)
        if names is not None:
            names += tree
    return leaves


def stays_on_device(leaves: list[Any]) -> bool:
    return all(isinstance(leaf, Tensor) for leaf in leaves)


# The copies matter where a model returns its input, or a view of a parameter.
def _on_host(output: Tensor) -> Any:
    return float(output.item()) if output.ndim == 0 else output.numpy(force=True).copy()


def _on_device(output: Tensor) -> Any:
    return float(output.item()) if output.ndim == 0 else output.detach().clone()
