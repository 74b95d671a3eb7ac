"""Finding a dataset, and choosing its reader by its content."""

import logging
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack
from os import PathLike
from pathlib import Path
from typing import Any

from ding_like.config.checks.section import validate_part
from ding_like.config.choices import note_reader
from ding_like.config.schema.data import ColumnsConfig, DataConfig
from ding_like.config.tree import lookup
from ding_like.data.datasets import minari_layout
from ding_like.data.datasets.builder import build
from ding_like.data.datasets.dataset import Dataset
from ding_like.data.datasets.hdf5 import Hdf5File, hdf5_source, open_hdf5
from ding_like.data.datasets.npz import npz_source, pickle_refusal, spreadsheet_refusal
from ding_like.data.datasets.source import Chunk, Source, printable, refusing_damage
from ding_like.data.datasets.tables import UTF16_MARKS, csv_source, parquet_source
from ding_like.data.datasets.writers import demos_path
from ding_like.paths import anchored
from ding_like.utils.errors import ConfigError, DataError

logger = logging.getLogger("ding_like")
_HDF5 = b"\x89HDF\r\n\x1a\n"
_PICKLES = (b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05", b"(lp0\n", b"(dp0\n")
_ARCHIVES = (b"\x1f\x8b", b"BZh91", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd")
_FORMATS = "Minari, HDF5 of D4RL, d3rlpy or DI-engine, npz of imitation or Stable Baselines, CSV or Parquet"

_last: dict[Any, Dataset] = {}
_announced: set[Any] = set()


def load_dataset(path: str | PathLike[str], **settings: object) -> Dataset:
    """Read a file, a Minari folder or a Minari id. `settings` are the keys of the config's `data` section.

    What had to be assumed is in the result's `warnings`, and is not logged. While the files and the settings stay
    the same, a second call returns the same dataset at once.
    """
    config = validate_part(DataConfig, {**settings, "path": path}, ("data",))
    if not config.path:
        raise ConfigError("data.path is missing. Set it to a file, a Minari dataset's folder or its id.")
    try:
        with refusing_damage():
            found = _locate(config.path)
            key = (_stamps(found), config.model_dump_json(exclude={"path", "holdout"}))
        if key not in _last:
            _last.clear()
            _announced.clear()
            _last[key] = _read(found, config)
    except DataError as error:
        raise DataError(printable(f"{config.path}: {error}")) from error.__cause__
    return _last[key]


def create_dataset(cfg: Mapping[str, Any]) -> Dataset:
    """Load the dataset of a whole config, from `policy.collect.data_path` or else `data`, and log its warnings."""
    settings, env = dict(cfg.get("data") or {}), cfg.get("env") or {}
    collect, path = lookup(dict(cfg), ("policy", "collect"), {}), settings.pop("path", None)
    path = collect.get("data_path") or path  # Compiling removes that key, so there a script has set it since.
    dataset = load_dataset(path, **settings)
    if dataset.fingerprint not in _announced:
        _announced.add(dataset.fingerprint)
        for warning in dataset.warnings:
            if not (warning == dataset.action_warning and (env.get("env_id") or env.get("type"))):
                logger.warning(warning)
    if "runtime" in cfg:
        note_reader(dataset, cfg)
    return dataset


def _locate(name: str) -> Path:
    """Return a file, or the folder that holds a Minari dataset's files."""
    path, root = anchored(name), minari_layout.minari_root()
    if path.suffix == ".pkl" and demos_path(path).is_file():
        return demos_path(path)
    for each in (path, root / name):
        if folder := minari_layout.data_folder(each):
            return folder
        if path.is_file():
            return path
    if path.is_dir():
        raise DataError("The folder holds no Minari dataset, which has data/metadata.json. Give one of its files.")
    if path.exists():
        raise DataError("This is not a plain file. Save the data to one first.")
    if path.name and demos_path(path).is_file():
        return demos_path(path)
    is_path = path.suffix or name.startswith("~") or Path(name).is_absolute()
    hint = "Check the path" if is_path else f"To fetch one, run: minari download {name}"
    raise DataError(f"There is no such file, and no Minari dataset of that id under {root}. {hint}")


def _stamps(path: Path) -> tuple[Any, ...]:
    files = [path] if path.is_file() else sorted([*path.glob("*.*"), *path.glob("*/part-*")])
    stats = [(file.resolve(), file.stat()) for file in files]
    return tuple((file, stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns) for file, stat in stats)


def _read(path: Path, settings: DataConfig) -> Dataset:
    with ExitStack() as files:
        with refusing_damage():
            source = _open(path, settings, files)
        if source.format not in ("csv", "parquet") and settings.columns != ColumnsConfig():
            source.warnings.append(f"data.columns is for CSV and Parquet logs, and has no effect on {source.format}.")
        source.chunks = _guarded(source.chunks)
        return Dataset(**build(source, settings))


def _open(path: Path, settings: DataConfig, files: ExitStack) -> Source:
    if path.is_dir():
        return minari_layout.folder_source(path, files)
    with path.open("rb") as file:
        head = file.read(4096)
    if any(head.startswith(_HDF5, offset) for offset in (0, 512, 1024, 2048)):  # A user's block may come first.
        return open_hdf5(path, files, _any_layout)
    if head.startswith(b"PK\x03\x04"):
        return npz_source(path, files)
    if head.startswith(b"PAR1\x15"):
        return parquet_source(path, settings, files)
    if head.startswith(_PICKLES):
        raise pickle_refusal()
    if head.startswith(b"\xd0\xcf\x11\xe0"):
        raise spreadsheet_refusal()
    if head.startswith(_ARCHIVES):
        raise DataError("The file is compressed. Unpack it first.")
    if not head.startswith(UTF16_MARKS) and (b"\0" in head or head.lstrip().startswith((b"{", b"[{", b"[\n", b"<"))):
        raise DataError(f"The file's format is unknown. Convert it to one of these: {_FORMATS}. Save text as UTF-8.")
    return csv_source(path, settings, files)


def _any_layout(file: Hdf5File) -> Source:
    return minari_layout.file_source(file) if minari_layout.is_minari(file) else hdf5_source(file)


def _guarded(chunks: Iterable[Chunk]) -> Iterator[Chunk]:
    with refusing_damage():
        yield from chunks
