"""Logs with one row for each step: CSV as programs and spreadsheets write it, and Parquet."""

import codecs
import csv
import io
import re
import shutil
import tempfile
from array import array
from bisect import bisect_right
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from ding_like.config.schema.data import DataConfig
from ding_like.data.datasets.arrays import claim_parquet
from ding_like.data.datasets.cells import Cells, Where, as_numpy
from ding_like.data.datasets.headers import VECTORS, MissingColumn, Roles, map_headers, unused_warning
from ding_like.data.datasets.source import CHUNK_BYTES, CHUNK_ROWS, FLAGS, Chunk, Source, quoted
from ding_like.paths import utf8_name
from ding_like.utils.errors import DataError
from ding_like.utils.extras import import_extra

UTF16_MARKS = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
HEADER_WITHIN_LINES = 100
MOST_CSV_COLUMNS = 1 << 15  # Each costs time and memory, even with no row under it.
_MOST_HEADER_CELLS = 200_000  # That are tried as headers, all lines together.
_LIKE_A_VALUE = re.compile(r"(?i)[-+\u2212\[\s.,]*(\d(?!/[a-z])|nan$|inf|true$|false$)")
_HEAD_BYTES = 4 << 20
_BLOCK_BYTES = 1 << 19  # Arrow reads many blocks ahead, so these are small.
_ROWS_IN_A_BLOCK = 64  # At least, however wide they are.


class _Table:
    """Turns batches of Arrow columns, given by their positions, into chunks."""

    def __init__(self, source: Source, headers: list[str], mapping: Roles, cells: Cells) -> None:
        self.source, self.headers, self.mapping, self.cells = source, headers, mapping, cells
        self.used = sorted({index for indices in mapping.values() for index in indices})
        self.rows = 0
        self.names: dict[str, str | list[str]] = {}
        source.names = self.names
        source.warnings += unused_warning(headers, mapping)

    def _where(self, index: int, row: int, entry: int) -> str:
        place = f"{self.source.place(self.rows + int(row))}, column {quoted(self.headers[index])}"
        return f"{place}, entry {entry}" if entry else place

    def chunk(self, columns: dict[int, Any]) -> Chunk:
        cells, chunk = self.cells, {}
        found: dict[str, list[tuple[Any, Where]]] = {
            role: [(columns[index], partial(self._where, index)) for index in indices]
            for role, indices in self.mapping.items()
        }
        others = (*FLAGS, "episode", *("step" for column, _ in found.get("step", ()) if cells.holds_times(column)))
        numeric = [each for role in found if role not in others for each in found[role]]
        cells.find_decimal([each for each in numeric if cells.is_text(each[0])])
        convert = {"episode": cells.episodes, "step": cells.steps} | dict.fromkeys(FLAGS, cells.flags)
        for role, parts in found.items():
            values = [convert.get(role, cells.numbers)(*part) for part in parts]
            if role not in self.names:
                self.names[role] = [
                    self.headers[index] + (f"[{entry}]" if each.ndim > 1 else "")
                    for index, each in zip(self.mapping[role], values, strict=True)
                    for entry in range(each[0].size)
                ]
            # Whole numbers in a table need not be choices, so their type is not passed on.
            chunk[role] = np.column_stack(values).astype(np.float64, copy=False) if role in VECTORS else values[0]
        self.source.clock = cells.clock
        self.rows += len(chunk["action"])
        return chunk


def parquet_source(path: Path, settings: DataConfig, files: ExitStack) -> Source:
    parquet = import_extra("pyarrow.parquet", "offline", "Reading Parquet")
    name = files.enter_context(utf8_name(path))
    file = files.enter_context(parquet.ParquetFile(name, buffer_size=_BLOCK_BYTES, pre_buffer=False))
    headers, rows = file.schema_arrow.names, file.metadata.num_rows
    source = Source("parquet", ())
    table = _Table(source, headers, map_headers(headers, settings.columns), Cells(settings))
    values = claim_parquet(path, file.metadata, {headers[index] for index in table.used})
    stored = sum(file.metadata.row_group(index).total_byte_size for index in range(file.num_row_groups))
    stored = max(stored, 8 * values)  # Repeated values take next to no room until they are read.
    batch_size = int(np.clip(CHUNK_BYTES * rows // max(stored, 1), 1, CHUNK_ROWS))

    def chunks() -> Iterator[Chunk]:
        for batch in file.iter_batches(batch_size, columns=[headers[i] for i in table.used], use_threads=False):
            yield table.chunk({index: batch.column(headers[index]) for index in table.used})

    source.chunks = chunks()
    return source


@dataclass
class _Header:
    names: list[str]
    mapping: Roles
    delimiter: str
    line: int
    """The spreadsheet's row. It is less than `text_lines` if a cell up to here holds a line break."""
    text_lines: int
    row_bytes: int


def csv_source(path: Path, settings: DataConfig, files: ExitStack) -> Source:
    import_extra("pyarrow", "offline", "Reading CSV")
    with path.open("rb") as file:
        head = file.read(_HEAD_BYTES)
    if head.startswith(UTF16_MARKS):
        # Arrow would transcode in threads that call Python, which may abort a process that is exiting.
        copy = Path(files.enter_context(tempfile.TemporaryDirectory(prefix="ding_like_")), "utf8.csv")
        with path.open(encoding="utf-16", newline="") as text, copy.open("w", encoding="utf-8", newline="") as target:
            shutil.copyfileobj(text, target)
        return csv_source(copy, settings, files)
    header = _find_header(head, settings)
    lines = _Lines(header.line)
    source = Source("csv", (), lines.place)
    cells = Cells(settings, None if header.delimiter == ";" else ".")
    source.chunks = _csv_chunks(path, header, _Table(source, header.names, header.mapping, cells), lines, files)
    return source


def _find_header(head: bytes, settings: DataConfig) -> _Header:
    """The header is the first row that has the columns needed, so titles and notes above it are passed over."""
    likeliest: tuple[tuple[int, int], DataError] | None = None
    readings = {delimiter: _first_rows(head, delimiter) for delimiter in settings.delimiter or ",;\t|"}
    tried = 0
    for line in range(HEADER_WITHIN_LINES):
        for delimiter, rows in readings.items():
            names = [name.strip() for name in rows[line][0]] if line < len(rows) else []
            if not any(names) or tried > _MOST_HEADER_CELLS:
                continue
            tried += len(names)
            below = next((cells for cells, _ in rows[line + 1 :] if any(map(str.strip, cells))), names)
            if (width := max(len(names), len(below))) > MOST_CSV_COLUMNS:
                raise DataError(
                    f"The table has {width:,} columns, and a CSV may have {MOST_CSV_COLUMNS:,}. Write each "
                    "observation as one cell, such as [1, 2, 3], or use Parquet."
                )
            try:
                mapping = map_headers(names, settings.columns)
            except MissingColumn as error:
                words = sum(name[:1].isalpha() for name in names)
                likelihood = (min(sum(map(bool, names)), len(below)) > 1, words)
                if likeliest is None or likelihood > likeliest[0]:
                    likeliest = likelihood, error
                continue
            # Some programs end the header, or only the other rows, with a delimiter.
            if not any(names[len(below) :]) and not any(map(str.strip, below[len(names) :])):
                names = (names + [""] * len(below))[: len(below)]
            line += _holds_units(rows[line + 1 : line + 3], mapping)
            return _Header(names, mapping, delimiter, line + 1, rows[line][1], sum(map(len, below)) + len(below))
    if likeliest is None:
        raise DataError("The file has no rows. Give a CSV with a header and one row for each step.")
    if likeliest[0][0]:
        raise likeliest[1]
    raise DataError(f"{likeliest[1]} If another character separates the cells, set data.delimiter.")


def _holds_units(rows: list[tuple[list[str], int]], mapping: Roles) -> bool:
    """Whether the first of two rows has words, such as kW or m3/h, wherever the second has its numbers."""
    indices = [index for role in (*VECTORS, "reward") for index in mapping.get(role, ())]
    if len(rows) < 2 or min(len(cells) for cells, _ in rows) <= max(indices):
        return False
    first, second = ([cells[index].strip() for index in indices] for cells, _ in rows)
    return any(first) and not any(map(_LIKE_A_VALUE.match, first)) and all(map(_LIKE_A_VALUE.match, second))


def _first_rows(head: bytes, delimiter: str) -> list[tuple[list[str], int]]:
    """Return rows, each with the lines of text up to its end."""
    text = io.TextIOWrapper(io.BytesIO(head), "utf-8-sig", errors="replace", newline="")
    reader, rows = csv.reader(text, delimiter=delimiter, skipinitialspace=True), []
    with suppress(csv.Error):  # Under the wrong delimiter, a long line is one cell beyond the limit.
        for cells in islice(reader, HEADER_WITHIN_LINES + 10):
            rows.append((cells, reader.line_num))
    return rows


class _Lines:
    """From the rows that were kept, to their lines in a spreadsheet."""

    def __init__(self, header_line: int) -> None:
        self.header_line = header_line
        # For each row that Arrow skipped, or that was dropped afterwards, the rows passed on before it.
        self.skipped, self.dropped = array("q"), array("q")

    def place(self, row: int) -> str:
        row += bisect_right(self.dropped, row)
        return f"line {self.header_line + 1 + row + bisect_right(self.skipped, row)}"


def _csv_chunks(path: Path, header: _Header, table: _Table, lines: _Lines, files: ExitStack) -> Iterator[Chunk]:
    pa, arrow_csv, pc = (import_extra(f"pyarrow{part}", "offline", "Reading CSV") for part in ("", ".csv", ".compute"))
    ragged = []

    def on_ragged(row: Any) -> str:
        below_header = row.number - header.text_lines - 1
        if row.text.strip(f' \t"\x1a{header.delimiter}'):
            ragged.append((header.line + 1 + below_header, row.actual_columns))
            return "error"
        lines.skipped.append(below_header - len(lines.skipped))
        return "skip"

    keys = [str(index) for index in range(len(header.names))]
    read = arrow_csv.ReadOptions(
        use_threads=False,
        block_size=max(_BLOCK_BYTES, _ROWS_IN_A_BLOCK * header.row_bytes),
        skip_rows=header.text_lines,
        column_names=keys,
    )
    # Blank lines come as rows, so that a row's position gives its line.
    parse = arrow_csv.ParseOptions(
        delimiter=header.delimiter, newlines_in_values=True, ignore_empty_lines=False, invalid_row_handler=on_ragged
    )
    # Cells come as text, so that a bad one can be named.
    convert = arrow_csv.ConvertOptions(check_utf8=False, column_types=dict.fromkeys(keys, pa.string()))
    pool = pa.system_memory_pool()  # Arrow's own pool keeps what it frees.
    try:
        file = files.enter_context(pa.OSFile(files.enter_context(utf8_name(path)), memory_pool=pool))
        for batch in arrow_csv.open_csv(file, read, parse, convert, memory_pool=pool):
            blank = np.ones(batch.num_rows, bool)
            for column in batch.columns:
                if blank.any():
                    blank &= as_numpy(pc.binary_length(pc.ascii_trim_whitespace(column))) == 0
            if len(dropped := np.flatnonzero(blank)):
                lines.dropped.extend((table.rows + dropped - np.arange(len(dropped))).tolist())
                batch = batch.filter(pa.array(~blank))
            if batch.num_rows:
                yield table.chunk({index: batch.column(index) for index in table.used})
    except pa.ArrowInvalid as error:
        if ragged:
            raise _ragged_refusal(header, *ragged[0]) from None
        if table.rows or not any(words in str(error) for words in ("Empty CSV", "Could not skip")):
            raise
    pool.release_unused()


def _ragged_refusal(header: _Header, line: int, cells: int) -> DataError:
    if cells < len(header.names):
        return DataError(
            f"Line {line} ends after {cells} of {len(header.names)} cells, before column "
            f"{quoted(header.names[cells])}. If the file is cut off, copy it again; else complete or remove the line."
        )
    hint = ", or quote numbers that have a decimal comma" if header.delimiter == "," else ""
    return DataError(
        f"Line {line} continues after column {quoted(header.names[-1])}: it has {cells} cells, and the header "
        f"{len(header.names)}. Remove the extra ones{hint}."
    )
