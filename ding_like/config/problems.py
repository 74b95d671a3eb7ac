"""Gathering what is wrong with a config, so that one error reports all of it."""

import reprlib
from collections.abc import Iterator
from contextlib import contextmanager

from ding_like.utils.errors import ConfigError

MAX_SHOWN = 20


class _SeveralProblems(ConfigError):
    """Keeps its parts, so that an outer `Problems` can list them beside its own."""

    parts: tuple[str, ...] = ()


class Problems:
    """Messages that each name a key, a cause and a cure."""

    def __init__(self) -> None:
        self._messages: list[str] = []

    def add(self, message: str) -> None:
        self._messages.append(message)

    @contextmanager
    def gather(self, prefix: str = "") -> Iterator[None]:
        """Note a `ConfigError` of the block, and go on after the block."""
        try:
            yield
        except ConfigError as error:
            parts = error.parts if isinstance(error, _SeveralProblems) else (str(error),)
            self._messages.extend(prefix + part for part in parts)

    def keep_shared(self, other: "Problems") -> None:
        """Drop the messages whose first sentence, which names the fault, `other` does not have too."""
        faults = {message.partition(". ")[0] for message in other._messages}
        self._messages = [message for message in self._messages if message.partition(". ")[0] in faults]

    def raise_any(self) -> None:
        messages = tuple(dict.fromkeys(self._messages))
        if len(messages) == 1:
            raise ConfigError(messages[0])
        if messages:
            lines = [f"The config has {len(messages)} problems:", *(f"- {part}" for part in messages[:MAX_SHOWN])]
            if len(messages) > MAX_SHOWN:
                lines.append(f"- and {len(messages) - MAX_SHOWN} more.")
            error = _SeveralProblems("\n".join(lines))
            error.parts = messages
            raise error


def show(value: object) -> str:
    """Return a value as a message quotes it: short, whatever its size."""
    shortener = reprlib.Repr()
    shortener.maxstring = shortener.maxother = 80
    return shortener.repr(dict(value) if isinstance(value, dict) else value)
