"""Reading prompts and preference pairs."""

import codecs
import json
import logging
import os
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from importlib import resources
from pathlib import Path
from typing import Any

from ding_like.llm.preference import DPOStep
from ding_like.llm.utterance import Utterance
from ding_like.paths import anchored
from ding_like.utils.errors import DataError

MAX_BYTES, MAX_LINE = 2**30, 2**20
"""Of a file, and the characters of one line."""
_JSON_LINES = (".jsonl", ".ndjson", ".json")
_SYSTEM = ("system", "system_prompt", "system_message")
_PROMPT_KEYS = frozenset(
    {"instruction", "instructions", "input", "inputs", "question", "query", "context", "passage", "document"}
    | {"documents", "history", "messages", "conversation", "conversations", "tools", "choices", "options"}
)
"""Data sets use these for text that the answers depend on, and there is no telling where in the prompt it goes."""


def read_prompts(path: str | os.PathLike[str], ignore_keys: Collection[str] = ()) -> list[str]:
    """Read prompts from a text file or a JSON Lines file.

    - A file whose name ends in `.jsonl`, `.ndjson` or `.json` is JSON Lines. Each line is a string, or an object whose
      `prompt` is a string. Lists of chat messages are not supported.
    - Any other file has one prompt on each line. Spaces around the prompt are removed.
    - Blank lines are skipped.
    - The file must be UTF-8, or UTF-16 with a byte order mark. The limits are 1 GiB, and 2²⁰ characters in a line.

    Other keys that hold text are treated as follows:

    | Key | Treatment |
    |---|---|
    | `system`, `system_prompt`, `system_message` | The system prompt |
    | `input`, `instruction`, `context`, `question`, `history`, `messages`, `tools` and similar | An error |
    | Any other, such as `id` or `source` | The model does not see it, and a warning names the key |

    The keys in the second row usually belong in the prompt. They are accepted if the prompt or an answer contains their
    text. Without a chat template that has a system role, the system prompt goes before the prompt, followed by a blank
    line.

    Args:
        path: The file. `dizoo.sentiment:prompts.txt` names a file inside a package of `dizoo`.
        ignore_keys: Keys to skip. `["*"]` skips all other keys, with a warning that names them. In a config, this is
            `data.ignore_keys`.
    """
    lines, suffix = list(_lines(path)), Path(path).suffix.lower()
    if suffix in _JSON_LINES:
        records = ((where, _parsed(where, line)) for where, line in lines)
        objects = ((where, {"prompt": each} if isinstance(each, str) else each) for where, each in records)
        return [prompt for (prompt,) in _rows(path, objects, ("prompt",), ignore_keys)]
    if suffix in (".csv", ".tsv") or all(line.startswith('{"') and line.endswith("}") for _, line in lines):
        raise DataError(
            f"{path} is not plain text. Give one prompt a line in a .txt file, or JSON Lines in a .jsonl file."
        )
    return [line for _, line in lines]


def read_pairs(path: str | os.PathLike[str], ignore_keys: Collection[str] = ()) -> list[DPOStep[str, str]]:
    """Read preference pairs from a JSON Lines file.

    Each line is an object with the strings `prompt`, `chosen` and `rejected`. A line whose two answers are equal is
    skipped with a warning. The encodings, limits and other keys are as for `read_prompts`.
    """
    records = ((where, _parsed(where, line)) for where, line in _lines(path))
    rows = _rows(path, records, ("prompt", "chosen", "rejected"), ignore_keys)
    pairs = [DPOStep(prompt, chosen, rejected) for prompt, chosen, rejected in rows if chosen != rejected]
    if not pairs:
        raise DataError(f"In every line of {path}, chosen is the same as rejected, so there is nothing to learn.")
    if len(pairs) < len(rows):
        logging.getLogger("ding_like").warning(
            "%d pairs of %s are left out, as their chosen and rejected are the same.", len(rows) - len(pairs), path
        )
    return pairs


def _rows(
    path: object, records: Iterable[tuple[str, Any]], keys: Sequence[str], ignore_keys: Collection[str]
) -> list[list[str]]:
    """Return each record's texts under `keys`, the prompt first."""
    ignored = {_normalised(name) for name in ([ignore_keys] if isinstance(ignore_keys, str) else ignore_keys)}
    rows, unread = [], dict[str, None]()
    for where, record in records:
        row = [_field(where, record, key) for key in keys]
        others = {name: value for name, value in record.items() if _normalised(name) not in ignored and _texts(value)}
        systems = [name for name in others if _normalised(name) in _SYSTEM and "*" not in ignored]
        if systems:
            row[0] = Utterance.of(row[:1], system=_field(where, record, systems[0]))
        for name, value in others.items():
            if all(any(text in known for known in row) for text in _texts(value)):
                continue
            if "*" not in ignored and _normalised(name) in (*_PROMPT_KEYS, *_SYSTEM, *keys):
                raise DataError(
                    f"{where} has text under '{name}' that is not in its prompt, so the model would not see it. Put it "
                    f"there, or leave it out with data.ignore_keys=[{name}] (in Python, ignore_keys)."
                )
            unread[name] = None
        rows.append(row)
    if unread:
        logging.getLogger("ding_like").warning(
            "The model does not see the text that %s has under %.200s. If it should, put that in the prompt; if not, "
            "name those keys in data.ignore_keys.",
            *(path, list(unread)),
        )
    return rows


def _normalised(name: str) -> str:
    return name.strip().lower()


def _texts(value: object) -> list[str]:
    """Return the texts in a value, except the roles of messages."""
    waiting, found = [value], []
    for each in waiting:
        if isinstance(each, Mapping):
            waiting += [item for name, item in each.items() if name not in ("role", "from")]
        elif isinstance(each, list):
            waiting += each
        elif isinstance(each, str) and each.strip():
            found.append(each.strip())
    return found


def _lines(path: str | os.PathLike[str]) -> Iterator[tuple[str, str]]:
    """Yield each line that is not blank, after its location for messages."""
    package, _, name = os.fspath(path).partition(":")
    number, found = 0, False
    try:
        is_shipped = package.startswith("dizoo.") and name
        file = Path(str(resources.files(package) / name)) if is_shipped else anchored(path)
        if file.stat().st_size > MAX_BYTES:
            raise DataError(f"{path} is larger than the limit of {MAX_BYTES // 2**30} GiB. Take a part of it.")
        with file.open("rb") as raw:
            is_utf16 = raw.read(2) in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
        with file.open(encoding="utf-16" if is_utf16 else "utf-8-sig") as text:
            for number, line in enumerate(iter(lambda: text.readline(MAX_LINE + 2), ""), 1):
                if len(line.rstrip("\n")) > MAX_LINE:
                    raise DataError(f"Line {number} of {path} is longer than the limit of {MAX_LINE:,} characters.")
                if "\0" in line:
                    raise DataError(
                        f"Line {number} of {path} has a NUL character. Save it as UTF-8 text without those."
                    )
                if line := line.strip().lstrip("\ufeff"):  # Files that were joined each bring their own BOM.
                    found = True
                    yield f"Line {number} of {path}", line
    except UnicodeError:
        raise DataError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except (OSError, ImportError) as error:
        reason = error.strerror if isinstance(error, OSError) else None
        raise DataError(f"Cannot read {path}: {reason or error}.") from error
    if not found:
        raise DataError(f"{path} is empty. Give it one entry a line.")


def _parsed(where: str, line: str) -> Any:
    def distinct(items: list[tuple[str, Any]]) -> dict[str, Any]:
        record = dict(items)
        if lost := [name for name, value in items if record[name] is not value and record[name] != value]:
            raise DataError(f"{where} has the key {lost[0]!r:.60} twice, with different values. Remove one.")
        return record

    try:
        return json.loads(line, object_pairs_hook=distinct)
    except RecursionError:
        raise DataError(f"{where} is nested too deeply. Give one flat object a line.") from None
    except ValueError as error:
        reason = f"{error.msg} at column {error.colno}" if isinstance(error, json.JSONDecodeError) else error
        hint = ", with no list around them" * line.startswith("[")
        raise DataError(f"{where} is not JSON ({reason}). JSON Lines has one whole object a line{hint}.") from None


def _field(where: str, record: object, key: str) -> str:
    if not isinstance(record, dict):
        raise DataError(f"{where} is not an object. JSON Lines has one object a line, with no list around them.")
    names = [key] if key in record else [name for name in record if _normalised(name) == key]
    if len(names) != 1:
        raise DataError(f"{where} has no key '{key}', but {list(record)!r:.200}.")
    if not isinstance(value := record[names[0]], str):
        hints = {list: "Give the text of the message.", type(None): "Fill it in, or remove the line."}
        hint = hints.get(type(value), "Put it in quotes.")
        raise DataError(f"{where} has {value!r:.60} as its '{key}', which is not text. {hint}")
    try:
        value.encode()
    except UnicodeError:
        raise DataError(
            f"{where} has half of a character in its '{key}', as a lone \\ud escape. Remove that."
        ) from None
    return value
