"""Building the encoder that a user has chosen as `encoder`, with `encoder_kwargs`."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
from gymnasium import Space, spaces
from torch import Tensor, nn

from ding_like.model.encoder import Encoder, measure_features
from ding_like.model.layers import EncoderChoice, ObsShape
from ding_like.utils.copying import copy_model
from ding_like.utils.encoder_name import EncoderName
from ding_like.utils.errors import ConfigError
from ding_like.utils.objects import instance_dict, own_name
from ding_like.utils.registry import ENCODER_REGISTRY
from ding_like.utils.tree import TensorTree


def make_encoder(given: Mapping[str, Any], is_first: bool = True) -> tuple[nn.Module, int]:
    """Return an encoder for one of a stock model's networks, and the number of its features.

    Args:
        given: The model's arguments. Without an `encoder`, they describe the stock one.
        is_first: The first network gets the very module that was passed to the constructor, and the others copies.
    """
    shape, choice, keywords = given["obs_shape"], given.get("encoder"), given.get("encoder_kwargs")
    if choice is None:
        if keywords:
            raise ConfigError("policy.model.encoder_kwargs is set without an encoder. Set policy.model.encoder too.")
        options = {name: given[name] for name in ("activation", "norm_type", "dropout", "convolve") if name in given}
        stock = Encoder(shape, given.get("encoder_hidden_size_list") or (), **options)
        return stock, stock.output_size
    encoder = build_encoder(choice, keywords, shape)
    if not (is_first and encoder is choice):  # Even a class or a factory may give layers that someone else holds.
        encoder = copy_model(encoder)
    return fitted(encoder, shape)


def fitted(encoder: nn.Module, shape: ObsShape) -> tuple[nn.Module, int]:
    """Return a module that takes observations of `shape`, and the number of its features."""
    if _is_extractor(type(encoder)) and (moved := _moved(instance_dict(encoder).get("_observation_space"), shape)):
        encoder = ImagesChannelsFirst(encoder, moved)
    return encoder, measure_features(encoder, shape)


def build_encoder(choice: EncoderChoice, keywords: Mapping[str, Any] | None, shape: ObsShape) -> nn.Module:
    """Return the module that `choice` is, or builds. It is offered `obs_shape` and `observation_space` by name."""
    space, source = None, choice
    if isinstance(choice, EncoderName):
        space, source = choice.space, choice if choice.source is None else choice.source
    if isinstance(source, str):
        source = ENCODER_REGISTRY.resolve(source)
    if isinstance(source, nn.Module):
        if keywords:
            raise ConfigError(
                f"policy.model.encoder is a {type(source).__name__} that is already built. Leave encoder_kwargs out, "
                "or give its class."
            )
        return source
    if not callable(source):
        raise ConfigError(f"policy.model.encoder is {source!r:.80}. Give a name, a class, a function or an nn.Module.")
    encoder = _call(source, keywords or {}, shape, _space_of(shape) if space is None else space)
    if not isinstance(encoder, nn.Module):
        raise ConfigError(f"policy.model.encoder gave a {type(encoder).__name__}, but must give an nn.Module.")
    return encoder


def _call(build: Callable[..., object], keywords: Mapping[str, Any], shape: ObsShape, space: Space) -> object:
    signature, inner = inspect.signature(build), build.func if isinstance(build, partial) else build
    offered = {"obs_shape": shape, "observation_space": space}
    first: list[Space] = []
    if _is_extractor(inner):  # SB3 passes the space first, whatever the parameter is called.
        first, offered = [_channels_first(space)], {}
    named = {name: value for name, value in offered.items() if name in signature.parameters} | dict(keywords)
    try:
        signature.bind(*first, **named)
    except TypeError as error:
        raise ConfigError(
            f"policy.model.encoder: cannot call {own_name(inner) or 'it'}: {error}. It gets obs_shape and "
            "observation_space if it has parameters of those names, and the rest from policy.model.encoder_kwargs."
        ) from None
    return build(*first, **named)


def _space_of(shape: ObsShape) -> Space:
    if isinstance(shape, Mapping):
        return spaces.Dict([(name, _space_of(part)) for name, part in shape.items()])
    return spaces.Box(-np.inf, np.inf, tuple(shape) if isinstance(shape, Sequence) else (shape,), np.float32)


# Stable-Baselines3 turns images channels first before its extractors see them.


def _is_extractor(kind: object) -> bool:
    return isinstance(kind, type) and any(base.__name__ == "BaseFeaturesExtractor" for base in kind.__mro__)


def _channels_first(space: Space) -> Space:
    if isinstance(space, spaces.Dict):
        return spaces.Dict([(name, _channels_first(part)) for name, part in space.spaces.items()])
    if not (isinstance(space, spaces.Box) and space.dtype == np.uint8 and len(space.shape) == 3):
        return space
    if (space.low != 0).any() or (space.high != 255).any() or np.argmin(space.shape) == 0:
        return space
    return spaces.Box(0, 255, (space.shape[2], *space.shape[:2]), np.uint8)


def _moved(space: object, shape: ObsShape) -> bool | list[str]:
    """Return whether an extractor of `space` wants the last axis of `shape` first or, for a Dict, of which entries."""
    if isinstance(space, spaces.Dict) and isinstance(shape, Mapping):
        return [name for name, part in shape.items() if _moved(space.spaces.get(name), part)]
    if not (isinstance(space, spaces.Box) and isinstance(shape, Sequence) and len(shape) == 3):
        return False
    return tuple(shape) != space.shape == (shape[2], *shape[:2])


class ImagesChannelsFirst(nn.Module):
    """Hands `extractor` the observation, or the named entries of it, with the last axis first."""

    def __init__(self, extractor: nn.Module, entries: bool | list[str]) -> None:
        super().__init__()
        self.extractor, self.entries = extractor, tuple(entries) if isinstance(entries, list) else ()

    def forward(self, obs: TensorTree) -> Tensor:
        if isinstance(obs, Tensor):
            return self.extractor(obs.movedim(-1, 1).contiguous())
        return self.extractor(obs | {name: obs[name].movedim(-1, 1).contiguous() for name in self.entries})
