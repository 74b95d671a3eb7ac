"""Dates and times as programs, historians and spreadsheets write them."""

from __future__ import annotations

import re
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, NoReturn

from ding_like.data.datasets.source import quoted
from ding_like.utils.errors import DataError
from ding_like.utils.extras import import_extra

if TYPE_CHECKING:
    from pyarrow import Array

_LIKE_A_DATE = re.compile(r"\s*\d{1,4}([-/. ])(\d{1,2}|[A-Za-z]{3,9})\1\d{1,4}(,? |T|$)")
_YEAR_LAST = ("%d.%m.", "%d/%m/", "%m/%d/", "%d-%m-", "%m-%d-", "%d %b ", "%d-%b-")
_DATES = ("%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", *(date + year for date in _YEAR_LAST for year in ("%Y", "%y")))
_CLOCKS = (" %H:%M:%S", " %H:%M", " %I:%M:%S %p", " %I:%M %p", "")
_FRACTION = r"(:\d\d)[.,](\d+)"


class Times:
    """Reads one column, chunk by chunk. Its first chunk settles which of day and month comes first."""

    def __init__(self, time_format: str | None) -> None:
        self._pa = import_extra("pyarrow", "offline", "Reading a table")
        self._pc = import_extra("pyarrow.compute", "offline", "Reading a table")
        self._formats = [time_format] if time_format else []
        self._is_given = time_format is not None

    def takes(self, first_cell: str) -> bool:
        return bool(self._formats or _LIKE_A_DATE.match(first_cell))

    def parsed(self, column: Array, place: Callable[[int], str]) -> Array:
        """Return timestamps for a column of text."""
        pa, pc = self._pa, self._pc
        column = pc.ascii_trim_whitespace(column)
        for zone in () if self._formats else (None, "UTC"):
            with suppress(pa.ArrowInvalid):
                return column.cast(pa.timestamp("ns", zone))
        whole = pc.replace_substring_regex(column, _FRACTION, r"\1")
        if not self._is_given:
            whole = pc.replace_substring_regex(whole, r"(\d)(T|, )(\d)", r"\1 \3")
        self._formats = self._formats or self._find_formats(whole, place)
        times = self._read(whole, self._formats)
        if times.null_count:
            self._refuse(column, pc.index(times.is_null(), True).as_py(), place)
        fractions = pc.replace_substring_regex(column, rf"^(?:.*{_FRACTION}.*|.*)$", r"0.\2").cast("float64")
        return pc.add(times, pc.round(pc.multiply(fractions, 1e6)).cast("int64").cast(pa.duration("us")))

    def _read(self, column: Array, formats: list[str]) -> Array:
        """A spreadsheet leaves the time out at midnight, so one column may have several formats."""
        pc = self._pc
        return pc.coalesce(*(pc.strptime(column, each, "us", error_is_null=True) for each in formats))

    def _find_formats(self, column: Array, place: Callable[[int], str]) -> list[str]:
        pc, found = self._pc, []
        for date in _DATES:
            formats = [date + clock for clock in _CLOCKS]
            first = self._read(column[:1], formats).cast("int64")[0].as_py()
            if first is not None and first >= 0:  # %Y also takes a year of two digits, for one in antiquity.
                found.append((self._read(column, formats), formats))
        if not found:
            self._refuse(column, 0, place)
        (times, formats), *others = sorted(found, key=lambda each: each[0].null_count)
        for other, _ in others:
            if not other.null_count and not other.equals(times):
                row = pc.index(pc.equal(times, other), False).as_py()
                raise DataError(
                    f"The time at {place(row)} is {quoted(column[row].as_py())}, and no date tells whether the day or "
                    "the month comes first. Set data.time_format, such as '%d/%m/%Y %H:%M:%S'."
                )
        return formats

    def _refuse(self, column: Array, row: int, place: Callable[[int], str]) -> NoReturn:
        text = column.cast("large_binary")[row].as_py().decode(errors="replace")
        raise DataError(
            f"The cell at {place(row)} is {quoted(text)}, which does not match the column's time format. Correct it, "
            "remove its line, or set data.time_format, such as '%d/%m/%Y %H:%M:%S'."
        )
