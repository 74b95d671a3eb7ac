"""Gathering what is wrong with a config, so that one error reports all of it."""

import reprlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from ding_like.utils.errors import ConfigError

MAX_SHOWN = 20


class _SeveralProblems(ConfigError):
    """Keeps its parts, so that an outer `Problems` can list them beside its own."""

    parts: tuple[ConfigError, ...] = ()


class Problems:
    """Errors that each name a key, a cause and a fix."""

    def __init__(self) -> None:
        self._errors: list[ConfigError] = []

    def add(self, message: str) -> None:
        self._errors.append(ConfigError(message))

    def copy(self) -> "Problems":
        problems = Problems()
        problems._errors += self._errors
        return problems

    @contextmanager
    def gather(self, prefix: str = "") -> Iterator[None]:
        """Note a `ConfigError` of the block, and go on after the block."""
        try:
            yield
        except ConfigError as error:
            parts = error.parts if isinstance(error, _SeveralProblems) else (error,)
            self._errors += [ConfigError(f"{prefix}{part}") if prefix else part for part in parts]

    def keep_shared(self, other: "Problems") -> None:
        """Drop the errors whose first sentence, which names the fault, `other` does not have too."""
        faults = {str(error).partition(". ")[0] for error in other._errors}
        self._errors = [error for error in self._errors if str(error).partition(". ")[0] in faults]

    def raise_any(self) -> None:
        """Raise a lone problem as it is, and several as one error."""
        errors = tuple({str(error): error for error in self._errors}.values())
        if len(errors) == 1:
            raise errors[0]
        if errors:
            lines = [f"The config has {len(errors)} problems:", *(f"- {part}" for part in errors[:MAX_SHOWN])]
            if len(errors) > MAX_SHOWN:
                lines.append(f"- and {len(errors) - MAX_SHOWN} more.")
            error = _SeveralProblems("\n".join(lines))
            error.parts = errors
            raise error


class _Shortener(reprlib.Repr):
    def repr_ndarray(self, value: Any, level: int) -> str:
        """NumPy's own text runs over several lines."""
        is_short = value.ndim <= 1 and value.size <= self.maxlist
        return self.repr1(value.tolist(), level) if is_short else f"<array {value.dtype}{list(value.shape)}>"


def show(value: object) -> str:
    """Return a value as a message quotes it: short, whatever its size."""
    shortener = _Shortener()
    shortener.maxstring = shortener.maxother = 80
    return shortener.repr(dict(value) if isinstance(value, dict) else value)
