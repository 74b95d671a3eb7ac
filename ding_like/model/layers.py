"""Stacks of dense layers, and the types of the models' arguments."""

import math
from collections.abc import Mapping, Sequence
from operator import itemgetter
from typing import Annotated, Any, Literal

from pydantic import Field
from torch import Tensor, nn
from torch.nn.modules.module import _has_any_global_hook

from ding_like.utils.copying import copy_model
from ding_like.utils.errors import ConfigError, did_you_mean

Shape = int | Sequence[int]
ObsShape = int | Sequence[int] | Mapping[str, Any]
Convolve = bool | Mapping[str, Any]
Width = Annotated[int, Field(ge=1)]
Depth = Annotated[int, Field(ge=0)]
Activation = str | nn.Module | type[nn.Module] | None
NormType = Literal["LN", "BN"] | None

_ACTIVATIONS = {
    kind.__name__.lower(): kind
    for kind in (nn.ReLU, nn.Tanh, nn.ELU, nn.GELU, nn.SiLU, nn.Mish, nn.LeakyReLU, nn.SELU, nn.Sigmoid, nn.Softplus)
}
_PLAIN = frozenset({nn.Linear, nn.ReLU, nn.Tanh})
_HOOKS = itemgetter("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")
_WEIGHTS = frozenset({"weight", "bias"})


def size_of(shape: Shape) -> int:
    return math.prod(shape) if isinstance(shape, Sequence) else int(shape)


def constructor_arguments(variables: Mapping[str, Any]) -> dict[str, Any]:
    """Return a constructor's arguments from its `locals()`, so that a checkpoint can build the same network."""
    return {name: value for name, value in variables.items() if name not in ("self", "__class__")}


def stock_arguments(model: nn.Module) -> dict[str, Any] | None:
    """Return what a stock model was built from. A user's class, even a subclass of ours, gives None."""
    return getattr(model, "arguments", None) if type(model).__module__.startswith("ding_like.model.") else None


def require_choice(name: str, value: Any, *choices: str | None) -> None:
    """A script calls the constructors itself, so no config check has seen their arguments."""
    if value not in choices:
        options = ", ".join(choice or "null" for choice in choices)
        raise ConfigError(f"policy.model.{name}: '{value}' is unknown. Choose from: {options}.")


def make_activation(activation: Activation) -> nn.Module:
    if activation is None:
        return nn.Identity()
    if isinstance(activation, nn.Module):
        return copy_model(activation)
    if not isinstance(activation, str):
        return activation()
    if activation.lower() not in _ACTIVATIONS:
        raise ConfigError(
            f"policy.model.activation: '{activation}' is unknown.{did_you_mean(activation, _ACTIVATIONS)}"
        )
    return _ACTIVATIONS[activation.lower()]()


class MLP(nn.Sequential):
    """Hidden layers of the given widths, then a plain linear layer if `output_size` is given."""

    def __init__(
        self,
        input_size: int,
        widths: Sequence[int],
        output_size: int | None = None,
        *,
        activation: Activation = "relu",
        norm_type: NormType = None,
        dropout: float | None = None,
        linear: type[nn.Linear] = nn.Linear,
    ) -> None:
        require_choice("norm_type", norm_type, "LN", "BN", None)
        layers: list[nn.Module] = []
        for width in widths:
            layers.append(linear(input_size, width))
            if norm_type:
                layers.append(nn.LayerNorm(width) if norm_type == "LN" else nn.BatchNorm1d(width))
            layers.append(make_activation(activation))
            if dropout:
                layers.append(nn.Dropout(dropout))
            input_size = width
        if output_size is not None:
            layers.append(linear(input_size, output_size))
        super().__init__(*layers)
        self.output_size = input_size if output_size is None else output_size

    def forward(self, input: Tensor) -> Tensor:
        """As `nn.Sequential`'s, but without a module's call for a plain layer: that costs more than a small product."""
        watched = _has_any_global_hook()
        layers: Any = self._modules
        for layer in layers.values():
            kind, own = type(layer), layer.__dict__
            if watched or kind not in _PLAIN or "forward" in own or any(_HOOKS(own)):
                input = layer(input)
            elif kind is not nn.Linear:
                input = input.relu() if kind is nn.ReLU else input.tanh()
            elif (weights := own["_parameters"]).keys() == _WEIGHTS:
                input = nn.functional.linear(input, weights["weight"], weights["bias"])
            else:
                input = layer(input)
        return input

    @property
    def last(self) -> nn.Linear:
        return [layer for layer in self if isinstance(layer, nn.Linear)][-1]
