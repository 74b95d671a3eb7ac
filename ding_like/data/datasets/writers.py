"""Writing a dataset, whole or not at all: as a Minari folder, or in DI-engine's HDF5 layout."""

import json
import os
import re
import shutil
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import Space, spaces
from gymnasium.envs.registration import EnvSpec

from ding_like.config.tree import lookup
from ding_like.data.datasets.dataset import Dataset, as_dataset
from ding_like.data.datasets.facts import FILE_VERSION, facts_of
from ding_like.data.datasets.hdf5 import OWN_ATTRIBUTE
from ding_like.data.datasets.in_memory import InMemory
from ding_like.data.datasets.minari_layout import MAIN_FILE, METADATA_FILE, NAMES, minari_root
from ding_like.data.datasets.source import named_leaves, quoted, spans
from ding_like.data.datasets.space_json import space_to_json
from ding_like.paths import anchored
from ding_like.spaces import action_spec
from ding_like.utils.errors import ConfigError, DataError
from ding_like.utils.extras import import_extra
from ding_like.utils.files import refuse_existing, replacing
from ding_like.utils.tree import ArrayTree

_MINARI_VERSION = "0.5.0"  # Minari opens only the versions that it knows, so this names an early one.
_HDF5_CHUNK_BYTES = 256 << 10


def check_target(path: str | PathLike[str], force: bool = False) -> None:
    """Raise what `write_minari` would for this folder, so that a caller can find out before it collects."""
    import_extra("h5py", "offline", "Writing a dataset")
    target = anchored(path)
    try:
        if _holds_a_dataset(target):
            if not force:
                raise DataError(
                    f"{path} exists already. Choose another folder, or replace its dataset with --force (in Python, "
                    "force=True)."
                )
        elif os.path.lexists(target) and not (target.is_dir() and not any(target.iterdir())):
            raise DataError(f"{path} exists already, and is no Minari dataset to replace. Choose another folder.")
        parent = next(folder for folder in target.parents if folder.exists())
    except OSError as error:
        raise DataError(f"Cannot write {path}: {error.strerror}. Choose another folder.") from error
    if not parent.is_dir() or not os.access(parent, os.W_OK | os.X_OK):
        raise DataError(f"Cannot write {path}: {parent} is not a folder that you may write to. Choose another.")


def _holds_a_dataset(folder: Path) -> bool:
    return (folder / "data" / METADATA_FILE).is_file()


def write_minari(
    dataset: InMemory,
    path: str | PathLike[str],
    env_spec: EnvSpec | None = None,
    *,
    force: bool = False,
    infos: Mapping[str, np.ndarray] | None = None,
    **metadata: object,
) -> Path:
    """Save data as a Minari dataset, and return its path.

    The flags, episodes, returns, spaces and a log's headers are kept, with a format version. Images are stored without
    loss. A write that fails leaves what was there before. A last row that `load_dataset` dropped is written too, with
    its own observation as the final one, so that Minari finds every reward.

    Args:
        dataset: Anything that `as_dataset` takes.
        path: The dataset's folder. With `MINARI_DATASETS_PATH=out`, Minari opens the folder `out/ramp/sine-v0` as
            `minari.load_dataset("ramp/sine-v0")`.
        env_spec: The Gymnasium spec of the env that the data came from.
        force: Replace a dataset that is already there. The folder's other files are kept.
        infos: Entries of `info`, each with one value a row. Minari also expects a value for the reset, which is 0.
        **metadata: Entries for `metadata.json`, such as `algorithm_name` or `author`.
    """
    check_target(path, force)
    target, dataset = anchored(path).resolve(), as_dataset(dataset)
    facts = _minari_facts(dataset, target, env_spec, metadata)
    with _new_data_folder(target, force) as folder:
        with _new_hdf5(folder / MAIN_FILE, dataset) as file:
            for index, (start, length) in enumerate(zip(dataset.episode_starts, dataset.episode_lengths, strict=True)):
                group, rows = file.create_group(f"episode_{index}"), slice(start, start + length)
                _write_episode(group, dataset, index, rows)
                for key, column in (infos or {}).items():
                    stored = group.create_dataset(f"infos/{key}", (group.attrs["total_steps"] + 1,), column.dtype)
                    stored[1 : length + 1] = column[rows]
        facts["dataset_size"] = round((folder / MAIN_FILE).stat().st_size / 1e6, 1)
        (folder / METADATA_FILE).write_text(json.dumps(facts), encoding="utf-8")
    return Path(path)


@contextmanager
def _new_data_folder(target: Path, force: bool) -> Iterator[Path]:
    if not (force and _holds_a_dataset(target)):
        with _aside(target) as folder:
            (folder / "data").mkdir(parents=True)
            yield folder / "data"
        return
    data, old = target / "data", target / f".{uuid.uuid4().hex[:12]}.replaced"
    try:
        with _aside(data) as folder:
            folder.mkdir()
            yield folder
            data.rename(old)  # A folder can take the place only of an empty one.
    finally:
        if old.exists() and not data.exists():
            old.rename(data)
    shutil.rmtree(old, ignore_errors=True)


def _minari_facts(dataset: Dataset, target: Path, env_spec: EnvSpec | None, metadata: dict[str, Any]) -> dict[str, Any]:
    episodes, columns = len(dataset.episode_starts), dataset.columns
    left_out = 0 if dataset.last_rows is None else episodes - int(np.count_nonzero(columns["terminated"]))
    facts = {
        "ding_like_format": FILE_VERSION,
        "total_episodes": episodes,
        "total_steps": len(dataset) + left_out,
        "data_format": "hdf5",
        "jpeg_encoding": False,
        "observation_space": space_to_json(dataset.observation_space),
        "action_space": space_to_json(dataset.action_space),
        "minari_version": _MINARI_VERSION,
        "env_id": dataset.env_id if env_spec is None else env_spec.id,
        "has_rewards": dataset.has_rewards,
        "has_final_obs": dataset.last_rows is None,
        "declares_spaces": dataset.declares_spaces,
        **facts_of(dataset),
    }
    sums = np.add.reduceat(columns["reward"], dataset.episode_starts, dtype=np.float64)
    if dataset.last_rows is None and not np.allclose(sums, dataset.returns):  # An earlier file left rows out.
        facts["episode_returns"] = dataset.returns.tolist()
    if dataset.guesses_actions:  # Minari needs a space all the same.
        facts["action_range"] = _action_range(dataset)
    if clashes := sorted({*facts, "action_range"} & metadata.keys()):
        raise DataError(f"The metadata '{clashes[0]}' is computed from the data. Leave it out.")
    root = minari_root().resolve()
    name = re.sub(r"[^\w/-]", "_", target.relative_to(root).as_posix() if root in target.parents else target.name)
    facts["dataset_id"] = name if re.search(r".-v\d+$", name) else f"{name}-v0"
    if env_spec is not None:
        with suppress(TypeError, ValueError):  # Of a spec that holds a class or an object, only the id is kept.
            facts["env_spec"] = env_spec.to_json()
    for key, value in metadata.items():
        facts[key] = [value] if key in ("author", "author_email") and isinstance(value, str) else value
        try:
            json.dumps(value)
        except (TypeError, ValueError) as error:
            raise DataError(f"The metadata '{key}' does not fit JSON ({error}). Give text or numbers.") from None
    return facts


def _action_range(dataset: Dataset) -> list[list[float]]:
    """Return the lowest and the highest value of each entry of an action."""
    layout = action_spec(dataset.action_space)
    return [layout.low.tolist(), layout.high.tolist()]


def _write_episode(group: Any, dataset: Dataset, index: int, rows: slice) -> None:
    """A last row that was left out is written too. Its own observation serves as the final one."""
    columns, action_space = dataset.columns, dataset.action_space
    steps = {role: columns[role][rows] for role in ("action", "reward", "terminated", "truncated")}
    if dataset.last_rows is not None and not steps["terminated"][-1]:
        last = {"reward": 0, "terminated": False, "truncated": True}
        last |= {role: column[index] for role, column in dataset.last_rows.items()}
        steps["truncated"] = np.zeros_like(steps["truncated"])
        steps = {role: np.append(column, np.array(last[role], column.dtype)) for role, column in steps.items()}
    count = len(steps["reward"])

    def observations(name: str, space: Space, path: tuple[str, ...]) -> None:
        if isinstance(space, spaces.Dict | spaces.Tuple):
            prefix, parts = ("_index_", enumerate(space)) if isinstance(space, spaces.Tuple) else ("", space.items())
            for key, part in parts:
                observations(f"{name}/{prefix}{key}", part, (*path, str(key)))
            return
        obs, next_obs = (lookup(columns[side], path)[rows] for side in ("obs", "next_obs"))
        stored = group.create_dataset(name, (count + 1, *(space.shape or ())), space.dtype)
        for span in spans(len(obs), obs[0].nbytes):
            following = obs[span.start + 1 : span.stop + 1]
            if len(jumps := np.argwhere(following != next_obs[span][: len(following)])):
                raise DataError(
                    f"The next_obs of row {rows.start + span.start + jumps[0, 0]} is not the obs of the following "
                    "row, which Minari's layout cannot hold. Mark the episode's end there, or use "
                    "offline_data_save_type."
                )
            stored[span] = obs[span]
        stored[len(obs) :] = next_obs[-1]

    group.attrs.update({"id": index, "total_steps": count})
    observations("observations", dataset.observation_space, ())
    action = steps.pop("action").reshape(-1, *action_space.shape or ())
    group.create_dataset("actions", data=action, dtype=action_space.dtype)
    for role, column in steps.items():
        group.create_dataset(NAMES[role], data=column)


def demos_path(path: Path) -> Path:
    """Return DI-engine's name for the HDF5 file that a script calls `path`."""
    return path if path.suffix in (".hdf5", ".h5") else path.with_name(f"{path.name.removesuffix('.pkl')}_demos.hdf5")


def offline_data_save_type(
    exp_data: InMemory,
    expert_data_path: str | PathLike[str],
    data_type: str = "hdf5",
    *,
    observation_space: Space | None = None,
    action_space: Space | None = None,
    force: bool = False,
) -> Path:
    """Save data as HDF5 in DI-engine's layout, and return the file's path.

    The file also holds the flags, episodes, returns, spaces, a log's headers and a format version, so `load_dataset`
    gives the same dataset back. A write that fails leaves what was there before.

    Args:
        exp_data: Anything that `as_dataset` takes. A collector's actions are converted to the env's units.
        expert_data_path: The file. As in DI-engine, `X.pkl` becomes `X_demos.hdf5`.
        data_type: `"hdf5"`. DI-engine's `"naive"` is a pickle, and is not supported.
        force: Replace an existing file.
    """
    if data_type != "hdf5":
        why = "writes a pickle, and opening one could run code" if data_type == "naive" else "is unknown"
        raise ConfigError(f"data_type {data_type!r} {why}. Use data_type='hdf5'.")
    if not Path(expert_data_path).name:
        raise ConfigError(f"expert_data_path should name a file, but is '{expert_data_path}'.")
    refuse_existing(target := demos_path(anchored(expert_data_path)), force)
    dataset = as_dataset(exp_data, observation_space, action_space)
    declares_obs = dataset.declares_spaces or observation_space is not None
    facts: dict[str, Any] = {
        "version": FILE_VERSION,
        "env_id": dataset.env_id,
        "has_rewards": dataset.has_rewards,
        "observation_space": space_to_json(dataset.observation_space) if declares_obs else None,
        "action_space": None if dataset.guesses_actions else space_to_json(dataset.action_space),
        **facts_of(dataset),
    }
    if facts["action_space"] is None:
        facts["action_range"] = _action_range(dataset)
    columns = {name: column for name, column in dataset.columns.items() if name != "episode_step"}
    columns["reward"] = columns["reward"][:, None]
    with _aside(target) as partial, _new_hdf5(partial, dataset) as file:
        file.attrs[OWN_ATTRIBUTE] = np.bytes_(json.dumps(facts))  # Text of variable length would have no checksum.
        for name, column in named_leaves(columns, separator="/"):
            stored = _compressed(file, name, column)
            for span in spans(len(dataset), column[0].nbytes):
                stored[span] = column[span]
        # DI-engine indexes every array by row, so each row holds its episode's return.
        done = _compressed(file, "done", columns["terminated"])
        returns = _compressed(file, "episode_return", np.broadcast_to(0.0, len(dataset)))
        for span in spans(len(dataset)):
            done[span] = columns["terminated"][span] | columns["truncated"][span]
            returns[span] = dataset.returns[columns["env_data_id"][span]]
    given = demos_path(Path(expert_data_path))
    return given if given.absolute() == target else target


def _compressed(file: Any, name: str, like: np.ndarray) -> Any:
    chunks = (min(len(like), max(_HDF5_CHUNK_BYTES // like[0].nbytes, 1)), *like.shape[1:])
    return file.create_dataset(
        name, like.shape, like.dtype, chunks=chunks, compression="gzip", compression_opts=1, fletcher32=True
    )


def _new_hdf5(path: Path, dataset: Dataset) -> Any:
    def check_keys(tree: ArrayTree) -> None:
        for key, branch in tree.items() if isinstance(tree, dict) else ():
            if key in ("", ".") or "/" in key or "\0" in key:
                raise DataError(f"HDF5 cannot name an observation's entry {quoted(key)}. Rename it.")
            check_keys(branch)

    check_keys(dataset.columns["obs"])
    # From 1.10 on, HDF5 keeps checksums of its own structures, so that damage cannot crash the library.
    return import_extra("h5py", "offline", "Writing a dataset").File(path, "w", libver=("v110", "v110"), locking=False)


@contextmanager
def _aside(target: Path) -> Iterator[Path]:
    """Yield where to make the file or folder that becomes `target`. The name is unique, as writers may race."""
    try:
        with replacing(target, target.with_name(f".{uuid.uuid4().hex[:12]}.partial")) as aside:
            yield aside
    except (OSError, RuntimeError) as error:  # h5py reports a full disk as either.
        raise DataError(f"Cannot write {target}: {error}. Check the free space and the permissions.") from error
