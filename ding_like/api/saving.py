"""A saved agent: a run's folder with the present policy's checkpoint, and `agent.json`, which lists the files."""

import json
import os
import shutil
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import Any

from ding_like.config.run_folder.folder import BEST_IN_RUN, BEST_IN_SAVE, LOCK, MANIFEST
from ding_like.framework.snapshot import read_snapshot, snapshot_files
from ding_like.utils.errors import CheckpointError
from ding_like.utils.files import replacing, write_failure, write_json

FORMAT_VERSION, _FORMAT = 1, "ding_like.agent"
_NEVER_COPIED = (LOCK, MANIFEST, "snapshot", "wandb", "wandb.json")
"""A copy is another run, and must not write to this one's page on Weights & Biases."""


def best_checkpoint(folder: Path) -> Path | None:
    return next((folder / name for name in (BEST_IN_RUN, BEST_IN_SAVE) if (folder / name).is_file()), None)


def copy_run(source: Path, target: Path, left_out: Collection[str] = ()) -> None:
    """Copy a run's folder with its newest snapshot, but for the names that are `left_out`."""

    def ignored(folder: str, names: list[str]) -> list[str]:
        unwanted = (*_NEVER_COPIED, *left_out) if Path(folder) == source else ()
        saved_here = (name for name in names if os.path.lexists(Path(folder, name, MANIFEST)))
        return [*unwanted, *saved_here, *(name for name in names if Path(folder, name) == target)]

    try:
        shutil.copytree(source, target, symlinks=True, ignore=ignored, dirs_exist_ok=True)
        if "snapshot" not in left_out and snapshot_files(source):
            newest = read_snapshot(source)[0]
            (target / "snapshot").mkdir(exist_ok=True)
            shutil.copyfile(newest, target / "snapshot" / newest.name)
    except OSError as error:
        raise write_failure(target, error) from error


def write_saved(path: Path, fill: Callable[[Path], None], facts: Mapping[str, object]) -> None:
    """Have `fill` write a new folder, which then takes the place of `path`. That may only be an earlier save."""
    path = path.resolve()
    _refuse_other_files(path)
    earlier = path.with_name(f".{path.name}.earlier")
    try:
        with replacing(path, path.with_name(f".{path.name}.{os.getpid()}.partial")) as aside:
            aside.mkdir()
            fill(aside)
            manifest = {"format": _FORMAT, "version": FORMAT_VERSION, **facts, "files": _files_in(aside)}
            write_json(aside / MANIFEST, manifest)
            if path.exists():
                shutil.rmtree(earlier, ignore_errors=True)
                path.rename(earlier)
    except OSError as error:
        raise write_failure(path, error) from error
    finally:
        if earlier.exists() and not path.exists():
            earlier.rename(path)
    shutil.rmtree(earlier, ignore_errors=True)


def _refuse_other_files(path: Path) -> None:
    if not path.exists():
        return
    if not path.is_dir():
        raise CheckpointError(f"{path} is a file, but an agent is saved as a folder. Choose another name.")
    ours = {*read_manifest(path).get("files", ()), MANIFEST, LOCK}
    if others := [name for name in _files_in(path) if name not in ours]:
        raise CheckpointError(
            f"{path} holds {others[0]}, which save() did not write and would delete. Choose another name, or move that."
        )


def _files_in(folder: Path) -> list[str]:
    return sorted(each.relative_to(folder).as_posix() for each in folder.rglob("*") if not each.is_dir())


def read_manifest(path: Path) -> dict[str, Any]:
    """Return nothing for a folder that `save` did not write."""
    if not (file := path / MANIFEST).is_file():
        return {}
    try:
        manifest = json.loads(file.read_bytes())
    except (OSError, ValueError, RecursionError) as error:
        raise CheckpointError(f"Cannot read {file} ({error}). Use another copy of the folder.") from error
    if not isinstance(manifest, dict) or manifest.get("format") != _FORMAT:
        return {}
    if manifest.get("version") != FORMAT_VERSION:
        raise CheckpointError(
            f"{file} has format {manifest.get('version')}; this release reads {FORMAT_VERSION}. Upgrade ding_like."
        )
    return manifest
