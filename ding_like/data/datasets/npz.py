"""The npz layouts of imitation and Stable Baselines."""

import io
import math
import zipfile
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

import numpy as np
from numpy.lib import format as npy

from ding_like.data.datasets.arrays import Allowance, flat_chunks, length_of, row_bytes
from ding_like.data.datasets.source import Chunk, Source, listed, quoted, spans
from ding_like.utils.errors import DataError

_MOST_HEADER_BYTES = 1 << 14


class _Member:
    """An array in the archive, read from front to back. A slice may begin with the last row of the one before."""

    def __init__(self, archive: zipfile.ZipFile, name: str, allowance: Allowance, files: ExitStack) -> None:
        entry = archive.getinfo(f"{name}.npy")
        if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):  # The others unpack without a bound.
            raise DataError(f"Array '{name}' is not compressed as NumPy does it. Save it with np.savez_compressed.")
        with archive.open(entry) as file:  # NumPy would read as long a header as the file claims.
            head = io.BytesIO(file.read(_MOST_HEADER_BYTES))
        read_header = npy.read_array_header_1_0 if npy.read_magic(head)[0] == 1 else npy.read_array_header_2_0
        self.shape, by_column, self.dtype = read_header(head)
        self._file = files.enter_context(archive.open(entry))
        self._file.read(head.tell())  # A seek would turn the checksum off.
        if self.dtype.kind not in "biuf":
            held = "Python objects, and opening those could run code" if self.dtype.hasobject else "no plain numbers"
            raise DataError(f"Array '{name}' holds {held}. Save it as one array of numbers.")
        allowance.claim(name, self.shape, self.dtype.itemsize)
        stored = entry.file_size - head.tell()
        if stored != math.prod(self.shape) * self.dtype.itemsize:
            raise DataError(
                f"Array '{name}' claims the shape {self.shape}, but has {stored // max(row_bytes(self), 1):,} rows. "
                "The file is cut off or damaged. Write it again."
            )
        self._count, self._first = length_of(name, self), 0
        self._rows: np.ndarray = np.zeros((0, *self.shape[1:]), self.dtype)
        if by_column:  # Its rows do not follow each other, so it cannot be streamed.
            self._rows = np.frombuffer(self._file.read(), self.dtype).reshape(self.shape, order="F")

    def __getitem__(self, span: slice) -> np.ndarray:
        start, stop, _ = span.indices(self._count)
        if (missing := stop - self._first - len(self._rows)) > 0:
            new = np.frombuffer(self._file.read(missing * row_bytes(self)), self.dtype)
            self._rows = np.concatenate([self._rows[start - self._first :], new.reshape(missing, *self.shape[1:])])
            self._first = stop - len(self._rows)
        return self._rows[start - self._first : stop - self._first]


def npz_source(path: Path, files: ExitStack) -> Source:
    archive, allowance = files.enter_context(zipfile.ZipFile(path)), Allowance(path.stat().st_size)
    entries = archive.namelist()
    if any(entry.endswith(".pkl") for entry in entries):
        raise pickle_refusal()
    if any(entry.startswith("xl/") or entry == "content.xml" for entry in entries):
        raise spreadsheet_refusal()
    present = [entry.removesuffix(".npy") for entry in entries if entry.endswith(".npy")]

    def members(*names: str, optional: str) -> dict[str, _Member]:
        for name in names:
            if name not in present:
                raise DataError(f"There is no column '{name}', only {listed(present)}. Add it.")
        return {name: _Member(archive, name, allowance, files) for name in (*names, optional) if name in present}

    if {"acts", "indices"} & set(present):
        return _imitation(members("obs", "acts", "indices", "terminal", optional="rews"))
    if "episode_starts" in present:
        return _stable_baselines(members("obs", "actions", "episode_starts", optional="rewards"))
    if not present:
        raise DataError(f"This is a zip archive of {listed(entries, 5)}. Unpack it, and give the file inside.")
    raise DataError(
        f"The npz file holds {listed(present)}, which is the layout of neither imitation nor Stable Baselines. "
        "Save obs, actions, rewards and episode_starts, or give the arrays to Dataset.from_columns."
    )


def pickle_refusal() -> DataError:
    return DataError(
        "This is a pickle, and opening one could run code. If you trust it, load it yourself and save the "
        "transitions with ding_like.data.offline_data_save_type(transitions, path)."
    )


def spreadsheet_refusal() -> DataError:
    return DataError("This is a spreadsheet file. Save the sheet as CSV, and give that.")


def _imitation(arrays: dict[str, _Member]) -> Source:
    count, obs = arrays["acts"].shape[0], arrays["obs"]
    stops = np.append(arrays["indices"][:], count).astype(np.int64)
    terminal, starts = arrays["terminal"][:], np.append(0, stops[:-1])
    if (empty := stops <= starts).any():
        raise DataError(
            f"Column 'indices' leaves episode {empty.argmax()} without steps. Its values must increase, "
            f"and stay below {count}."
        )
    for name, wanted in (("obs", count + len(stops)), ("rews", count), ("terminal", len(stops))):
        if name in arrays and (found := arrays[name].shape[0]) != wanted:
            raise DataError(
                f"Column {quoted(name)} is ragged at row {min(found, wanted)}: it has {found} rows, but {count} "
                f"actions in {len(stops)} episodes need {wanted}. Write the file again."
            )

    def place(row: int) -> str:
        episode = stops.searchsorted(row, "right")
        return f"episode {episode}, row {row - starts[episode]}"

    def chunks() -> Iterator[Chunk]:
        for span in spans(count, 2 * row_bytes(obs)):
            rows = np.arange(span.start, span.stop)
            episode = stops.searchsorted(rows, "right")
            own = rows + episode  # Each earlier episode has one observation more than it has actions.
            window, own = obs[own[0] : own[-1] + 2], own - own[0]
            chunk = {"obs": window[own], "next_obs": window[own + 1], "action": arrays["acts"][span]}
            # `terminal` is also true at a time limit.
            chunk |= {"episode": episode, "done": np.where(rows + 1 == stops[episode], terminal[episode], False)}
            yield chunk | ({"reward": arrays["rews"][span]} if "rews" in arrays else {})

    names = {"next_obs": "next obs", "action": "acts", "reward": "rews", "done": "terminal"}
    return Source("imitation", chunks(), place, names, action_type="as_stored")


def _stable_baselines(arrays: dict[str, _Member]) -> Source:
    names = {"obs": "obs", "action": "actions", "reward": "rewards", "done": "episode_starts"}
    starts = arrays["episode_starts"]

    def chunks() -> Iterator[Chunk]:
        row = 0
        for chunk in flat_chunks({role: arrays[name] for role, name in names.items() if name in arrays}):
            row += len(chunk["done"])
            following = starts[row : row + 1].ravel() if row < starts.shape[0] else [True]
            yield chunk | {"done": np.append(chunk["done"], following)[1:]}

    return Source("stable_baselines", chunks(), names=names)
