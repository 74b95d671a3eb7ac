"""Between texts and token ids."""

import logging
from collections.abc import Sequence
from typing import Any

from ding_like.llm.hf.utterance import Utterance, turns_of
from ding_like.utils.errors import ConfigError, DataError


class Encoding:
    """Contexts and continuations are tokenised apart. `room` is the number of new tokens that a context leaves."""

    def __init__(self, tokenizer: Any, limit: int, room: int, chat: bool | None, stops: Sequence[int]) -> None:
        self.tokenizer, self.limit, self.room, self.stops = tokenizer, limit, room, list(stops)
        self.chat = bool(tokenizer.chat_template) if chat is None else chat
        if self.chat and not tokenizer.chat_template:
            raise ConfigError("chat_template is true, but the tokenizer has none. Take a chat model, or leave it out.")
        if room >= limit:
            raise ConfigError(f"max_new_tokens is {room}, but the model reads only {limit} tokens in all. Lower it.")
        # Masks come from lengths, so any id serves as padding, and the tokenizer needs no token for it.
        self.pad = next(each for each in (tokenizer.pad_token_id, *self.stops, 0) if each is not None)
        self._anchor, self._has_warned = self._ids(["a"])[0], False

    def _ids(self, texts: Sequence[str], special: bool = False) -> list[list[int]]:
        return self.tokenizer(list(texts), add_special_tokens=special, verbose=False)["input_ids"]

    def contexts(self, texts: Sequence[str], continuations: Sequence[Sequence[int]] = ()) -> list[list[int]]:
        """A context that is too long loses its beginning, the same in scoring as in generating."""
        encoded = self._ids([*map(self._as_chat, texts)]) if self.chat else self._ids(texts, special=True)
        lengths = [*map(len, continuations)] or [0] * len(texts)
        return [self._fitted(ids, max(length, self.room)) for ids, length in zip(encoded, lengths, strict=True)]

    def _as_chat(self, text: str) -> str:
        """The last turn is the user's. The target first hears the prompt and the first action together."""
        first, *rest = turns_of(text)
        turns = [first + "\n" + rest[0], *rest[1:]] if len(rest) % 2 else [first, *rest]
        messages = [{"role": ("user", "assistant")[place % 2], "content": turn} for place, turn in enumerate(turns)]
        return self.tokenizer.apply_chat_template(messages, tokenize=False, add_generation_prompt=True)

    def _fitted(self, ids: list[int], reserved: int) -> list[int]:
        start, space = self.tokenizer.bos_token_id, self.limit - reserved
        if not ids:
            if start is None and not self.stops:
                raise DataError("A prompt is empty, and the tokenizer has no start or end token to stand for it.")
            return [self.stops[0] if start is None else start]
        if space < 1:
            raise DataError(f"A continuation has {reserved} tokens, but the model reads only {self.limit}. Shorten it.")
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
        return [ids if own is None else own for own, ids in zip(known, self._ids(texts), strict=True)]

    def ended(self, text: str) -> str:
        (ids,) = self._ids([text])
        end = self.stops[:1] if not ids or ids[-1] not in self.stops else []
        return Utterance.of([text], [*ids, *end])

    def decoded(self, ids: list[int]) -> Utterance:
        """Of generated tokens, keep those up to the first that ends the text."""
        end = next((place for place, token in enumerate(ids) if token in self.stops), len(ids))
        # Some tokenizers drop the space before the first word that they decode.
        lead = [] if self.chat else self._anchor
        options = {"skip_special_tokens": True, "clean_up_tokenization_spaces": False}
        text = self.tokenizer.decode(lead + ids[:end], **options).removeprefix(self.tokenizer.decode(lead, **options))
        return Utterance.of([text], ids[: end + 1])
