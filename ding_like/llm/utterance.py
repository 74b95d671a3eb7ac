"""Strings that carry their chat turns and token ids."""

from collections.abc import Sequence
from itertools import cycle
from typing import Self

Message = dict[str, str]


class Utterance(str):
    """A string that knows its `turns`, which a chat template needs, and perhaps the token `ids` that were sampled.

    Tokenising a decoded text may give other ids, and never gives the end token. Adding to an utterance adds a turn.
    """

    turns: tuple[str, ...]
    ids: tuple[int, ...] | None = None
    reserved: int = 0
    """How many tokens its context must leave free, if that is more than its own length."""
    system: str = ""
    """A system prompt. As plain text, it stands before the turns, with a blank line after it."""
    dialogue: Sequence[Message] = ()
    """The conversation whose last message this is, for a scorer that reads the prompt too."""

    @classmethod
    def of(cls, turns: Sequence[str], ids: Sequence[int] | None = None, reserved: int = 0, system: str = "") -> Self:
        joined = "".join(turns)
        text = cls(f"{system}\n\n{joined}" if system and not joined.startswith(f"{system}\n") else joined)
        text.turns, text.reserved, text.system = tuple(turns), reserved, system
        text.ids = None if ids is None else tuple(ids)
        return text

    def __add__(self, other: str) -> "Utterance":
        return _joined(self, other) if isinstance(other, str) else NotImplemented

    def __radd__(self, other: str) -> "Utterance":
        return _joined(other, self) if isinstance(other, str) else NotImplemented


def _joined(first: str, second: str) -> Utterance:
    rest = (str(second),) if system_of(second) else turns_of(second)
    return Utterance.of(turns_of(first) + rest, system=system_of(first))


def turns_of(text: str) -> tuple[str, ...]:
    return text.turns if isinstance(text, Utterance) else (text,)


def ids_of(text: str) -> tuple[int, ...] | None:
    return text.ids if isinstance(text, Utterance) else None


def system_of(text: str) -> str:
    return text.system if isinstance(text, Utterance) else ""


def message(role: str, content: str) -> Message:
    return {"role": role, "content": content}


def plain_messages(context: str) -> list[Message]:
    """Return the prompt with which a context begins."""
    system = [message("system", system_of(context))] if system_of(context) else []
    return [*system, message("user", turns_of(context)[0])]


def continued(prompt: Sequence[Message], turns: Sequence[str], answer: str | None = None) -> list[Message]:
    """Add turns to a prompt, so that the last is the user's, and then the assistant's `answer`.

    So the target's first message is the prompt with the first action. A prompt's prefilled answer is continued.
    """
    *messages, last = prompt
    later = [*turns] if answer is None else [*turns, answer]
    if later and last["role"] == "assistant":
        later[0], last = "".join([last["content"], later[0]]), messages.pop()
    if len(turns) % 2:
        last = message("user", "\n".join([last["content"], later.pop(0)]))
    return [*messages, last, *map(message, cycle(("assistant", "user")), later)]
