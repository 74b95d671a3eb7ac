"""Refusing to keep a network that has diverged, and holding a copy from before."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import nn

from ding_like.framework.user_code import is_users
from ding_like.utils.errors import TrainingError


class WeightsCopy:
    """A copy of the parameters and buffers of some networks."""

    def __init__(self, *networks: nn.Module) -> None:
        self._networks = networks
        tensors = (tensor for network in networks for tensor in (*network.parameters(), *network.buffers()))
        self._pairs = [(tensor, tensor.detach().clone()) for tensor in tensors if _is_plain(tensor)]

    def put_back(self) -> None:
        for tensor, copy in self._pairs:
            if not torch.equal(tensor, copy) and tensor.shape == copy.shape:  # A broadcast constant takes no writes.
                tensor.detach().copy_(copy)

    @contextmanager
    def in_place(self) -> Iterator[None]:
        """Put them back for the length of the block."""
        present = WeightsCopy(*self._networks)
        self.put_back()
        try:
            yield
        finally:
            present.put_back()


def is_finite(network: nn.Module) -> bool:
    return next(_non_finite_parts(network), None) is None


def require_finite(network: nn.Module, name: str) -> None:
    if (path := next(_non_finite_parts(network), None)) is not None:
        raise TrainingError(
            f"{name}.{path} is not finite, so these weights are not saved. Check what your middleware writes into the "
            "data or the weights; otherwise lower the learning rate, or set policy.obs_norm and policy.reward_norm."
        )


def _non_finite_parts(network: nn.Module) -> Iterator[str]:
    """What is not trained may be infinite on purpose, as a mask or a bound is, and in a user's buffer even NaN."""
    for path, parameter in network.named_parameters():
        if _is_plain(parameter) and (~parameter.isfinite() if parameter.requires_grad else parameter.isnan()).any():
            yield path
    for prefix, module in network.named_modules():
        for path, buffer in () if is_users(module) else module.named_buffers(prefix, recurse=False):
            if _is_plain(buffer) and buffer.isnan().any():
                yield path


def _is_plain(tensor: torch.Tensor) -> bool:
    return not nn.parameter.is_lazy(tensor) and tensor.layout == torch.strided and not tensor.is_meta
