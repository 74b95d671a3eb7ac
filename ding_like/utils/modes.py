"""The modes that a step may run in."""

import torch
from torch import nn


def being_traced() -> bool:
    """Whether a compiler will fuse these operations. Eagerly each one costs microseconds, so fewer are better."""
    return torch._C._len_torch_dispatch_stack() > 0


def set_training(module: nn.Module, mode: bool) -> None:
    """`module.train(mode)` at a tenth of its cost, which eager DQN pays twice for each update."""
    kind = type(module)
    if kind.train is not nn.Module.train or kind.__setattr__ is not nn.Module.__setattr__:
        module.train(mode)
        return
    module.__dict__["training"] = mode
    for child in module._modules.values():
        if child is not None:
            set_training(child, mode)
