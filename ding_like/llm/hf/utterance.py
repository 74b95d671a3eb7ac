"""Text that remembers how it came to be."""

from collections.abc import Sequence
from typing import Any, Self


class Utterance(str):
    """A string that knows its `turns`, which a chat template needs, and perhaps the token `ids` that were sampled.

    Tokenising a decoded text may give other ids, and never gives the end token. Adding to an utterance adds a turn.
    """

    turns: tuple[str, ...]
    ids: tuple[int, ...] | None = None
    room: int = 0
    """The tokens that its context must leave, if that is more than its own."""

    @classmethod
    def of(cls, turns: Sequence[str], ids: Sequence[int] | None = None, room: int = 0) -> Self:
        text = cls("".join(turns))
        text.turns, text.ids, text.room = tuple(turns), None if ids is None else tuple(ids), room
        return text

    def __add__(self, other: Any) -> "Utterance":
        return Utterance.of(self.turns + turns_of(other)) if isinstance(other, str) else NotImplemented

    def __radd__(self, other: Any) -> "Utterance":
        return Utterance.of(turns_of(other) + self.turns) if isinstance(other, str) else NotImplemented


def turns_of(text: str) -> tuple[str, ...]:
    return text.turns if isinstance(text, Utterance) else (text,)
