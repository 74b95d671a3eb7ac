"""Reading arrays that lie in a file, in chunks, and refusing those whose headers cannot be true."""

import math
import re
from bisect import bisect_right
from collections.abc import Container, Iterator
from operator import itemgetter
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from ding_like.data.datasets.source import Chunk, named_leaves, quoted, spans
from ding_like.utils.errors import DataError
from ding_like.utils.tree import Columns, tree_leaves, tree_map

MOST_EXPANSION = 1100
"""Bytes of arrays for each byte of the file. Deflate reaches 1,032 on nothing but zeros."""
MOST_ROW_BYTES = 256 << 20
_ALWAYS_ALLOWED = 16 << 20


class StoredArray(Protocol):
    """An array whose rows are read only when it is sliced."""

    @property
    def shape(self) -> tuple[int, ...]: ...
    def __getitem__(self, rows: slice, /) -> np.ndarray: ...


class Allowance:
    """The bytes that the arrays of one file may claim, all together."""

    def __init__(self, file_bytes: int) -> None:
        self.file_bytes, self._left = file_bytes, MOST_EXPANSION * file_bytes + _ALWAYS_ALLOWED
        self._unwritten_left = file_bytes + _ALWAYS_ALLOWED

    def claim_unwritten(self, name: str, shape: tuple[int, ...], nbytes: int) -> None:
        """HDF5 makes up the values that were never written, so those take no room in the file at all."""
        self._unwritten_left -= nbytes
        self._refuse_if_spent(name, shape)

    def _refuse_if_spent(self, name: str, shape: tuple[int, ...]) -> None:
        if min(self._left, self._unwritten_left) < 0:
            raise DataError(
                f"Array {quoted(name)} claims the shape {shape}, which a file of {self.file_bytes:,} bytes cannot "
                "hold. The file is damaged, or the array was never filled. Write it again."
            )

    def claim(self, name: str, shape: tuple[int, ...], itemsize: int) -> None:
        self._left -= math.prod(shape) * itemsize
        self._refuse_if_spent(name, shape)
        if math.prod(shape[1:]) * itemsize > MOST_ROW_BYTES:
            raise DataError(
                f"Array {quoted(name)} has the shape {shape}, with over {MOST_ROW_BYTES >> 20} MiB in a row. "
                "Store it with one row for each step."
            )


def claim_parquet(path: Path, metadata: Any, names: Container[str]) -> int:
    """Return how many values the named columns of a Parquet file hold, counting each entry of a list."""
    allowance, total = Allowance(path.stat().st_size), 0
    for index in range(metadata.num_columns):
        if (name := metadata.schema.column(index).path) in names or name.partition(".")[0] in names:
            count = sum(metadata.row_group(group).column(index).num_values for group in range(metadata.num_row_groups))
            allowance.claim(name, (count,), 1)
            total += count
    return total


def row_bytes(arrays: StoredArray | Columns) -> int:
    return sum(math.prod(leaf.shape[1:]) * leaf.dtype.itemsize for leaf in tree_leaves(arrays))


def length_of(name: str, array: StoredArray) -> int:
    if not array.shape:
        raise DataError(f"Array {quoted(name)} is a single value. Give it one entry for each step.")
    return array.shape[0]


def flat_chunks(arrays: Columns) -> Iterator[Chunk]:
    """Yield the same rows of every array. Where one is shorter, the builder sees it end, and says where."""
    count = max(length_of(name, leaf) for name, leaf in named_leaves(arrays))
    for span in spans(count, row_bytes(arrays)):
        yield tree_map(itemgetter(span), arrays)


class EpisodeReader:
    """Reads episodes that are stored apart, and remembers where each began."""

    def __init__(self) -> None:
        self._starts: list[int] = [0]
        self._labels: list[str] = []

    def place(self, row: int) -> str:
        index = bisect_right(self._starts, row, hi=len(self._labels)) - 1
        return f"{self._labels[index]}, row {row - self._starts[index]}"

    def chunks(self, label: str, arrays: Columns, names: dict[str, str], final_obs: bool) -> Iterator[Chunk]:
        """With `final_obs`, `obs` has one row more than the other arrays."""
        count, number = length_of(names["action"], arrays["action"]), len(self._labels)
        for role, tree in arrays.items():
            wanted = count + (final_obs and role == "obs")
            for name, leaf in named_leaves(tree, names[role]):
                if (found := length_of(name, leaf)) != wanted:
                    raise DataError(
                        f"{label.capitalize()} is ragged at row {min(found, wanted)}: column {quoted(name)} has "
                        f"{found} rows, but {count} actions need {wanted}. Correct the episode, or remove it."
                    )
        self._labels.append(label)
        self._starts.append(self._starts[-1] + count)
        for span in spans(count, row_bytes(arrays)):
            chunk = {role: tree_map(itemgetter(span), tree) for role, tree in arrays.items() if role != "obs"}
            obs = tree_map(itemgetter(slice(span.start, span.stop + final_obs)), arrays["obs"])
            chunk["obs"] = tree_map(itemgetter(slice(span.stop - span.start)), obs)
            if final_obs:
                chunk["next_obs"] = tree_map(itemgetter(slice(1, None)), obs)
            yield chunk | {"episode": np.full(span.stop - span.start, number)}


def plain_env_id(env_id: object) -> str | None:
    """Return a file's env id, unless it is odd or has the form `module:name`, which Gymnasium would import."""
    return env_id if isinstance(env_id, str) and re.fullmatch(r"[\w./-]{1,200}", env_id, re.ASCII) else None
