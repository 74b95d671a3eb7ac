"""The encoders that `policy.model.encoder` can name. Their arguments are `policy.model.encoder_kwargs`."""

from collections.abc import Callable, Mapping, Sequence

import torch
from torch import Tensor, nn

from ding_like.model.encoder import Encoder, Flatten, has_channels_last, measure_features
from ding_like.model.layers import MLP, Activation, NormType, ObsShape, Width, make_activation, size_of
from ding_like.utils.errors import ConfigError
from ding_like.utils.tree import TensorTree, tree_leaves, tree_map


class MLPEncoder(Encoder):
    """The encoder `"mlp"`. It flattens and joins all entries, including images, and applies dense layers."""

    def __init__(
        self,
        obs_shape: ObsShape,
        hidden_size_list: Sequence[Width] = (64, 64),
        activation: Activation = "relu",
        norm_type: NormType = None,
    ) -> None:
        super().__init__(obs_shape, hidden_size_list, activation, norm_type, convolve=False)


class PerEntryEncoder(nn.Module):
    """Gives each entry that has `axes` axes its own `layers`, flattens the others, and applies dense layers to all."""

    def __init__(
        self,
        obs_shape: ObsShape,
        axes: int,
        layers: Callable[[Sequence[int]], nn.Module],
        widths: Sequence[int],
        activation: Activation,
    ) -> None:
        super().__init__()
        self.shapes = _as_dicts(obs_shape)
        shapes = tree_leaves(self.shapes)
        fits = [isinstance(shape, Sequence) and len(shape) == axes for shape in shapes]
        if not any(fits):
            raise ConfigError(
                f"{type(self).__name__} convolves observations, or entries of them, that have {axes} axes, but their "
                f"shape is {obs_shape}. Set another policy.model.encoder."
            )
        self.parts = nn.ModuleList(
            layers(shape) if fit else Flatten(size_of(shape)) for shape, fit in zip(shapes, fits, strict=True)
        )
        self.dense = MLP(sum(map(measure_features, self.parts, shapes)), widths, activation=activation)

    def forward(self, obs: TensorTree) -> Tensor:
        leaves = tree_leaves(tree_map(lambda _, leaf: leaf, self.shapes, obs))  # In our order, not the caller's.
        return self.dense(torch.cat([part(leaf) for part, leaf in zip(self.parts, leaves, strict=True)], 1))


def _as_dicts(shape: ObsShape) -> ObsShape:
    return {name: _as_dicts(part) for name, part in shape.items()} if isinstance(shape, Mapping) else shape


class _ChannelsFirst(nn.Module):
    def forward(self, obs: Tensor) -> Tensor:
        return obs.movedim(-1, 1)


def _image_input(shape: Sequence[int]) -> tuple[nn.Sequential, int]:
    """Return the layers that put an image's channels first, and the number of those."""
    return (nn.Sequential(_ChannelsFirst()), shape[2]) if has_channels_last(shape) else (nn.Sequential(), shape[0])


def _per_layer(channels: Sequence[int], **lists: Sequence[int]) -> list[tuple[int, ...]]:
    if any(len(each) != len(channels) for each in lists.values()):
        raise ConfigError(f"policy.model.encoder_kwargs needs as many {' and '.join(lists)} as channels.")
    return list(zip(channels, *lists.values(), strict=True))


class CNNEncoder(PerEntryEncoder):
    """The encoder `"cnn"`, for images. The defaults are the Atari DQN's layers (Mnih et al., 2015).

    In a `Dict` observation, it convolves the entries that have three axes and flattens the others.
    """

    def __init__(
        self,
        obs_shape: ObsShape,
        channels: Sequence[Width] = (32, 64, 64),
        kernel_sizes: Sequence[Width] = (8, 4, 3),
        strides: Sequence[Width] = (4, 2, 1),
        hidden_size_list: Sequence[Width] = (512,),
        activation: Activation = "relu",
    ) -> None:
        def layers(shape: Sequence[int]) -> nn.Module:
            stack, inputs = _image_input(shape)
            for outputs, kernel, stride in _per_layer(channels, kernel_sizes=kernel_sizes, strides=strides):
                stack.extend([nn.Conv2d(inputs, outputs, kernel, stride), make_activation(activation)])
                inputs = outputs
            return stack.append(nn.Flatten())

        super().__init__(obs_shape, 3, layers, hidden_size_list, activation)


class _Residual(nn.Module):
    def __init__(self, channels: int, activation: Activation) -> None:
        super().__init__()
        self.layers = nn.Sequential()
        for _ in range(2):
            self.layers.extend([make_activation(activation), nn.Conv2d(channels, channels, 3, padding=1)])

    def forward(self, planes: Tensor) -> Tensor:
        return planes + self.layers(planes.clone())  # An activation may work in place.


class ImpalaEncoder(PerEntryEncoder):
    """The encoder `"impala_cnn"`: IMPALA's residual network for images (Espeholt et al., 2018).

    In a `Dict` observation, it convolves the entries that have three axes and flattens the others.
    """

    def __init__(
        self,
        obs_shape: ObsShape,
        channels: Sequence[Width] = (16, 32, 32),
        hidden_size_list: Sequence[Width] = (256,),
        activation: Activation = "relu",
    ) -> None:
        def layers(shape: Sequence[int]) -> nn.Module:
            stack, inputs = _image_input(shape)
            for outputs in channels:
                stack.extend([nn.Conv2d(inputs, outputs, 3, padding=1), nn.MaxPool2d(3, 2, 1)])
                stack.extend([_Residual(outputs, activation) for _ in range(2)])
                inputs = outputs
            return stack.extend([make_activation(activation), nn.Flatten()])

        super().__init__(obs_shape, 3, layers, hidden_size_list, activation)


class WindowEncoder(PerEntryEncoder):
    """The encoder `"conv1d"`. It convolves a window of shape `[time, readings]` along time, such as a forecast.

    In a `Dict` observation, it convolves the entries that have two axes and flattens the others.
    """

    def __init__(
        self,
        obs_shape: ObsShape,
        channels: Sequence[Width] = (16, 16),
        kernel_sizes: Sequence[Width] = (3, 3),
        hidden_size_list: Sequence[Width] = (64,),
        activation: Activation = "relu",
    ) -> None:
        def layers(shape: Sequence[int]) -> nn.Module:
            stack, inputs = nn.Sequential(_ChannelsFirst()), shape[1]
            for outputs, kernel in _per_layer(channels, kernel_sizes=kernel_sizes):
                stack.extend([nn.Conv1d(inputs, outputs, kernel, padding=kernel // 2), make_activation(activation)])
                inputs = outputs
            return stack.append(nn.Flatten())

        super().__init__(obs_shape, 2, layers, hidden_size_list, activation)
