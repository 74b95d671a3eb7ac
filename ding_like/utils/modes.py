"""The modes that a step may run in."""

import functools
from typing import Any

import torch
from torch import nn


def being_traced() -> bool:
    """Whether a compiler will fuse these operations. Eagerly each one costs microseconds, so fewer are better."""
    return torch._C._len_torch_dispatch_stack() > 0


def set_training(module: nn.Module, mode: bool) -> None:
    """`module.train(mode)` at a tenth of its cost, which eager DQN pays twice for each update."""
    parts: list[Any] = [module]
    for part in parts:
        kind: type = type(part)
        if _has_plain_modes(kind):
            attributes = part.__dict__
            attributes["training"] = mode
            parts += attributes["_modules"].values()
        elif part is not None:
            part.train(mode)


@functools.cache
def _has_plain_modes(kind: Any) -> bool:
    return getattr(kind, "train", None) is nn.Module.train and kind.__setattr__ is nn.Module.__setattr__
