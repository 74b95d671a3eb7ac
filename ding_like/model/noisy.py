"""Layers with learned noise on their weights (Fortunato et al., 2018)."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from ding_like.model.layers import MLP


class NoisyLinear(nn.Linear):
    """Takes `noise_size` standard normal numbers. Given none, it draws them in training mode only."""

    def __init__(self, in_features: int, out_features: int, std_init: float = 0.5) -> None:
        super().__init__(in_features, out_features)
        self.weight_sigma = nn.Parameter(torch.full_like(self.weight, std_init / math.sqrt(in_features)))
        self.bias_sigma = nn.Parameter(torch.full_like(self.bias, std_init / math.sqrt(out_features)))
        self.noise_size = in_features + 2 * out_features

    def forward(self, input: Tensor, noise: Tensor | None = None) -> Tensor:
        if noise is None:
            if not self.training:
                return super().forward(input)
            noise = torch.randn(self.noise_size, device=input.device)
        sizes = [self.in_features, self.out_features, self.out_features]
        columns, rows, bias = (noise.sign() * noise.abs().sqrt()).split(sizes)
        weight = self.weight + self.weight_sigma * torch.outer(rows, columns)
        return nn.functional.linear(input, weight, self.bias + self.bias_sigma * bias)


class NoisyMLP(MLP):
    def __init__(self, input_size: int, widths: Sequence[int], output_size: int, **options: Any) -> None:
        super().__init__(input_size, widths, output_size, linear=NoisyLinear, **options)
        self.noise_sizes = [layer.noise_size if isinstance(layer, NoisyLinear) else 0 for layer in self]
        self.noise_size = sum(self.noise_sizes)

    def forward(self, input: Tensor, noise: Tensor | None = None) -> Tensor:
        if noise is None:
            return super().forward(input)
        for layer, part in zip(self, noise.split(self.noise_sizes), strict=True):
            input = layer(input, part) if len(part) else layer(input)
        return input
