"""Between texts and token ids."""

import logging
import re
from collections.abc import Sequence
from functools import cached_property
from typing import Any

from ding_like.llm.hf.utterance import Utterance, turns_of
from ding_like.utils.errors import ConfigError, DataError


class Encoding:
    """Contexts and continuations are tokenised apart. `room` is the number of new tokens that a context leaves."""

    def __init__(
        self, tokenizer: Any, vocabulary: int, limit: int, room: int, chat: bool | None, stops: Sequence[int]
    ) -> None:
        self.tokenizer, self.vocabulary, self.limit, self.room = tokenizer, vocabulary, limit, room
        self.stops = [token for token in stops if token < vocabulary]
        self.chat = bool(tokenizer.chat_template) if chat is None else chat
        if self.chat and not tokenizer.chat_template:
            raise ConfigError("chat_template is true, but the tokenizer has none. Take a chat model, or leave it out.")
        # Masks come from lengths, so any id serves as padding, and the tokenizer needs no token for it.
        self.pad = next(each for each in (tokenizer.pad_token_id, *self.stops, 0) if each in range(vocabulary))
        special = (token.content for token in tokenizer.added_tokens_decoder.values() if token.special)
        self._special = re.compile("|".join(map(re.escape, special)) or "(?!)")
        self._anchor, self._has_warned = self._ids(["a"])[0], False

    def _ids(self, texts: Sequence[str], special: bool = False) -> list[list[int]]:
        rows = self.tokenizer(list(texts), add_special_tokens=special, verbose=False)["input_ids"] if texts else []
        if (highest := max((max(row) for row in rows if row), default=0)) >= self.vocabulary:
            raise ConfigError(
                f"The tokenizer gives the id {highest}, but the model has only {self.vocabulary} tokens. Give the "
                "model's own tokenizer, or resize its embeddings."
            )
        return rows

    def defused(self, text: str) -> str:
        """Break up the special tokens that a model has spelt out, with which it could end its turn and forge others."""
        return self._special.sub(lambda found: f"{found[0][0]} {found[0][1:]}", text)

    def contexts(self, texts: Sequence[str], rooms: Sequence[int] = ()) -> list[list[int]]:
        """A context that is too long loses its beginning, the same in scoring as in generating."""
        encoded = self._ids([*map(self._as_chat if self.chat else self._as_text, texts)], special=not self.chat)
        rooms = rooms or [0] * len(texts)
        return [self._fitted(ids, max(room, self.room)) for ids, room in zip(encoded, rooms, strict=True)]

    def _as_text(self, text: str) -> str:
        first, *rest = turns_of(text)
        return first + self.defused("".join(rest))

    def _as_chat(self, text: str) -> str:
        """The last turn is the user's. The target first hears the prompt and the first action together."""
        first, *rest = turns_of(text)
        rest = [*map(self.defused, rest)]
        turns = [first + "\n" + rest[0], *rest[1:]] if len(rest) % 2 else [first, *rest]
        messages = [{"role": ("user", "assistant")[place % 2], "content": turn} for place, turn in enumerate(turns)]
        return self.tokenizer.apply_chat_template(messages, tokenize=False, add_generation_prompt=True)

    def _fitted(self, ids: list[int], reserved: int) -> list[int]:
        start, space = self.tokenizer.bos_token_id, self.limit - reserved
        if not ids:
            if start is None and not self.stops:
                raise DataError("A prompt is empty, and the tokenizer has no start or end token to stand for it.")
            return [self.stops[0] if start is None else start]
        if len(ids) <= space:
            return ids
        if not self._has_warned:
            self._has_warned = True
            logging.getLogger("ding_like").warning(
                "A context of %d tokens does not fit the model's %d beside %d new ones. Such ones lose their start.",
                *(len(ids), self.limit, reserved),
            )
        kept = ids[:1] if ids[0] == start and space > 1 else []
        return kept + ids[len(kept) - space :]

    def continuations(self, texts: Sequence[str]) -> list[Sequence[int]]:
        """One that was sampled keeps its tokens."""
        known = [text.ids if isinstance(text, Utterance) else None for text in texts]
        others = iter(self._ids([text for text, own in zip(texts, known, strict=True) if own is None]))
        rows: list[Sequence[int]] = [next(others) if own is None else own for own in known]
        for text, ids in zip(texts, rows, strict=True):
            if len(ids) >= self.limit:
                raise DataError(
                    f"The continuation {text!r:.60} has {len(ids)} tokens, but the model reads only {self.limit}, "
                    "with the prompt. Shorten it."
                )
        return rows

    @cached_property
    def _end(self) -> list[int]:
        """A chat model may end its turns with another token than the tokenizer's end of text."""
        if not self.chat:
            return self.stops[:1]
        messages = [{"role": "user", "content": "a"}, {"role": "assistant", "content": "ANSWER"}]
        (after,) = self._ids([self.tokenizer.apply_chat_template(messages, tokenize=False).rpartition("ANSWER")[2]])
        return [token for token in (*after, *self.stops) if token in self.stops][:1]

    def ended(self, text: str) -> str:
        (ids,) = self._ids([text])
        end = self._end if not ids or ids[-1] not in self.stops else []
        return Utterance.of([text], [*ids, *end])

    def decoded(self, ids: list[int]) -> Utterance:
        """Of generated tokens, keep those up to the first that ends the text."""
        end = next((place for place, token in enumerate(ids) if token in self.stops), len(ids))
        # Some tokenizers drop the space before the first word that they decode.
        lead = [] if self.chat else self._anchor
        options = {"skip_special_tokens": True, "clean_up_tokenization_spaces": False}
        text = self.tokenizer.decode(lead + ids[:end], **options).removeprefix(self.tokenizer.decode(lead, **options))
        return Utterance.of([text], ids[: end + 1])
