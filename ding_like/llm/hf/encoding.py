"""Tokenising contexts and continuations, and decoding generated tokens."""

import logging
import re
from collections.abc import Callable, Sequence
from functools import cached_property, partial

from ding_like.llm.hf.chat import ChatFormat
from ding_like.llm.hf.loading import Tokenizer
from ding_like.llm.utterance import Message, Utterance, continued, ids_of, plain_messages, system_of, turns_of
from ding_like.utils.errors import ConfigError, DataError


def special_token_escaper(tokenizer: Tokenizer) -> Callable[[str], str]:
    """Return a function that breaks up special tokens in generated text, with which a model could forge turns."""
    special = (token.content for token in tokenizer.added_tokens_decoder.values() if token.special)
    return partial(re.compile("|".join(map(re.escape, special)) or "(?!)").sub, _with_space)


def _with_space(found: re.Match[str]) -> str:
    return f"{found[0][0]} {found[0][1:]}"


class Encoding:
    """Contexts and continuations are tokenised apart. A context leaves `max_new_tokens` of the `limit` free.

    Prompts may come in the template of `source`, another model's encoding, and by default in this one's.
    """

    def __init__(
        self,
        tokenizer: Tokenizer,
        vocabulary: int,
        limit: int,
        max_new_tokens: int,
        chat: bool | None,
        stops: Sequence[int],
        source: "Encoding | None" = None,
    ) -> None:
        self.tokenizer, self.vocabulary = tokenizer, vocabulary
        self.limit, self.max_new_tokens = limit, max_new_tokens
        self.stops = [token for token in stops if token < vocabulary]
        self.chat = bool(tokenizer.chat_template) if chat is None else chat
        if self.chat and not tokenizer.chat_template:
            raise ConfigError("chat_template is true, but the tokenizer has none. Take a chat model, or leave it out.")
        # Masks come from lengths, so any id serves as padding, and the tokenizer needs no token for it.
        self.pad = next(each for each in (tokenizer.pad_token_id, *self.stops, 0) if each in range(vocabulary))
        self.format: ChatFormat | None = ChatFormat(tokenizer) if tokenizer.chat_template else None
        self._source_format = (source and source.format) or self.format
        self.escape = special_token_escaper(tokenizer)
        self._anchor, self._has_warned = self._ids(["a"])[0], False
        # What a tokenizer puts after a text says that it is over, so a context gets only what goes before it.
        marked = tokenizer("a", return_special_tokens_mask=True)
        ids, is_special = marked["input_ids"], marked["special_tokens_mask"]
        self._start: list[int] = ids[: [*is_special, 0].index(0)]
        after = tokenizer.convert_ids_to_tokens(ids[len(ids) - [*is_special[::-1], 0].index(0) :])
        self._typed_end = re.compile(rf"(?:(?:{'|'.join(map(re.escape, after)) or '(?!)'})\s*)+\Z")

    def _ids(self, texts: Sequence[str]) -> list[list[int]]:
        rows = self.tokenizer(list(texts), add_special_tokens=False, verbose=False)["input_ids"] if texts else []
        if (highest := max((max(row) for row in rows if row), default=0)) >= self.vocabulary:
            raise ConfigError(
                f"The tokenizer gives the id {highest}, but the model has only {self.vocabulary} tokens. Give the "
                "model's own tokenizer, or resize its embeddings."
            )
        return rows

    def contexts(self, texts: Sequence[str], reserved: Sequence[int] = ()) -> list[list[int]]:
        """A context that is too long loses its beginning, the same in scoring as in generating."""
        encoded = self._ids([*map(self._as_chat if self.chat else self._as_text, texts)])
        if not self.chat:
            encoded = [
                [token for token in self._start if token not in ids[: len(self._start)]] + ids for ids in encoded
            ]
        reserved = [max(each, self.max_new_tokens) for each in reserved or [0] * len(texts)]
        return [self._truncated(ids, each) for ids, each in zip(encoded, reserved, strict=True)]

    def _as_text(self, text: str) -> str:
        first, *rest = turns_of(text)
        prompt: str = Utterance.of([self._typed_end.sub("", first)], system=system_of(text))
        if system_of(text) and self.format and self.format.has_template(first):
            prompt = self.format.prompt(prompt)
        return "".join([prompt, self.escape("".join(rest))])

    def _as_chat(self, text: str) -> str:
        assert self.format and self._source_format
        first, *rest = turns_of(text)
        source = self._source_format if self._source_format.has_template(first) else self.format
        if not rest and source is self.format:
            return self.format.prompt(text)
        return self.format.render(continued(source.messages(text), [*map(self.escape, rest)]), open_answer=True)

    def messages(self, context: str) -> list[Message]:
        """Return the prompt with which a context begins, free of this model's template."""
        if self.format:
            return self.format.messages(context)
        bare = self.answer(self._typed_end.sub("", turns_of(context)[0]))  # Without its start and end tokens.
        return plain_messages(Utterance.of([bare], system=system_of(context)))

    def _truncated(self, ids: list[int], reserved: int) -> list[int]:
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
                "A context has %d tokens, but the model reads only %d, and %d of those are needed for the answer. "
                "Contexts that are too long lose their beginning.",
                *(len(ids), self.limit, reserved),
            )
        kept = ids[:1] if ids[0] == start and space > 1 else []
        return kept + ids[len(kept) - space :]

    def continuations(self, texts: Sequence[str]) -> list[Sequence[int]]:
        """One that was sampled keeps its tokens."""
        known = [*map(ids_of, texts)]
        unknown = (text for text, own in zip(texts, known, strict=True) if own is None)
        others = iter(self._ids([text if isinstance(text, Utterance) else self.answer(text) for text in unknown]))
        rows: list[Sequence[int]] = [next(others) if own is None else own for own in known]
        for text, ids in zip(texts, rows, strict=True):
            if len(ids) >= self.limit:
                raise DataError(
                    f"The continuation {text!r:.60} has {len(ids)} tokens, but the model reads only {self.limit}, "
                    "with the prompt. Shorten it."
                )
        return rows

    def answer(self, text: str, prompt: str | None = None) -> str:
        """Return a user's text without the start token and the template text that its context has."""
        if self.format and (self.chat or (prompt and self.format.has_template(prompt) and text.startswith(prompt))):
            text = self.format.answer(text, prompt)
        start = self.tokenizer.bos_token if self.tokenizer.bos_token_id in self._start else None
        return (text.removeprefix(start) or text) if start else text

    @cached_property
    def end(self) -> list[int]:
        """A chat model may end its turns with another token than the tokenizer's end of text."""
        (after,) = self._ids([self.format.answer_end if self.format and self.chat else ""])
        return [token for token in (*after, *self.stops) if token in self.stops][:1]

    @cached_property
    def _ending(self) -> re.Pattern[str]:
        """Finds the token that ends an answer, where only more of those, or the next answer's header, follow it."""
        stops = [self.tokenizer.decode([token]).strip() for token in self.stops]
        ends = "|".join(map(re.escape, filter(None, [*stops, *(self.format.end_tokens if self.format else ())])))
        header = self.format.answer_header if self.format else "(?!)"
        return re.compile(rf"({ends or '(?!)'})(?:\s*(?:{ends or '(?!)'}))*\s*(?:{header}\s*)?\Z")

    def ended(self, text: str) -> str:
        answer = self.answer(text)
        ending = self._ending.search(answer)
        (ids,) = self._ids([answer[: ending.end(1)] if ending else answer])
        return Utterance.of([text], ids if ending else [*ids, *self.end])

    def decoded(self, ids: list[int]) -> Utterance:
        """Of generated tokens, keep those up to the first that ends the text."""
        end = next((place for place, token in enumerate(ids) if token in self.stops), len(ids))
        # Some tokenizers drop the space before the first word that they decode.
        lead = [] if self.chat else self._anchor
        options = {"skip_special_tokens": True, "clean_up_tokenization_spaces": False}
        text = self.tokenizer.decode(lead + ids[:end], **options).removeprefix(self.tokenizer.decode(lead, **options))
        return Utterance.of([text], ids[: end + 1])
