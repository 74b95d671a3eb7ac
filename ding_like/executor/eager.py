"""The reference executor: it calls the method."""

from typing import Any

import torch
from torch import Tensor

from ding_like.utils.tree import Tree, tree_map


class Executor:
    """Runs a module's method on trees of arrays. The method returns a dict of tensors, which may be nested."""

    name = "eager"

    def run(
        self, owner: Any, method: str, inputs: tuple[Tree, ...], constants: dict[str, Any], training: bool
    ) -> dict[str, Any]:
        """Return the method's outputs: scalars as floats, the others as arrays that the caller owns.

        `constants` are keyword arguments that select a phase; a compiled step is made for each combination.
        """
        device = owner.device
        tensors = [tree_map(lambda array: torch.as_tensor(array, device=device), tree) for tree in inputs]
        return tree_map(to_host, call(owner, method, tensors, constants, training))

    def forget(self) -> None:
        """Drop whatever was derived from the owner, whose structure has changed."""

    def state_dict(self) -> dict[str, Any]:
        return {"name": self.name}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        pass


def call(owner: Any, method: str, tensors: list[Tree], constants: dict[str, Any], training: bool) -> dict[str, Any]:
    if owner.training != training or owner.model.training != training:
        owner.train(training)
    with torch.set_grad_enabled(training):
        return getattr(owner, method)(*tensors, **constants)


def to_host(output: Tensor) -> Any:
    # The copy matters where a model returns its input, or a view of a parameter.
    return float(output.detach()) if output.ndim == 0 else output.detach().cpu().numpy().copy()
