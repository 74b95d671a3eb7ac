"""A tokenizer's chat template: putting it around messages, and finding it in a text that has it already."""

import datetime
import re
from collections.abc import Sequence

from ding_like.llm.hf.loading import Tokenizer
from ding_like.llm.utterance import Message, message, plain_messages, system_of, turns_of
from ding_like.utils.errors import ConfigError, DataError

_TODAY = datetime.datetime(2024, 7, 26)
"""The date that templates see, as the real one would change a run's tokens at midnight. It is Llama 3.1's default."""
_DATE_CODES = {f"%{code}": _TODAY.strftime(f"%{code}") for code in "aAbBcdDeFHIjmMpSTwxXyYzZ"} | {
    "%-d": "26",
    "%-m": "7",
}
# A macro hides transformers' function of that name. A function of ours would reach the template as a string.
_FIXED_CLOCK = (
    "{% macro strftime_now(format) %}{% set date = namespace(text=format) %}"
    "{% for code in date_codes %}{% set date.text = date.text.replace(code, date_codes[code]) %}{% endfor %}"
    "{{ date.text }}{% endmacro %}\n"
)
_PROBE = "Probe0Text"


class ChatFormat:
    """Finds the delimiters between turns by rendering sample chats, and recognises them whatever their whitespace."""

    def __init__(self, tokenizer: Tokenizer) -> None:
        self.tokenizer = tokenizer
        self._added = {token.content for token in tokenizer.added_tokens_decoder.values() if token.content.strip()}
        self._piece = re.compile("|".join([*map(re.escape, sorted(self._added, key=len, reverse=True)), r"\w+", r"\S"]))
        head, self._generation_prompt = self._gaps("user", open_answer=True) or ("", "")
        closing = (self._gaps("user") or ("", ""))[1]
        history = self._gaps("user", "assistant", "user", open_answer=True)
        to_answer, to_user = history[1:3] if history else (self._generation_prompt, "")
        self.answer_end = (self._gaps("user", "assistant") or ("",))[-1]
        user_end, answer_start = self._split_gap(to_answer, closing)
        turn_end, user_start = self._split_gap(to_user, self.answer_end)
        if self._generation_prompt == closing and answer_start.strip():  # The template ignores add_generation_prompt.
            self._generation_prompt = to_answer
        self._opens_as_in_history = self._pieces(self._generation_prompt) == self._pieces(to_answer)
        self.end_tokens = [piece for piece in self._pieces(turn_end) if piece in self._added][:1]
        self._start = tokenizer.bos_token if tokenizer.bos_token and head.startswith(tokenizer.bos_token) else ""

        self._to_answer, self._to_user = re.compile(self._pattern(to_answer)), re.compile(self._pattern(to_user))
        self._closed = re.compile(self._pattern(self._generation_prompt, to_answer, closing, user_end) + r"\s*\Z")
        self._is_opened = re.compile(self._pattern(self._generation_prompt) + r"\s*\Z")
        self._finished = re.compile(self._pattern(turn_end) + r"\s*\Z")
        self._user = re.compile(self._opening(head, user_start))
        is_marked = not self._added.isdisjoint(self._pieces(user_start))  # Words alone may be the user's own.
        self._stray_user = re.compile(self._pattern(user_start * is_marked))
        self._system: re.Pattern[str] | None = None
        if around := self._gaps("system", "user", open_answer=True):
            # The second form is for a template that writes more, such as a date, at the start of the system's turn.
            named = user_start.replace("user", "system") if "user" in user_start else around[0]
            lead = self._opening(around[0], named, optional=not around[0].removeprefix(self._start).strip())
            self._system = re.compile(f"({lead})(.*?){self._pattern(around[1])}", re.DOTALL)
        default = self._system.match(head) if self._system else None
        self._default_system = default[2].strip() if default else ""

        header = self._split_gap(self._generation_prompt, closing)[1]
        tails = [header[found.start() :] for found in self._piece.finditer(header) if found[0] in self._added]
        alone = (self._gaps("assistant") or ("",))[0]
        self._answer_lead = re.compile(
            r"\s*" + self._pattern(alone, header, answer_start, *tails, self._start + header, self._start)
        )
        self.answer_header = self._pattern(header)

    def _render(self, messages: Sequence[Message], open_answer: bool) -> str:
        template = _FIXED_CLOCK + self.tokenizer.get_chat_template()
        options = {"chat_template": template, "date_codes": _DATE_CODES, "add_generation_prompt": open_answer}
        return self.tokenizer.apply_chat_template(list(messages), tokenize=False, **options)

    def _gaps(self, *roles: str, open_answer: bool = False) -> list[str] | None:
        """Return the template's text before, between and after such turns, or None if it does not take them."""
        try:
            gaps = self._render([message(role, _PROBE) for role in roles], open_answer).split(_PROBE)
        except Exception:  # A template is a program, which may raise anything.
            return None
        return gaps if len(gaps) == len(roles) + 1 else None

    def _pieces(self, text: str) -> list[str]:
        return self._piece.findall(text)

    def _split_gap(self, gap: str, ending: str) -> tuple[str, str]:
        """Split the text between two turns into the end of the first, which `ending` shows, and the next's start."""
        place = 0
        for found, piece in zip(self._piece.finditer(gap), self._pieces(ending), strict=False):
            if found[0] != piece:
                break
            place = found.end()
        return gap[:place], gap[place:]

    def _pattern(self, *marks: str) -> str:
        """Return a pattern for any of the marks, the longest first. A blank one never matches."""
        patterns = []
        for mark in sorted(filter(str.strip, marks), key=lambda mark: -len(self._pieces(mark))):
            words = (rf"\b{each}\b" if each.isalnum() else re.escape(each) for each in self._pieces(mark))
            patterns.append(r"\s*".join(words) + f"(?:{re.escape(mark[len(mark.rstrip()) :])})?")
        return f"(?:{'|'.join(patterns) or '(?!)'})"

    def _opening(self, *marks: str, optional: bool = False) -> str:
        """Return a pattern for how a text in this template begins, with or without the start token."""
        bare = [rest for mark in marks if not (rest := mark.strip().removeprefix(self._start))[:1].isalnum()]
        return rf"\s*(?:{re.escape(self._start)}\s*)?{self._pattern(*marks, *bare)}" + "?" * optional

    def render(self, messages: Sequence[Message], open_answer: bool) -> str:
        """With `open_answer`, the assistant speaks next, or goes on with the last message if that is its own."""
        first, *rest = messages
        if first["role"] == "system" and self._system is None:
            messages = [message("user", f"{first['content']}\n\n{rest[0]['content']}"), *rest[1:]]
        if open_answer and messages[-1]["role"] == "assistant":
            return self.render(messages[:-1], open_answer) + messages[-1]["content"]
        try:
            text = self._render(messages, open_answer)
        except Exception as error:
            raise ConfigError(
                f"The tokenizer's chat template fails on the turns {[each['role'] for each in messages]}: {error}. "
                "Fix the template, or set policy.model.chat_template=false (in Python, chat_template=False)."
            ) from error
        return self._opened(text) if open_answer and self._closed.search(text) else text

    def _opened(self, text: str) -> str:
        """End the user's turn and open the assistant's, as far as the text has not."""
        if self._generation_prompt and text.endswith(self._generation_prompt):
            return text
        closed = self._closed.search(text)
        return (text[: closed.start()] if closed else text).rstrip() + self._generation_prompt

    def _turns(self, text: str) -> list[Message]:
        """Return the messages of a text that begins as the template does, and none for any other text."""
        system = self._system.match(text) if self._system else None
        if system and (system[1].strip() or self._closed.search(text, system.end())):
            messages, place = [message("system", system[2].strip())], system.end()
        elif user := self._user.match(text):
            messages, place = [], user.end()
        else:
            return []
        role = "user"
        while mark := (self._to_answer if role == "user" else self._to_user).search(text, place):
            messages.append(message(role, text[place : mark.start()].strip()))
            role, place = "assistant" if role == "user" else "user", mark.end()
        return [*messages, message(role, text[place:])]

    def has_template(self, text: str) -> bool:
        return bool(self._turns(text))

    def messages(self, context: str) -> list[Message]:
        """Return the prompt with which a context begins, without template text. It may end in a prefilled answer."""
        text, given = turns_of(context)[0], system_of(context)
        *messages, last = self._turns(text) or plain_messages(text.removeprefix(self._start))
        if last["role"] == "user":
            closed = self._closed.search(last["content"])
            messages.append(message("user", last["content"][: closed.start()].rstrip()) if closed else last)
        elif last["content"].strip() and not self._is_opened.search(text):
            messages.append(last)
        own = messages.pop(0)["content"] if messages[0]["role"] == "system" else ""
        own = "" if own == self._default_system else own
        system = own if given.strip() in own else "\n\n".join(filter(None, (given, own)))
        return [message("system", system), *messages] if system else messages

    def require_open(self, context: str) -> None:
        text = turns_of(context)[0]
        if self._is_opened.search(text) and (turn := self._stray_user.search(text)) and not self._turns(text):
            raise DataError(
                f"A prompt has been through the chat template, but has {text[: turn.start()]!r:.60} before its first "
                "turn. Remove that, or turn the template off with policy.model.chat_template=false."
            )
        if self.messages(context)[-1]["role"] == "assistant" and self._finished.search(text):
            raise DataError(
                f"The prompt that ends in {text[-60:]!r} closes the assistant's turn, so nothing is left to answer. "
                "End it with the user's turn."
            )

    def prompt(self, context: str) -> str:
        """Return a prompt under the template. What it has of that already stays as it was written."""
        text, messages = turns_of(context)[0], self.messages(context)
        turns = self._turns(text)
        self.require_open(context)
        if not turns or system_of(context).strip() not in turns[0]["content"]:
            return self.render(messages, open_answer=True)
        text = text if text.lstrip().startswith(self._start) else self._start + text
        is_open = turns[-1]["role"] == "user" or (self._opens_as_in_history and messages[-1]["role"] == "user")
        return self._opened(text) if is_open else text

    def answer(self, text: str, prompt: str | None) -> str:
        """Return an answer without the template text that its context has. It may repeat the whole `prompt`."""
        turns = self._turns(text)
        if len(turns) < 2 or turns[-1]["role"] != "assistant":
            lead = self._answer_lead.match(text)
            return text[lead.end() :] if lead and text[lead.end() :].strip() else text
        known = [self._default_system, *(each["content"].strip() for each in self.messages(prompt or ""))]
        if any(each["content"] not in known for each in turns[:-1]):
            raise DataError(
                f"The answer {text!r:.80} holds turns that its prompt does not. Put those in the prompt, and leave "
                "only the assistant's last words in the answer."
            )
        return turns[-1]["content"]
