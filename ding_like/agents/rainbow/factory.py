"""A constructor to be called later."""

from collections.abc import Callable
from typing import Any


class Factory:
    """`Factory(cls, *args, **kwargs)(*a, **k)` is `cls(*a, *args, **k, **kwargs)`. It can be pickled."""

    def __init__(self, cls: Callable[..., Any], /, *args: object, **kwargs: object) -> None:
        self._build, self._args, self._kwargs = cls, args, kwargs

    def __call__(self, /, *args: object, **kwargs: object) -> Any:
        return self._build(*args, *self._args, **kwargs, **self._kwargs)
