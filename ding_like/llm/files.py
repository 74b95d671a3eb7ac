"""Reading prompts and preference pairs."""

import codecs
import json
import logging
import os
from collections.abc import Iterator
from importlib import resources
from pathlib import Path
from typing import Any

from ding_like.llm.preference import DPOStep
from ding_like.utils.errors import DataError

MAX_BYTES, MAX_LINE = 2**30, 2**20
"""Of a file, and the characters of one line."""
_JSON_LINES = (".jsonl", ".ndjson", ".json")


def read_prompts(path: str | os.PathLike[str]) -> list[str]:
    """Return a text file's lines, stripped, or the `prompt` of each line of a JSON Lines file. Blank lines are skipped.

    `dizoo.sentiment:prompts.txt` names a file inside a package of `dizoo`.
    """
    lines = list(_lines(path))
    if Path(path).suffix.lower() in _JSON_LINES:
        records = ((where, _parsed(where, line)) for where, line in lines)
        return [_field(where, {"prompt": each} if isinstance(each, str) else each, "prompt") for where, each in records]
    if Path(path).suffix.lower() in (".csv", ".tsv") or all(_looks_like_json(line) for _, line in lines):
        raise DataError(
            f"{path} is not plain text. Give one prompt a line in a .txt file, or JSON Lines in a .jsonl file."
        )
    return [line for _, line in lines]


def read_pairs(path: str | os.PathLike[str]) -> list[DPOStep[str, str]]:
    """Return the `prompt`, `chosen` and `rejected` of each line of a JSON Lines file, unless the last two are equal."""
    records = ((where, _parsed(where, line)) for where, line in _lines(path))
    rows = [[_field(where, record, key) for key in ("prompt", "chosen", "rejected")] for where, record in records]
    pairs = [DPOStep(prompt, chosen, rejected) for prompt, chosen, rejected in rows if chosen != rejected]
    if not pairs:
        raise DataError(f"In every line of {path}, chosen is the same as rejected, so there is nothing to learn.")
    if len(pairs) < len(rows):
        logging.getLogger("ding_like").warning(
            "%d pairs of %s are left out, as their chosen and rejected are the same.", len(rows) - len(pairs), path
        )
    return pairs


def _lines(path: str | os.PathLike[str]) -> Iterator[tuple[str, str]]:
    """Yield each line that is not blank, after words that say where it is."""
    package, _, name = os.fspath(path).partition(":")
    number, found = 0, False
    try:
        is_shipped = package.startswith("dizoo.") and name
        file = Path(str(resources.files(package) / name)) if is_shipped else Path(path).expanduser()
        if file.stat().st_size > MAX_BYTES:
            raise DataError(f"{path} is larger than the limit of {MAX_BYTES // 2**30} GiB. Take a part of it.")
        with file.open("rb") as raw:
            is_utf16 = raw.read(2) in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
        with file.open(encoding="utf-16" if is_utf16 else "utf-8-sig") as text:
            for number, line in enumerate(iter(lambda: text.readline(MAX_LINE + 2), ""), 1):
                if len(line.rstrip("\n")) > MAX_LINE:
                    raise DataError(f"Line {number} of {path} is longer than the limit of {MAX_LINE:,} characters.")
                if "\0" in line:
                    raise UnicodeError
                if line := line.strip().lstrip("\ufeff"):  # Files that were joined each bring their own mark.
                    found = True
                    yield f"Line {number} of {path}", line
    except UnicodeError:
        raise DataError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except (OSError, ImportError) as error:
        raise DataError(f"Cannot read {path}: {getattr(error, 'strerror', None) or error}.") from error
    if not found:
        raise DataError(f"{path} is empty. Give it one entry a line.")


def _looks_like_json(line: str) -> bool:
    return line.startswith('{"') and line.endswith("}")


def _parsed(where: str, line: str) -> Any:
    try:
        return json.loads(line)
    except RecursionError:
        raise DataError(f"{where} is nested too deeply. Give one flat object a line.") from None
    except ValueError as error:
        reason = f"{error.msg} at column {error.colno}" if isinstance(error, json.JSONDecodeError) else error
        raise DataError(f"{where} is not JSON ({reason}). JSON Lines has one whole object a line.") from None


def _field(where: str, record: Any, key: str) -> str:
    if not isinstance(record, dict):
        raise DataError(f"{where} is not an object. JSON Lines has one object a line, with no list around them.")
    names = [key] if key in record else [name for name in record if name.strip().lower() == key]
    if len(names) != 1:
        raise DataError(f"{where} has no key '{key}', but {list(record)!r:.200}.")
    if not isinstance(value := record[names[0]], str):
        cure = "Give the text of the message." if isinstance(value, list) else "Put it in quotes."
        raise DataError(f"{where} has {value!r:.60} as its '{key}', which is not text. {cure}")
    try:
        value.encode()
    except UnicodeError:
        raise DataError(
            f"{where} has half of a character in its '{key}', as a lone \\ud escape. Remove that."
        ) from None
    return value
