"""A constructor to be called later."""

from collections.abc import Callable
from typing import Any


class Factory:
    """`Factory(cls, *args, **kwargs)(*a, **k)` is `cls(*a, *args, **k, **kwargs)`. It can be pickled."""

    def __init__(self, cls: Callable[..., Any], /, *args: Any, **kwargs: Any) -> None:
        self._build, self._args, self._kwargs = cls, args, kwargs

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._build(*args, *self._args, **kwargs, **self._kwargs)
