"""`initial_std`: the standard deviation with which a Gaussian actor begins."""

import math

import torch
from torch import nn

from ding_like.utils.errors import ConfigError


def first_log_std(initial_std: float, lowest: float = -20, highest: float = 2) -> float:
    """Return its logarithm, which must lie strictly within the actor's limits, where it has a gradient."""
    if not math.exp(lowest) < initial_std < math.exp(highest):
        raise ConfigError(
            f"policy.model.initial_std is {initial_std}, but must lie between {math.exp(lowest):.2g} and "
            f"{math.exp(highest):.2g}. It applies to actions that are scaled to [-1, 1]."
        )
    return math.log(initial_std)


@torch.no_grad()
def fix_second_half(layer: nn.Linear, output: float) -> None:
    """Let the outputs of `layer` that stand for the spread begin at `output`, in every state."""
    layer.weight.chunk(2)[1].zero_()
    layer.bias.chunk(2)[1].fill_(output)
