"""Checks of shapes. Without them, a column and a flat vector would broadcast into a matrix."""

from torch import Tensor


def require_same_shape(**tensors: Tensor) -> None:
    if len({tensor.shape for tensor in tensors.values()}) > 1:
        shapes = ", ".join(f"{name} {tuple(tensor.shape)}" for name, tensor in tensors.items())
        raise ValueError(f"These must all have one shape, but are: {shapes}.")


def require_shape(name: str, value: object, *shape: int) -> None:
    if not isinstance(value, Tensor) or value.shape != shape:
        found = (
            "missing" if value is None else tuple(value.shape) if isinstance(value, Tensor) else type(value).__name__
        )
        raise ValueError(f"for {shape[0]} observations, {name} must be a tensor of shape {shape}, but is {found}")


def require_gaussian(mu: Tensor, sigma: Tensor, *shape: int) -> None:
    require_shape("mu", mu, *shape)
    require_shape("sigma", sigma, *shape)
    if (sigma <= 0).any():
        raise ValueError(f"sigma must be above 0, but holds {float(sigma.min()):.3g}; if it is a logarithm, apply exp")
