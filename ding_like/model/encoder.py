"""From an observation of any structure to a feature vector."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from ding_like.model.layers import MLP, Activation, NormType, ObsShape, make_activation, size_of
from ding_like.utils.members import submodule

_LAYERS = ((32, 8, 4), (64, 4, 2), (64, 3, 1))  # Filters, kernel and stride.
_LEAST_SIDE = 36


class Encoder(nn.Module):
    """Convolve each image in the observation, flatten the others, join them and apply dense layers."""

    features: Any = submodule()
    dense: MLP = submodule()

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
    """The layers of Mnih et al. (2015), or one small layer for an image too small for them.

    The shape is that of a grey image, of one with channels first or last, or of a stack of the latter.
    """

    def __init__(self, shape: Sequence[int], activation: Activation) -> None:
        super().__init__()
        stack, image = (shape[0], shape[1:]) if len(shape) == 4 else (1, (1, *shape)[-3:])
        self.channels_last = _has_channels_last(image)
        channels, height, width = (image[2], image[0], image[1]) if self.channels_last else image
        channels *= stack
        self.planes = (channels, height, width)
        side = min(height, width)
        self.layers = nn.Sequential()
        for filters, kernel, stride in _LAYERS if side >= _LEAST_SIDE else [(16, min(3, side), 1)]:
            self.layers.extend([nn.Conv2d(channels, filters, kernel, stride), make_activation(activation)])
            channels, height, width = filters, (height - kernel) // stride + 1, (width - kernel) // stride + 1
        self.output_size = channels * height * width

    def forward(self, obs: Tensor) -> Tensor:
        planes = obs.movedim(-1, -3) if self.channels_last else obs
        return self.layers(planes.reshape(len(obs), *self.planes)).flatten(1)


def _has_channels_last(shape: Sequence[int]) -> bool:
    """Two equal sides are the picture's, as on a board of 8 x 8 x 111. Otherwise the channels are the shorter end."""
    if shape[0] == shape[1] and shape[0] > 1:
        return True
    return shape[1] != shape[2] and shape[2] < shape[0]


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
    if isinstance(shape, Sequence) and (len(shape) in (3, 4) or (len(shape) == 2 and min(shape) >= _LEAST_SIDE)):
        return _Convolve(shape, activation)
    return _Flatten(size_of(shape))


def measure_features(encoder: nn.Module, obs_shape: ObsShape) -> int:
    """Return the width of a user's encoder, by running it on zeros."""

    def zeros(shape: ObsShape) -> Any:
        if isinstance(shape, Mapping):
            return {name: zeros(part) for name, part in shape.items()}
        return torch.zeros(2, *(shape if isinstance(shape, Sequence) else [shape]))

    modes = {layer: layer.training for layer in encoder.modules()}
    with torch.no_grad():
        width = encoder.eval()(zeros(obs_shape)).shape[-1]
    encoder.train(modes[encoder])
    for layer, training in modes.items():  # A part that came in evaluation mode is meant to stay in it.
        layer.training = training
    return int(width)
