"""Columns that grow chunk by chunk, in memory or in unlinked temporary files."""

import mmap
import tempfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import IO
from weakref import WeakSet, finalize

import numpy as np

from ding_like.utils.errors import DataError
from ding_like.utils.machine import machine_memory

MEMORY_SHARE = 1 / 8
"""Of the rows as read. Adding `next_obs` may double them, and for a while both forms exist."""


class Spool:
    """One column. `checksum` does not depend on how the rows were cut into chunks."""

    def __init__(self, like: np.ndarray) -> None:
        self.dtype, self.row_shape, self.checksum = like.dtype, like.shape[1:], 0
        self._bytes = bytearray()  # It grows in place, where joining chunks would hold the column twice.
        self._file: IO[bytes] | None = None
        self._array: np.ndarray | None = None

    def append(self, rows: np.ndarray) -> None:
        data = np.ascontiguousarray(rows, self.dtype).reshape(-1).view(np.uint8).data
        self.checksum = zlib.crc32(data, self.checksum)
        if self._file is None:
            self._bytes += data
        else:
            with _explaining_the_disk():
                self._file.write(data)

    def spill(self) -> None:
        with _explaining_the_disk():
            self._file = tempfile.TemporaryFile(prefix="ding_like_")  # noqa: SIM115 (it lives as long as the spool)
            finalize(self, self._file.raw.close)
            self._file.write(self._bytes)
        self._bytes = bytearray()

    @property
    def array(self) -> np.ndarray:
        """The rows, after which none can be added. A plain array even over a map: np.memmap slows every `take`."""
        if self._array is None:
            data: bytearray | mmap.mmap = self._bytes
            if self._file is not None and self._file.tell():
                with _explaining_the_disk(), self._file:
                    self._file.flush()
                    data = mmap.mmap(self._file.fileno(), 0)
            self._array = np.frombuffer(data, self.dtype).reshape(-1, *self.row_shape)
        return self._array


class Store:
    """Makes the spools of one dataset, and moves them all to files if they outgrow their share of memory."""

    def __init__(self, memory_map: bool | None) -> None:
        self.mapped = bool(memory_map)
        self._room = MEMORY_SHARE * machine_memory() if memory_map is None else float("inf")
        self._spools: WeakSet[Spool] = WeakSet()

    def spool(self, like: np.ndarray) -> Spool:
        spool = Spool(like)
        if self.mapped:
            spool.spill()
        self._spools.add(spool)
        return spool

    def make_room(self, nbytes: int) -> None:
        self._room -= nbytes
        if self._room < 0 and not self.mapped:
            self.mapped = True
            for spool in self._spools:
                spool.spill()

    def collect(self, like: np.ndarray, chunks: Iterable[np.ndarray]) -> Spool:
        spool = self.spool(like)
        for chunk in chunks:
            spool.append(chunk)
        return spool

    def indices(self, chunks: Iterable[np.ndarray]) -> np.ndarray:
        return self.collect(np.zeros(0, np.int64), chunks).array


def read_only(array: np.ndarray) -> np.ndarray:
    array.flags.writeable = False
    return array


@contextmanager
def _explaining_the_disk() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise DataError(
            f"Cannot keep the columns in temporary files under {tempfile.gettempdir()} ({error}). "
            "Set the environment variable TMPDIR to a folder with room for three times the data."
        ) from error
