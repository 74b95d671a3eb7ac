"""The least that a config's networks hold, worked out from their widths without building them."""

import math
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from ding_like.config.checks.keywords import keyword_defaults
from ding_like.config.checks.policy import stock_model
from ding_like.config.classes import find_model, find_policy
from ding_like.config.tree import Key, lookup

_MODEL = ("policy", "model")


class Layer(NamedTuple):
    """Dense layers of one shape. `key` is the setting that makes them large."""

    key: Key
    inputs: int
    outputs: int
    copies: int = 1

    @property
    def weights(self) -> int:
        return self.inputs * self.outputs * self.copies


def numbers_in(shape: object) -> int:
    """Return how many numbers an `obs_shape` holds, or 1 if it is not known."""
    if isinstance(shape, Mapping):
        return sum(numbers_in(shape[name]) for name in shape)
    if isinstance(shape, list | tuple):
        return math.prod(shape)
    return shape if isinstance(shape, int) else 1


def layers_of(cfg: Mapping[str, Any]) -> Iterator[Layer]:
    """Yield the layers of the model, and of the networks that the algorithm, RND and the estimators add."""
    model_class = stock_model(find_policy(cfg), cfg) or find_model(cfg)
    model = keyword_defaults(model_class) | dict(cfg["policy"]["model"])
    shape = cfg["policy"]["model"].get("obs_shape")
    # What convolutions leave of an image is not known here.
    features = shape if isinstance(shape, int) else 1
    yield from _model_layers(model, features)
    for where in (("policy",), ("reward_model",), ("ope", "fqe"), ("ope", "model_based")):
        section = lookup(cfg, where, None) or {}
        for name in section:
            if str(name).endswith("hidden_size_list"):
                yield from _stack((*where, name), features, section[name], section.get("members", 1))


def _model_layers(model: dict[str, Any], features: int) -> Iterator[Layer]:
    def size(name: str, default: int = 0) -> int:
        return value if type(value := model.get(name)) is int else default

    def after(name: str, outputs: int, copies: int = 1) -> Layer:
        key = (*_MODEL, name) if size(name) and outputs >= last.outputs else last.key
        return Layer(key, last.outputs, outputs, copies)

    last = Layer((*_MODEL, "obs_shape"), 0, features)
    stock_widths = model.get("encoder_hidden_size_list") if model.get("encoder") is None else None
    for layer in _stack((*_MODEL, "encoder_hidden_size_list"), features, stock_widths):
        yield (last := layer)
    if "lstm_size" in model:
        yield (last := after("lstm_size", size("lstm_size", last.outputs)))
        yield last._replace(inputs=last.outputs, copies=3)
    if size("quantile_embedding_size"):
        yield after("quantile_embedding_size", size("quantile_embedding_size"))
    for part in ("", "actor_", "critic_", "dynamics_"):
        members = size(f"{part}num", 1)
        listed = (
            f"{part or 'head_'}hidden_size_list" if part or "head_hidden_size_list" in model else "hidden_size_list"
        )
        if (widths := model.get(listed)) is not None:
            yield from _stack((*_MODEL, listed), last.outputs, widths, members)
        # A model with critics of action values has one layer more than it counts.
        elif depth := size(f"{part}head_layer_num") + (listed in model and "twin_critic" in model):
            yield (head := after(f"{part}head_hidden_size", size(f"{part}head_hidden_size", last.outputs), members))
            key = (*_MODEL, f"{part}head_layer_num") if depth > head.outputs else head.key
            yield Layer(key, head.outputs, head.outputs, (depth - 1) * members)
    for name in () if "quantile_embedding_size" in model else ("n_atom", "num_quantiles"):
        yield after(name, size(name) * size("action_shape", 1))
    if isinstance(kernels := model.get("kernel_sizes"), list | tuple) and size("channels"):
        for side in kernels:
            key = (*_MODEL, "kernel_sizes" if side > size("channels") else "channels")
            yield Layer(key, size("channels") * side, size("channels") * side)


def _stack(key: Key, inputs: int, widths: object, members: int = 1) -> Iterator[Layer]:
    """A user's own model may give the key any other form."""
    if isinstance(widths, list | tuple) and all(type(width) is int for width in widths):
        for before, width in zip([inputs, *widths], widths, strict=False):
            yield Layer(key, before, width, members)
