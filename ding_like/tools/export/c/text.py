"""Spelling types, numbers, names and users' text in C."""

import json
import re

import numpy as np
import torch

TYPES = {
    torch.float32: "float",
    torch.float64: "double",
    torch.bool: "uint8_t",
    **{getattr(torch, f"{sign}int{bits}"): f"{sign}int{bits}_t" for sign in ("", "u") for bits in (8, 16, 32, 64)},
}


def literals(values: np.ndarray) -> list[str]:
    """Spell each value exactly: a float gets the fewest digits that no other float has."""
    if values.dtype.kind != "f":
        return [_integer(int(value)) for value in values.tolist()]
    suffix, special = "f" * (values.dtype == np.float32), {"inf": "INFINITY", "-inf": "-INFINITY", "nan": "NAN"}
    return [special.get(digits, digits + suffix) for digits in values.astype(str).tolist()]


def _integer(value: int) -> str:
    return "INT64_MIN" if value == -(2**63) else f"{value}u" if value >= 2**63 else str(value)


def identifier(text: str) -> str:
    """Return the ASCII letters and digits of `text`, with one underscore for each gap. C++ reserves two in a row."""
    return "_".join(re.findall(r"[A-Za-z0-9]+", text))


def quoted(text: str) -> str:
    """Return `text` for a comment, as a JSON string that can neither open or end a comment nor hold a trigraph."""
    return re.sub(r"\*(?=/)|(?<=/)\*|\?(?=\?)", lambda found: f"\\u{ord(found[0]):04x}", json.dumps(text))


def string(text: str) -> str:
    """Return a string literal of `text` in UTF-8."""
    data = text.encode(errors="replace")
    return '"' + re.sub(rb"[^\w .:-]", lambda found: b"\\%03o" % ord(found[0]), data).decode() + '"'


def block(head: str, lines: list[str]) -> list[str]:
    return [f"{head} {{".lstrip(), *(f"  {line}".rstrip() for line in lines), "}"]
