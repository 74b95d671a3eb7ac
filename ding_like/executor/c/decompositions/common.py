"""The table of decompositions."""

from collections.abc import Callable
from typing import Any

from torch import Tensor

DECOMPOSITIONS: dict[str, Callable[..., Any]] = {}


def decomposes(*names: str) -> Callable[[Any], Any]:
    def register(function: Callable[..., Any]) -> Any:
        DECOMPOSITIONS.update(dict.fromkeys(names, function))
        return function

    return register


def along(values: Tensor, dim: int, ndim: int) -> Tensor:
    """Lay a vector along one dimension of `ndim`."""
    return values.view([-1 if each == dim % ndim else 1 for each in range(ndim)])
