"""Reading Minari's folders, in HDF5, Arrow or Parquet storage, without Minari."""

import io
import json
import os
import re
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from ding_like.data.datasets.arrays import EpisodeReader, StoredArray, claim_parquet, plain_env_id
from ding_like.data.datasets.cells import as_numpy, dense_rows
from ding_like.data.datasets.facts import check_version, take_facts
from ding_like.data.datasets.hdf5 import Hdf5File, open_hdf5
from ding_like.data.datasets.source import Source, quoted
from ding_like.data.datasets.space_json import space_from_json
from ding_like.paths import utf8_name
from ding_like.spaces.text import kept_parts
from ding_like.utils.errors import ConfigError, DataError
from ding_like.utils.extras import import_extra
from ding_like.utils.tree import Columns

MAIN_FILE, METADATA_FILE = "main_data.hdf5", "metadata.json"
NAMES = {
    "obs": "observations",
    "action": "actions",
    "reward": "rewards",
    "terminated": "terminations",
    "truncated": "truncations",
}
_PLACEHOLDERS = {"reward": "has_rewards", "next_obs": "has_final_obs"}
"""What the layout demands, with the key by which `write_minari` says that the data lacked it."""
Episodes = Iterator[tuple[int, Columns]]


def minari_root() -> Path:
    return Path(os.environ.get("MINARI_DATASETS_PATH") or "~/.minari/datasets").expanduser()


def data_folder(path: Path) -> Path | None:
    """Return the folder with a Minari dataset's files, given that, its parent or the main file in it."""
    if path.is_file():
        return path.parent if path.name in (MAIN_FILE, METADATA_FILE) and _has_metadata(path.parent) else None
    return next((each for each in (path / "data", path) if _has_metadata(each) or (each / MAIN_FILE).is_file()), None)


def _has_metadata(folder: Path) -> bool:
    return (folder / METADATA_FILE).is_file()


def is_minari(file: Hdf5File) -> bool:
    return any(re.fullmatch(r"episode_\d+", name) for name in file.root)


def folder_source(folder: Path, files: ExitStack) -> Source:
    if not _has_metadata(folder):
        return open_hdf5(folder / MAIN_FILE, files, file_source)
    metadata = json.loads((folder / METADATA_FILE).read_bytes())
    match storage := metadata.get("data_format", "hdf5"):
        case "hdf5":
            return open_hdf5(folder / MAIN_FILE, files, lambda file: file_source(file, metadata))
        case "arrow" | "parquet":
            source = _described_by(metadata)
            return _reading(
                source,
                _arrow_episodes(folder, storage, metadata, source.observation_space, source.action_space),
                metadata,
            )
    raise DataError(f"Minari's storage {quoted(storage)} is unknown. Use hdf5, arrow or parquet.")


def file_source(file: Hdf5File, metadata: dict[str, Any] | None = None) -> Source:
    """Early releases of Minari kept the metadata in the HDF5 file."""
    metadata = file.attributes() if metadata is None else metadata
    source = _described_by(metadata)
    return _reading(source, _hdf5_episodes(file, metadata, source.observation_space), metadata)


def _described_by(metadata: dict[str, Any]) -> Source:
    check_version(metadata.get("ding_like_format", 1))
    source = Source("minari", (), names=NAMES | {"next_obs": "next observations"}, action_type="as_stored")
    if "observation_space" in metadata:
        source.observation_space = space_from_json(metadata["observation_space"])
    if "action_range" in metadata:  # `write_minari` adds this if the action space is only a guess.
        low, high = np.array(metadata["action_range"], np.float32)
        source.action_range = low, high
    elif "action_space" in metadata:
        source.action_space = space_from_json(metadata["action_space"])
    if isinstance(source.action_space, spaces.Dict | spaces.Tuple):
        raise DataError(f"The actions are a {type(source.action_space).__name__}. Join them into one array.")
    # Only the id is taken: the rest of an env's spec names code to import.
    env_id = json.loads(metadata["env_spec"])["id"] if metadata.get("env_spec") else metadata.get("env_id")
    source.env_id, source.declares_spaces = plain_env_id(env_id), bool(metadata.get("declares_spaces", True))
    take_facts(source, metadata)
    if "episode_returns" in metadata:
        source.returns = np.array(metadata["episode_returns"], np.float64)
    return source


def _reading(source: Source, episodes: Episodes, metadata: dict[str, Any]) -> Source:
    reader = EpisodeReader()
    placeholders = {role for role, key in _PLACEHOLDERS.items() if not metadata.get(key, True)}
    if "next_obs" in placeholders:  # The rows are those of the log, so what their ends mean is decided afresh.
        source.drops_rewards = False
    source.place = reader.place
    source.chunks = (
        {role: rows for role, rows in chunk.items() if role not in placeholders}
        for index, arrays in episodes
        for chunk in reader.chunks(f"episode {index}", arrays, NAMES, final_obs=True)
    )
    return source


def _stored_parts(space: spaces.Dict | spaces.Tuple) -> list[tuple[str, str | int, Space]]:
    """Return each entry that is read: its key here, its key or place in the file, and its space."""
    parts = enumerate(kept_parts(space).items())
    return [(key if isinstance(key, str) else str(place), key, part) for place, (key, part) in parts]


def _hdf5_episodes(file: Hdf5File, metadata: dict[str, Any], observed: Space | None) -> Episodes:
    def observations(group: Any, name: str, space: Space | None) -> StoredArray | Columns:
        if isinstance(space, spaces.Dict | spaces.Tuple):
            node, prefix = file.node(group, name), "_index_" * isinstance(space, spaces.Tuple)
            return {key: observations(node, f"{prefix}{stored}", part) for key, stored, part in _stored_parts(space)}
        if space is None:
            return file.tree(group, name)
        array = file.array(group, name)
        return _Jpegs(array, space) if _is_image(space) and array.ndim in (1, 2) else array

    for index in range(int(metadata.get("total_episodes", len(file.root)))):
        group = file.node(file.root, f"episode_{index}")
        arrays = {role: file.array(group, name) for role, name in NAMES.items() if role != "obs"}
        yield index, {"obs": observations(group, "observations", observed), **arrays}


def _arrow_episodes(
    folder: Path, storage: str, metadata: dict[str, Any], observed: Space | None, acted: Space | None
) -> Episodes:
    pa = import_extra("pyarrow", "offline", "Reading Minari's Arrow storage")
    parquet = import_extra("pyarrow.parquet", "offline", "Reading Minari's Arrow storage")

    def values(column: Any, space: Space | None, where: str) -> StoredArray | Columns:
        if column.null_count:
            row = as_numpy(column.is_null()).argmax()
            raise DataError(f"There is no value at row {row} of {where}. Correct the episode, or remove it.")
        if isinstance(space, spaces.Dict | spaces.Tuple):
            return {key: values(column.field(str(stored)), part, where) for key, stored, part in _stored_parts(space)}
        if space is not None and pa.types.is_binary(column.type):
            return _Jpegs(np.array(column.to_pylist(), object), space)
        if not pa.types.is_nested(column.type):
            return as_numpy(column)
        rows = dense_rows(column, lambda row, _: f"row {row} of {where}")
        return rows if space is None else rows.reshape(len(rows), *space.shape or ())

    for index in range(metadata["total_episodes"]):
        if not (path := folder / str(index) / f"part-0.{storage}").is_file():
            raise DataError(f"Episode {index} is missing: there is no {path}. Copy the dataset again.")
        with utf8_name(path) as own_name, pa.OSFile(own_name) as file:
            if storage == "arrow":
                table = pa.ipc.open_file(file).read_all()
            else:
                reader = parquet.ParquetFile(file)
                claim_parquet(path, reader.metadata, reader.schema_arrow.names)
                table = reader.read()
        table.validate(full=True)
        arrays = {}
        for role, name in NAMES.items():
            where = f"episode {index}, column '{name}'"
            if name not in table.column_names:
                raise DataError(f"Episode {index} has no column '{name}'. Add it.")
            column = table[name].combine_chunks()
            # All but the observations are padded with one row.
            space = {"obs": observed, "action": acted}.get(role)
            arrays[role] = values(column if role == "obs" else column[:-1], space, where)
        yield index, arrays


def _is_image(space: Space) -> bool:
    return isinstance(space, spaces.Box) and len(space.shape) >= 2 and space.dtype == np.uint8


class _Jpegs:
    """Frames as Minari compresses them by default, decoded when sliced."""

    dtype = np.dtype(np.uint8)

    def __init__(self, encoded: StoredArray, space: Space) -> None:
        try:
            from PIL import Image
        except ImportError as error:
            raise ConfigError("The dataset's images are JPEG, which needs Pillow. Run: pip install pillow") from error
        self._open, self._encoded, self.shape = Image.open, encoded, (encoded.shape[0], *(space.shape or ()))

    def __getitem__(self, span: slice) -> np.ndarray:
        frames = []
        for data in self._encoded[span]:
            image = self._open(io.BytesIO(data), formats=["JPEG"])
            if (size := (image.height, image.width)) != self.shape[1:3]:
                raise DataError(f"An image has the size {size}, but its space has the shape {self.shape[1:]}.")
            frames.append(np.asarray(image).reshape(self.shape[1:]))
        return np.stack(frames)
