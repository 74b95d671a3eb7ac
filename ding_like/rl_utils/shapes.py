"""The check that keeps a column and a flat vector from broadcasting into a matrix."""

from torch import Tensor


def require_same_shape(**tensors: Tensor) -> None:
    if len({tensor.shape for tensor in tensors.values()}) > 1:
        shapes = ", ".join(f"{name} {tuple(tensor.shape)}" for name, tensor in tensors.items())
        raise ValueError(f"These must all have one shape, but are: {shapes}.")
