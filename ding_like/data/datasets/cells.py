"""From Arrow columns, of text as spreadsheets write it or of Parquet's types, to NumPy."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Any, Literal, NoReturn

import numpy as np

from ding_like.config.schema.data import DataConfig
from ding_like.data.datasets.source import quoted
from ding_like.data.datasets.times import Times
from ding_like.utils.errors import DataError
from ding_like.utils.extras import import_extra

if TYPE_CHECKING:
    from pyarrow import Array

Where = Callable[[int, int], str]
"""From a row of the chunk, and an entry if the cell is a list, to the place in the file."""

# As spreadsheets in several languages spell them.
_TRUE = ("true", "t", "yes", "y", "wahr", "vrai", "verdadero", "verdadeiro", "vero", "waar")
_FALSE = ("false", "f", "no", "n", "falsch", "faux", "falso", "onwaar")
_FLAGS = dict.fromkeys(_TRUE, True) | dict.fromkeys(_FALSE, False)
_SPACES = " '\u00a0\u202f\u2019"  # Which may also group thousands.
_NUMBER = r"(?i)^[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|nan|inf|infinity)$"
_EITHER_MARK = r"^\s*[-+]?[1-9]\d{0,2}[.,]\d{3}-?\s*$"
_MARK = re.compile(b"[.,]")
_LAST_MARK = r"^[^a-zA-Z:]*[.,]\d+([eE][-+]?\d+)?-?\s*$"
_COMMA_IN_DIGITS = r"\d,\d"
_OTHER_SEPARATOR = r"[\d.](\s*;\s*|\s+)[-+\d.]"
_TICKS_A_SECOND = {"s": 1, "ms": 1e3, "us": 1e6, "ns": 1e9}


def as_numpy(column: Array) -> np.ndarray:
    """Return numbers or flags without nulls. Arrow's own `to_numpy` imports pandas where that is installed."""
    if column.type == "bool":
        return as_numpy(column.cast("uint8")).view(bool)
    return np.from_dlpack(column)


def dense_rows(column: Array, where: Where, convert: Callable[[Array, Where], np.ndarray] | None = None) -> np.ndarray:
    """Return a column of lists as [rows, entries]."""
    lengths = as_numpy(column.value_lengths())
    if len(ragged := np.flatnonzero(lengths != lengths[:1])):
        raise DataError(
            f"The list at {where(ragged[0], 0)} has {lengths[ragged[0]]} entries, but earlier ones have {lengths[0]}. "
            "Give all as many."
        )
    width, flat = max(lengths[:1].sum(), 1), column.flatten()

    def where_flat(index: int, _: int) -> str:
        return where(*divmod(index, width))

    _refuse_nulls(flat, where_flat)
    return (convert(flat, where_flat) if convert else as_numpy(flat)).reshape(len(column), -1 if len(flat) else 0)


def _refuse_nulls(column: Array, where: Where) -> None:
    if column.null_count:
        _refuse_empty(where(int(as_numpy(column.is_null()).argmax()), 0))


def _refuse_empty(place: str) -> NoReturn:
    raise DataError(f"The cell at {place} is empty. Fill it in, or remove its episode.")


class Cells:
    """Converts the columns of one table. `decimal` is None until a number shows which mark the table uses."""

    def __init__(self, settings: DataConfig, usual_decimal: str | None = ".") -> None:
        self._pa = import_extra("pyarrow", "offline", "Reading a table")
        self._pc = import_extra("pyarrow.compute", "offline", "Reading a table")
        self.decimal: str | None = settings.decimal
        self._usual_decimal, self._shown_by = usual_decimal, ""
        self._lists_have_marks = settings.reader_version > 1
        self.clock: Literal["local", "zoned"] | None = None
        self._times = Times(settings.time_format)
        self._episodes: dict[Any, int] = {}

    def is_text(self, column: Array) -> bool:
        return self._pa.types.is_string(column.type) or self._pa.types.is_large_string(column.type)

    def holds_times(self, column: Array) -> bool:
        return self.is_text(column) and self._times.takes(_text(column, 0))

    def find_decimal(self, columns: list[tuple[Array, Where]]) -> None:
        """Settle the decimal mark, if these columns of text hold any."""
        doubt = None
        for column, where in columns if self.decimal is None else ():
            _refuse_nulls(column, where)
            if not _MARK.search(column.buffers()[2] or b""):  # Far quicker than Arrow's patterns, in a wide table.
                continue
            marked, either = self._matches(column, _LAST_MARK), self._matches(column, _EITHER_MARK)
            if len(rows := np.flatnonzero(marked & ~either & ~self._matches(column, r"\..*\.|,.*,"))):
                text = _text(column, rows[0])
                self.decimal = max(".,", key=text.rfind)
                self._shown_by = f", as in {quoted(text)} at {where(rows[0], 0)}"
                return
            if either.any() and (doubt is None or "," not in doubt[0]):
                row = int(either.argmax())
                doubt = _text(column, row), where(row, 0)
        if doubt is not None:
            if self._usual_decimal is None or self._usual_decimal not in doubt[0]:
                raise DataError(
                    f"The cell at {doubt[1]} is {quoted(doubt[0])}, which may have a decimal mark or a thousands "
                    "separator, and the other numbers do not show which. Set data.decimal to '.' or ','."
                )
            self.decimal = self._usual_decimal

    def numbers(self, column: Array, where: Where) -> np.ndarray:
        """Return [rows], or [rows, entries] for cells that are lists."""
        pa = self._pa
        _refuse_nulls(column, where)
        if pa.types.is_dictionary(column.type):
            column = column.dictionary_decode()
        if self.is_text(column):
            return self._parsed(column, where)
        if hasattr(column, "value_lengths") and not pa.types.is_map(column.type):
            return dense_rows(column, where, self.numbers)
        if pa.types.is_temporal(column.type):
            column = column.view(pa.int64() if column.type.bit_width == 64 else pa.int32())
        elif pa.types.is_decimal(column.type):
            column = column.cast(pa.float64())
        if not (pa.types.is_integer(column.type) or pa.types.is_floating(column.type) or column.type == "bool"):
            raise DataError(f"The cell at {where(0, 0)} has the type {quoted(column.type)}. Give a column of numbers.")
        return as_numpy(column)

    def flags(self, column: Array, where: Where) -> np.ndarray:
        if not self.is_text(column):
            return self.numbers(column, where)
        distinct, which = self._distinct(column, where)
        for position, text in enumerate(distinct):
            if text.casefold() not in _FLAGS and not re.fullmatch(r"[01]([.,]0*)?", text):
                raise DataError(
                    f"The cell at {where(int((which == position).argmax()), 0)} is {quoted(text)}, which is neither "
                    "true nor false. Write 1 or 0."
                )
        return np.array([_FLAGS.get(text.casefold(), text[0] == "1") for text in distinct])[which]

    def episodes(self, column: Array, where: Where) -> np.ndarray:
        """Return a number for each name."""
        if self._pa.types.is_dictionary(column.type):
            column = column.dictionary_decode()
        if self._pa.types.is_floating(column.type) or self._pa.types.is_integer(column.type):
            return self.numbers(column, where)
        distinct, which = self._distinct(column, where)
        return np.array([self._episodes.setdefault(name, len(self._episodes)) for name in distinct])[which]

    def steps(self, column: Array, where: Where) -> np.ndarray:
        """Return step counts, or times as seconds."""
        _refuse_nulls(column, where)
        if self._pa.types.is_dictionary(column.type):
            column = column.dictionary_decode()
        if self.holds_times(column):
            column = self._times.parsed(column, lambda row: where(row, 0))
        if not self._pa.types.is_timestamp(column.type):
            return self.numbers(column, where)
        self.clock = "zoned" if column.type.tz else "local"
        return self.numbers(column, where) / _TICKS_A_SECOND[column.type.unit]

    def _distinct(self, column: Array, where: Where) -> tuple[list[Any], np.ndarray]:
        _refuse_nulls(column, where)
        encoded = column.dictionary_encode()
        distinct, which = encoded.dictionary, as_numpy(encoded.indices)
        if not self.is_text(column):
            return distinct.to_pylist(), which
        texts = [_tidy(data) for data in distinct.cast("large_binary").to_pylist()]
        if "" in texts:
            _refuse_empty(where(int((which == texts.index("")).argmax()), 0))
        return texts, which

    def _matches(self, column: Array, pattern: str) -> np.ndarray:
        return as_numpy(self._pc.match_substring_regex(column, pattern))

    def _parsed(self, column: Array, where: Where) -> np.ndarray:
        pc = self._pc
        if _text(column, 0).lstrip().startswith("["):  # As pandas writes a column of lists or arrays.
            return self._vectors(column, where)
        with suppress(self._pa.ArrowInvalid):  # The quick way, for plain numbers.
            if self.decimal != ",":
                return as_numpy(column.cast("float64"))
            if not as_numpy(pc.match_substring(column, ".")).any():
                return as_numpy(pc.replace_substring(column, ",", ".").cast("float64"))
        return self._parsed_with_care(column, where)

    def _vectors(self, column: Array, where: Where) -> np.ndarray:
        if len(rows := np.flatnonzero(~self._matches(column, r"\]\s*$"))):
            raise DataError(f"The list at {where(rows[0], 0)} is not closed by ']'. Correct it.")
        has_marks = self._lists_have_marks and self._commas_are_marks(column, where)
        pc, separators = self._pc, r"[][;]|,(\s|[][])" if has_marks else r"[][;,]"
        lists = pc.ascii_split_whitespace(pc.ascii_trim_whitespace(pc.replace_substring_regex(column, separators, " ")))
        # Python writes a list with points, whatever mark the other cells have.
        return dense_rows(lists, where, self._marked_numbers if has_marks else Cells(DataConfig(decimal=".")).numbers)

    def _marked_numbers(self, column: Array, where: Where) -> np.ndarray:
        self.find_decimal([(column, where)])
        return self.numbers(column, where)

    def _commas_are_marks(self, column: Array, where: Where) -> bool:
        """Whether a comma between two digits of a list belongs to a number, rather than parts two."""
        if not (tight := self._matches(column, _COMMA_IN_DIGITS)).any():
            return False
        if self._matches(column, _OTHER_SEPARATOR).any():
            return True
        if self._matches(column, r"\d,\s+[-+\d.]").any():
            return not self._matches(column, r"\.\d*,\d*\.").any()
        if (self.decimal or self._usual_decimal) == "." or self._matches(column, r"\.").any():
            return False
        row = int(tight.argmax())
        raise DataError(
            f"The list at {where(row, 0)} is {quoted(_text(column, row))}, whose commas may be decimal marks or "
            "separators. Put a space between the numbers, or set data.decimal='.' if the file has no decimal commas."
        )

    def _parsed_with_care(self, column: Array, where: Where) -> np.ndarray:
        pc, mark = self._pc, self.decimal or "."
        other = "," if mark == "." else "."
        text = pc.replace_substring(
            pc.replace_substring_regex(column, "^[\\s\u00a0]+|[\\s\u00a0]+$", ""), "\u2212", "-"
        )
        text = pc.replace_substring_regex(text, r"^(\d.*)-$", r"-\1")  # As SAP writes it.
        grouped = pc.match_substring_regex(text, rf"^[-+]?[1-9]\d{{0,2}}([{other}{_SPACES}]\d{{3}})+([{mark}]\d*)?$")
        text = pc.if_else(grouped, pc.replace_substring_regex(text, f"[{other}{_SPACES}]", ""), text)
        strays = as_numpy(pc.match_substring(text, other))
        text = pc.replace_substring(text, mark, ".")
        for digit, words in (("1", _TRUE), ("0", _FALSE)):
            text = pc.replace_substring_regex(text, f"(?i)^({'|'.join(word for word in words if word[1:])})$", digit)
        if not len(rows := np.flatnonzero(strays | ~self._matches(text, _NUMBER))):
            return as_numpy(text.cast("float64"))
        place, cell = where(rows[0], 0), _text(column, rows[0])
        if not cell.strip():
            _refuse_empty(place)
        if strays[rows[0]] and re.fullmatch(r"[-+\d\s.,eE]+", cell):
            raise DataError(
                f"The cell at {place} is {quoted(cell)}, but the decimal mark is '{mark}'{self._shown_by}. "
                "Use one mark throughout, and name it in data.decimal."
            )
        raise DataError(f"The cell at {place} is {quoted(cell)}, not a number. Correct it, or remove its episode.")


def _tidy(data: bytes) -> str:
    """Return one spelling for names that look alike, such as 7 and 7.0, or those that differ in their spaces."""
    text = " ".join(unicodedata.normalize("NFC", data.decode(errors="surrogateescape")).split())
    return whole[1] if (whole := re.fullmatch(r"(\d+)[.,]0{0,2}", text)) else text


def _text(column: Array, row: int) -> str:
    return (column.slice(row, 1).cast("large_binary")[0].as_py() or b"").decode(errors="replace")
