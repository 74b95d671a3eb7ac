"""Elementwise operations and activations that take more than one row of the table."""

import math
from typing import Any

import torch
from torch import Tensor

from ding_like.executor.c.decompositions.common import decomposes


@decomposes("clamp")
def clamp(x: Tensor, min: Tensor | float | None = None, max: Tensor | float | None = None) -> Tensor:
    if max is not None:  # Else a negative `min` could wrap around in an integer that `max` makes a float.
        x = x.to(torch.result_type(x, max))
    x = x if min is None else x.clamp_min(min)
    return x if max is None else x.clamp_max(max)


@decomposes("pow")
def power(x: Any, exponent: Tensor | float) -> Any:
    if not isinstance(x, Tensor) or isinstance(exponent, Tensor) or torch.result_type(x, exponent) != x.dtype:
        return NotImplemented
    simpler: dict[float, Any] = {1: torch.clone, 2: lambda x: x * x, 3: lambda x: x * x * x}
    if x.is_floating_point():
        simpler |= {0.5: torch.sqrt, -0.5: torch.rsqrt, -1: torch.reciprocal, -2: lambda x: 1 / (x * x)}
    return simpler[exponent](x) if exponent in simpler else NotImplemented


@decomposes("lerp")
def lerp(x: Tensor, end: Tensor, weight: Tensor | float) -> Any:
    """The table's row works from both ends and picks one. For a small number, as in Adam, the near end is known."""
    return NotImplemented if isinstance(weight, Tensor) or not abs(weight) < 0.5 else x + weight * (end - x)


@decomposes("remainder")
def remainder(x: Any, other: Tensor | float) -> Any:
    if not isinstance(x, Tensor) or not x.is_floating_point():
        return NotImplemented
    rest = x.fmod(other)
    return torch.where((rest != 0) & ((rest < 0) != (other < 0)), rest + other, rest)


@decomposes("hardtanh")
def hardtanh(x: Tensor, min_val: float = -1, max_val: float = 1) -> Tensor:
    return clamp(x, min_val, max_val)


@decomposes("nan_to_num")
def nan_to_num(x: Tensor, nan: float | None = None, posinf: float | None = None, neginf: float | None = None) -> Tensor:
    if not x.is_floating_point():
        return x
    most = torch.finfo(x.dtype).max
    finite = torch.where(x == math.inf, most if posinf is None else posinf, torch.where(x != x, nan or 0, x))
    return torch.where(x == -math.inf, -most if neginf is None else neginf, finite)


@decomposes("floor_divide")
def floor_divide(x: Any, other: Tensor | float) -> Any:
    """As in Python, the quotient goes with the remainder: 1 // 0.1 is 9."""
    if not isinstance(x, Tensor) or not x.is_floating_point():
        return NotImplemented
    rest = x.fmod(other)
    whole = ((x - rest) / other).round() - ((rest != 0) & ((rest < 0) != (other < 0))).to(rest.dtype)
    return torch.where(torch.as_tensor(other) == 0, x / other, whole)


@decomposes("div")
def divide(x: Any, other: Tensor | float, rounding_mode: str | None = None) -> Any:
    return torch.floor_divide(x, other) if rounding_mode == "floor" else NotImplemented


@decomposes("log_sigmoid_forward")
def log_sigmoid(x: Tensor) -> tuple[Tensor, Tensor]:
    small = (-x.abs()).exp()
    return x.clamp_max(0) - small.log1p(), small


@decomposes("_prelu_kernel")
def prelu(x: Tensor, weight: Tensor) -> Tensor:
    return torch.where(x > 0, x, weight * x)


@decomposes("_prelu_kernel_backward")
def prelu_backward(grad: Tensor, x: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
    return torch.where(x > 0, grad, weight * grad), torch.where(x > 0, 0, x * grad)


@decomposes("glu")
def glu(x: Tensor, dim: int = -1) -> Tensor:
    value, gate = x.chunk(2, dim)
    return value * gate.sigmoid()


@decomposes("glu_backward")
def glu_backward(grad: Tensor, x: Tensor, dim: int) -> Tensor:
    value, gate = x.chunk(2, dim)
    share = gate.sigmoid()
    return torch.cat([grad * share, grad * value * share * (1 - share)], dim)


@decomposes("log_sigmoid_backward")
def log_sigmoid_backward(grad: Tensor, x: Tensor, buffer: Tensor) -> Tensor:
    return grad * (-x).sigmoid()


def _normal_share(x: Tensor, approximate: str) -> tuple[Tensor, Tensor]:
    """Return the normal distribution's function, and its slope."""
    if approximate == "none":
        return 0.5 * (1 + (x * math.sqrt(0.5)).erf()), (-0.5 * x * x).exp() * (2 * math.pi) ** -0.5
    scale, cubic = math.sqrt(2 / math.pi), 0.044715
    bent = (scale * (x + cubic * x**3)).tanh()
    return 0.5 * (1 + bent), 0.5 * scale * (1 - bent * bent) * (1 + 3 * cubic * x * x)


@decomposes("gelu")
def gelu(x: Tensor, approximate: str = "none") -> Tensor:
    return x * _normal_share(x, approximate)[0]


@decomposes("gelu_backward")
def gelu_backward(grad: Tensor, x: Tensor, approximate: str = "none") -> Tensor:
    share, slope = _normal_share(x, approximate)
    return grad * (share + x * slope)


@decomposes("mish")
def mish(x: Tensor) -> Tensor:
    return x * x.exp().log1p().tanh()


@decomposes("mish_backward")
def mish_backward(grad: Tensor, x: Tensor) -> Tensor:
    bent = x.exp().log1p().tanh()
    return grad * (bent + x * x.sigmoid() * (1 - bent * bent))
