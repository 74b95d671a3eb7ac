"""Optimisers by name. `adam` is the policies' own; the others are torch's, in its place."""

from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import Tensor

from ding_like.policy import optimizers
from ding_like.policy.optim import Adam
from ding_like.utils.errors import ConfigError

_CLASSES = {
    name.lower(): name
    for name in ("Adadelta", "Adagrad", "Adam", "Adamax", "AdamW", "ASGD", "NAdam", "RAdam", "RMSprop", "SGD")
}


def name_and_rate(where: str, value: object) -> tuple[str, Any]:
    if isinstance(value, str) or not isinstance(value, Sequence) or len(value) != 2:
        raise ConfigError(f"{where} should be [name, learning rate], such as ['adam', 3e-4], but is {value!r}.")
    if (name := str(value[0]).lower()) not in _CLASSES:
        raise ConfigError(f"{where} names the unknown optimiser {value[0]!r}. Choose from: {', '.join(_CLASSES)}.")
    return name, value[1]


def torch_optimizer(name: str, parameters: Iterable[Tensor], rate: float, weight_decay: float) -> torch.optim.Optimizer:
    return getattr(torch.optim, _CLASSES[name])(parameters, lr=rate, weight_decay=weight_decay)


class TorchOptimizer(optimizers.TorchOptimizer):
    """Takes over an Adam's parameters, rate and decay."""

    def __init__(self, name: str, replaced: Adam) -> None:
        kind = optimizers.torch_class(name)
        super().__init__(kind, replaced.trained, replaced.rate.setting, weight_decay=replaced.weight_decay)
        self.rate = replaced.rate  # The policy reports and schedules this one.
