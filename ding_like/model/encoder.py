"""From an observation of any structure to a feature vector."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from ding_like.model.layers import MLP, Activation, NormType, ObsShape, make_activation, size_of


class Encoder(nn.Module):
    """Convolve each 3-D part of the observation, flatten the others, join them and apply dense layers."""

    def __init__(
        self,
        obs_shape: ObsShape,
        widths: Sequence[int],
        activation: Activation = "relu",
        norm_type: NormType = None,
        dropout: float | None = None,
    ) -> None:
        super().__init__()
        self.features = _features(obs_shape, activation)
        self.dense = MLP(self.features.output_size, widths, activation=activation, norm_type=norm_type, dropout=dropout)
        self.output_size = self.dense.output_size

    def forward(self, obs: Any) -> Tensor:
        return self.dense(self.features(obs))


class _Flatten(nn.Module):
    def __init__(self, size: int) -> None:
        super().__init__()
        self.output_size = size

    def forward(self, obs: Tensor) -> Tensor:
        return obs if obs.ndim == 2 else obs.reshape(len(obs), -1)


class _Convolve(nn.Module):
    """The layers of Mnih et al. (2015), or one small layer for an image too small for them."""

    def __init__(self, shape: Sequence[int], activation: Activation) -> None:
        super().__init__()
        self.channels_last = shape[2] < shape[0]
        channels, height, width = (shape[2], shape[0], shape[1]) if self.channels_last else shape
        side = min(height, width)
        self.layers = nn.Sequential()
        for filters, kernel, stride in [(32, 8, 4), (64, 4, 2), (64, 3, 1)] if side >= 36 else [(16, min(3, side), 1)]:
            self.layers.extend([nn.Conv2d(channels, filters, kernel, stride), make_activation(activation)])
            channels, height, width = filters, (height - kernel) // stride + 1, (width - kernel) // stride + 1
        self.output_size = channels * height * width

    def forward(self, obs: Tensor) -> Tensor:
        return self.layers(obs.permute(0, 3, 1, 2) if self.channels_last else obs).flatten(1)


class _Join(nn.Module):
    def __init__(self, shapes: Mapping[str, Any], activation: Activation) -> None:
        super().__init__()
        parts = [_features(shape, activation) for shape in shapes.values()]
        self.names, self.parts = list(shapes), nn.ModuleList(parts)
        self.output_size: int = sum(part.output_size for part in parts)

    def forward(self, obs: Any) -> Tensor:
        return torch.cat([part(obs[name]) for name, part in zip(self.names, self.parts, strict=True)], 1)


def _features(shape: ObsShape, activation: Activation) -> _Flatten | _Convolve | _Join:
    if isinstance(shape, Mapping):
        return _Join(shape, activation)
    if isinstance(shape, Sequence) and len(shape) == 3:
        return _Convolve(shape, activation)
    return _Flatten(size_of(shape))


def measure_features(encoder: nn.Module, obs_shape: ObsShape) -> int:
    """Return the width of a user's encoder, by running it on zeros."""

    def zeros(shape: ObsShape) -> Any:
        if isinstance(shape, Mapping):
            return {name: zeros(part) for name, part in shape.items()}
        return torch.zeros(2, *(shape if isinstance(shape, Sequence) else [shape]))

    training = encoder.training
    with torch.no_grad():
        width = encoder.eval()(zeros(obs_shape)).shape[-1]
    encoder.train(training)
    return int(width)
