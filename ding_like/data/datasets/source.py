"""What a reader hands to the builder: rows in chunks, and what the file says about them."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
from gymnasium import Space

from ding_like.utils.errors import DataError, DingError
from ding_like.utils.tree import Columns

CHUNK_BYTES = 8 << 20
CHUNK_ROWS = 1 << 16
FLAGS = ("terminated", "truncated", "done")

Chunk = Columns
"""Some rows: `obs` and `action`, and whichever of `next_obs`, `reward`, `episode`, `step` and FLAGS there are."""


def _row(index: int) -> str:
    return f"row {index}"


@dataclass
class Source:
    format: str
    chunks: Iterable[Chunk]
    place: Callable[[int], str] = _row
    """From the count of rows before one, to where the user finds it."""
    names: Mapping[str, str | list[str]] = field(default_factory=dict)
    """The file's name for a column, or its header for each entry."""
    observation_space: Space | None = None
    action_space: Space | None = None
    declares_spaces: bool = True
    """False if the spaces are stored only because the format must have them."""
    action_type: Literal["discrete", "continuous", "as_stored", "unknown"] = "unknown"
    """`as_stored` means that integers are choices and floats are amounts."""
    action_range: tuple[np.ndarray, np.ndarray] | None = None
    """Bounds that were only assumed when the file was written. They count as values seen."""
    env_id: str | None = None
    returns: np.ndarray | None = None
    has_terminal_obs: bool = True
    from_collector: bool = False
    unit_actions: bool = False
    drops_rewards: bool = False
    is_one_log: bool = False
    headers: dict[str, list[str]] = field(default_factory=dict)
    """Of the table that the rows first came from, if they have since been written in another format."""
    clock: Literal["local", "zoned"] | None = None
    """The kind of times that `step` holds, in seconds from 1970, if it holds times."""
    warnings: list[str] = field(default_factory=list)
    action_warning: str | None = None

    def cell(self, name: str, row: int, position: tuple[int, ...] = ()) -> str:
        """Return where a value is. `name` is a column, or a dotted path into one."""
        column, dot, path = name.partition(".")
        own = self.names.get(column, column)
        if isinstance(own, list):
            return f"{self.place(row)}, column {quoted(own[position[0] if position else 0])}"
        entry = f", entry {', '.join(map(str, position))}" if position else ""
        return f"{self.place(row)}, column {quoted(own + dot + path)}{entry}"

    def step_text(self, step: float) -> str:
        return str(np.datetime64(round(step * 1000), "ms")).removesuffix(".000") if self.clock else f"{step:.15g}"


@dataclass
class Rows:
    """Staged columns, seen in time order. `order` gives the staged row at each position, or is None if they agree."""

    columns: Columns
    order: np.ndarray | None
    count: int

    def at(self, positions: np.ndarray) -> np.ndarray:
        return positions if self.order is None else self.order[positions]

    def read(self, column: np.ndarray, span: slice) -> np.ndarray:
        return column[span] if self.order is None else column.take(self.order[span], 0)


def spans(count: int, row_bytes: int = 1) -> Iterator[slice]:
    """Cut `count` rows into chunks that are small in both rows and bytes."""
    rows = min(CHUNK_ROWS, max(CHUNK_BYTES // max(row_bytes, 1), 1))
    return (slice(start, min(start + rows, count)) for start in range(0, count, rows))


def named_leaves(tree: object, name: str = "", separator: str = ".") -> Iterator[tuple[str, Any]]:
    """Yield each leaf with its path."""
    if not isinstance(tree, dict):
        yield name, tree
        return
    for key, branch in tree.items():
        yield from named_leaves(branch, f"{name}{separator}{key}" if name else str(key), separator)


def printable(text: object) -> str:
    """Return text from a file with whatever could steer a terminal escaped."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in str(text))


def quoted(text: object) -> str:
    text = str(text)
    return f"'{printable(text[:60])}{'...' if len(text) > 60 else ''}'"


def listed(names: Iterable[object], most: int = 40) -> str:
    shown = list(names)
    more = f" and {len(shown) - most} more" if len(shown) > most else ""
    return (", ".join(map(quoted, shown[:most])) or "nothing") + more


def counted(count: int | np.integer, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


@contextmanager
def refusing_damage() -> Iterator[None]:
    """The libraries raise errors of every type for a damaged file."""
    try:
        yield
    except DingError:
        raise
    except PermissionError as error:
        raise DataError(f"Cannot read it ({error.strerror}). Check the permissions.") from error
    except Exception as error:
        cause = f"{type(error).__name__}: {error}"[:300]
        raise DataError(f"The data is cut off or damaged ({cause}). Copy or write it again.") from error
