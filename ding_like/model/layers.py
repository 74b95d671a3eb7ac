"""Stacks of dense layers, and the types of the models' arguments."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Annotated, Any, ClassVar, Literal

from pydantic import Field
from torch import nn

from ding_like.utils.copying import copy_model
from ding_like.utils.errors import ConfigError, did_you_mean
from ding_like.utils.torch_internals import sequential_forward

Shape = int | Sequence[int]
ObsShape = int | Sequence[int] | Mapping[str, Any]
Convolve = bool | Mapping[str, Any]
Width = Annotated[int, Field(ge=1)]
Depth = Annotated[int, Field(ge=0)]
Activation = str | nn.Module | type[nn.Module] | None
EncoderChoice = str | nn.Module | Callable[..., object] | None
NormType = Literal["LN", "BN"] | None

_ACTIVATIONS = {
    kind.__name__.lower(): kind
    for kind in (nn.ReLU, nn.Tanh, nn.ELU, nn.GELU, nn.SiLU, nn.Mish, nn.LeakyReLU, nn.SELU, nn.Sigmoid, nn.Softplus)
}


def size_of(shape: Shape) -> int:
    return math.prod(shape) if isinstance(shape, Sequence) else int(shape)


def head_widths(widths: Sequence[int] | None, width: int, depth: int) -> Sequence[int]:
    """A head's `hidden_size_list` takes the place of its size and its number of layers."""
    return [width] * depth if widths is None else widths


class StockModel(nn.Module):
    """A network that a checkpoint can build again from `arguments`, if its own class says `stock=True`.

    A user's subclass may take other arguments or build other layers, so it does not inherit that.
    """

    is_stock: ClassVar[bool]

    def __init_subclass__(cls, stock: bool = False, **others: object) -> None:
        super().__init_subclass__(**others)
        cls.is_stock = stock

    def __init__(self, variables: Mapping[str, Any]) -> None:
        """`variables` are the `locals()` of the subclass's constructor."""
        super().__init__()
        self.arguments = {name: value for name, value in variables.items() if name not in ("self", "__class__")}


def stock_arguments(model: nn.Module) -> dict[str, Any] | None:
    """Return what a stock model was built from, and None for any other."""
    return model.arguments if isinstance(model, StockModel) and model.is_stock else None


def require_choice(name: str, value: object, *choices: str | None) -> None:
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

    forward = sequential_forward

    @property
    def last(self) -> nn.Linear:
        return [layer for layer in self if isinstance(layer, nn.Linear)][-1]
