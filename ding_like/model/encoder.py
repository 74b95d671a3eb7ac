"""From an observation of any structure to a feature vector."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from gymnasium import Space
from torch import Tensor, nn

from ding_like.model.layers import MLP, Activation, Convolve, NormType, ObsShape, make_activation, size_of
from ding_like.utils.errors import ConfigError
from ding_like.utils.torch_internals import submodule
from ding_like.utils.tree import TensorTree

_LAYERS = ((32, 8, 4), (64, 4, 2), (64, 3, 1))  # Filters, kernel and stride.
_LEAST_SIDE, _TOTAL_STRIDE = 36, 8  # What one output of those layers sees, and how far it is from the next.


class Encoder(nn.Module):
    """The default encoder. It convolves images, flattens other entries, joins them, and applies dense layers.

    Each entry of a `Dict` observation is treated according to its own shape:

    | Shape | Treated as |
    |---|---|
    | `(H, W)` of integers or bools, both sides 36 or more | A grey image |
    | Any other `(H, W)`, such as a window of float readings | One vector |
    | `(C, H, W)` or `(H, W, C)` | An image with C channels |
    | `(K, C, H, W)` or `(K, H, W, C)` | K frames, as from `FrameStackObservation`, with `K * C` channels |

    Two neighbouring axes of equal size are taken to be the height and the width. If all three are equal, the channels
    are last. Otherwise the channels are the shorter of the first and the last axis.

    | The image's shorter side | Layers |
    |---|---|
    | 36 or more | 32 filters of 8x8 at stride 4, 64 of 4x4 at stride 2, and 64 of 3x3 |
    | Less than 36 | 16 filters of 3x3 |

    The strided layers fit sides of 36, 44, 52 and so on, such as Atari's 84. Any other side is first shrunk to the next
    smaller of those sizes by bilinear interpolation, so that no pixel is cropped.

    Training scales images before they reach the encoder. A uint8 `Box` with two or more axes and an upper bound of 255
    is divided by 255, and bools become 0 and 1.

    Args:
        widths: The dense layers' widths, from `policy.model.encoder_hidden_size_list`.
        convolve: True convolves a grey image of floats too, and false flattens everything. A mapping such as
            `{"prices": False}` chooses for each entry of a `Dict`. A config fills in `policy.model.convolve` from the
            env. A model that you build yourself, such as `DQN((50, 40), 2)`, knows only the shape, so pass
            `convolve=False` if that shape is not an image.
    """

    features: Any = submodule()
    dense: MLP = submodule()

    def __init__(
        self,
        obs_shape: ObsShape,
        widths: Sequence[int],
        activation: Activation = "relu",
        norm_type: NormType = None,
        dropout: float | None = None,
        convolve: Convolve = True,
    ) -> None:
        super().__init__()
        self.features = _features(obs_shape, activation, convolve)
        self.dense = MLP(self.features.output_size, widths, activation=activation, norm_type=norm_type, dropout=dropout)
        self.output_size = self.dense.output_size

    def forward(self, obs: TensorTree) -> Tensor:
        return self.dense(self.features(obs))


class Flatten(nn.Module):
    hint_if_saved_with_weights = "It convolves an observation that is flattened here. Set policy.model.convolve=true."

    def __init__(self, size: int) -> None:
        super().__init__()
        self.output_size = size

    def forward(self, obs: Tensor) -> Tensor:
        return obs if obs.ndim == 2 else obs.reshape(len(obs), -1)


class _Convolve(nn.Module):
    """The layers of Mnih et al. (2015), or one small layer for an image too small for them.

    The shape is that of a grey image, of one with channels first or last, or of a stack of the latter. The strides
    would leave out up to 7 last rows and columns, so an image that they do not fit is shrunk by that many.
    """

    whole: Tensor
    later_buffers: tuple[str, ...] = ()

    def __init__(self, shape: Sequence[int], activation: Activation) -> None:
        super().__init__()
        stack, image = (shape[0], shape[1:]) if len(shape) == 4 else (1, (1, *shape)[-3:])
        self.channels_last = has_channels_last(image)
        channels, height, width = (image[2], image[0], image[1]) if self.channels_last else image
        channels *= stack
        self.planes = (channels, height, width)
        side = min(height, width)
        if side >= _LEAST_SIDE:
            height, width = (size - (size - _LEAST_SIDE) % _TOTAL_STRIDE for size in (height, width))
        self.covered = (height, width)
        if self.covered != self.planes[1:]:
            # Zero for weights that were saved without it, which have learned from the cropped image.
            self.register_buffer("whole", torch.ones(()))
            self.later_buffers = ("whole",)
        self.layers = nn.Sequential()
        for filters, kernel, stride in _LAYERS if side >= _LEAST_SIDE else [(16, min(3, side), 1)]:
            self.layers.extend([nn.Conv2d(channels, filters, kernel, stride), make_activation(activation)])
            channels, height, width = filters, (height - kernel) // stride + 1, (width - kernel) // stride + 1
        self.output_size = channels * height * width

    def forward(self, obs: Tensor) -> Tensor:
        planes = obs.movedim(-1, -3) if self.channels_last else obs
        planes = planes.reshape(len(obs), *self.planes)
        if self.later_buffers:
            shrunk = nn.functional.interpolate(planes, self.covered, mode="bilinear", align_corners=True)
            planes = torch.where(self.whole > 0, shrunk, planes[..., : self.covered[0], : self.covered[1]])
        return self.layers(planes).flatten(1)

    def _load_from_state_dict(self, state: dict[str, Any], prefix: str, *rest: Any) -> None:
        if self.later_buffers and f"{prefix}layers.0.weight" in state:
            state.setdefault(f"{prefix}whole", torch.zeros(()))
        super()._load_from_state_dict(state, prefix, *rest)


def has_channels_last(shape: Sequence[int]) -> bool:
    """Two equal sides are the picture's, as on a board of 8 x 8 x 111. Otherwise the channels are the shorter end."""
    if shape[0] == shape[1] and shape[0] > 1:
        return True
    return shape[1] != shape[2] and shape[2] < shape[0]


class _Join(nn.Module):
    def __init__(self, shapes: Mapping[str, Any], activation: Activation, convolve: Convolve) -> None:
        super().__init__()
        choices = convolve if isinstance(convolve, Mapping) else dict.fromkeys(shapes, convolve)
        parts = [_features(shape, activation, choices.get(name, True)) for name, shape in shapes.items()]
        self.names, self.parts = list(shapes), nn.ModuleList(parts)
        self.output_size: int = sum(part.output_size for part in parts)

    def forward(self, obs: Mapping[str, TensorTree]) -> Tensor:
        return torch.cat([part(obs[name]) for name, part in zip(self.names, self.parts, strict=True)], 1)


def _features(shape: ObsShape, activation: Activation, convolve: Convolve) -> Flatten | _Convolve | _Join:
    names = list(shape) if isinstance(shape, Mapping) else []
    if isinstance(convolve, Mapping) and (unknown := [name for name in convolve if name not in names]):
        raise ConfigError(f"policy.model.convolve names {unknown}, but the observation's entries are {names}.")
    if isinstance(shape, Mapping):
        return _Join(shape, activation, convolve)
    if convolve and isinstance(shape, Sequence) and _looks_like_image(shape):
        return _Convolve(shape, activation)
    return Flatten(size_of(shape))


def _looks_like_image(shape: Sequence[int]) -> bool:
    return len(shape) in (3, 4) or (len(shape) == 2 and min(shape) >= _LEAST_SIDE)


def convolve_for(leaves: Space | Mapping[str, Any]) -> Convolve:
    """Return `convolve` for a tree of spaces. Floats in two axes are a table, such as a window of readings."""
    if isinstance(leaves, Mapping):
        choices = {name: convolve_for(part) for name, part in leaves.items()}
        return {name: choice for name, choice in choices.items() if choice is not True} or True
    shape = leaves.shape or ()
    return not (np.dtype(leaves.dtype).kind == "f" and len(shape) == 2 and _looks_like_image(shape))


def measure_features(encoder: nn.Module, obs_shape: ObsShape) -> int:
    """Return the width of a user's encoder, by running it on zeros."""

    def zeros(shape: ObsShape) -> Any:
        if isinstance(shape, Mapping):
            return {name: zeros(part) for name, part in shape.items()}
        return torch.zeros(2, *(shape if isinstance(shape, Sequence) else [shape]))

    modes = {layer: layer.training for layer in encoder.modules()}
    name = f"policy.model.encoder, {type(encoder).__name__},"
    try:
        with torch.no_grad():
            features = encoder.eval()(zeros(obs_shape))
    except Exception as error:
        form = "a dict of float32 tensors" if isinstance(obs_shape, Mapping) else "one float32 tensor"
        raise ConfigError(
            f"{name} fails on observations of shape {obs_shape}, which it gets as {form} with a leading batch axis. "
            f"{type(error).__name__}: {error}"
        ) from error
    finally:
        encoder.train(modes[encoder])
        for layer, training in modes.items():  # A part that came in evaluation mode is meant to stay in it.
            layer.training = training
    if not isinstance(features, Tensor) or features.ndim != 2 or len(features) != 2:
        found = f"shape {list(features.shape)}" if isinstance(features, Tensor) else f"a {type(features).__name__}"
        raise ConfigError(
            f"{name} gives {found} for 2 observations, but must give one tensor [2, features]. End it with "
            "nn.Flatten() if it has more axes."
        )
    return features.shape[1]
