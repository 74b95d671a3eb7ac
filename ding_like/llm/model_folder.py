"""Writing a model's folder over an earlier save, without touching what someone else has put there.

Each save lists its files with their checksums, so a file that was added or edited since is known as the user's.
"""

import itertools
import json
import logging
import os
import shutil
import tempfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

from ding_like.utils.errors import CheckpointError
from ding_like.utils.files import replacing, write_failure

_MANIFEST, _VERSION, _CARD = ".written.json", 1, "README.md"
Writer = Callable[[Path], object]


def replace_folder(path: Path, write: Writer, train_iter: int = 0) -> None:
    """For a run's own checkpoint: `path` holds a whole model whenever it exists, and the user's files stay in it."""
    new, old = (path.with_name(f".{path.name}.{state}") for state in ("partial", "old"))
    try:
        finish_replacing(path)
        shutil.rmtree(new, ignore_errors=True)
        with replacing(path, new):
            new.mkdir()
            write(new)
            _write_manifest(new, train_iter)
            if path.is_symlink() or path.is_file():
                _set_aside(path, path)
            elif path.exists():
                path.rename(old)
        finish_replacing(path)
    except OSError as error:
        raise write_failure(path, error) from error


def finish_replacing(path: Path) -> None:
    """A folder cannot be replaced in one step, so a kill may leave the old one beside the new, or alone."""
    if not (old := path.with_name(f".{path.name}.old")).is_dir():
        return
    if not path.exists():
        old.rename(path)
        return
    ours = _unchanged(old)
    for name in sorted(set(_files(old)) - ours):
        if not os.path.lexists(path / name):
            _move(old / name, path / name)
        elif _signature(old / name) != _signature(path / name):
            _set_aside(old / name, path / name)
    for folder, inner, files in os.walk(old):
        if not (inner or files):
            (path / Path(folder).relative_to(old)).mkdir(parents=True, exist_ok=True)
    for name in ours:  # Before their manifest goes, without which they would pass for the user's.
        (old / name).unlink()
    shutil.rmtree(old)


def write_into(folder: Path, write: Writer, force: bool, holds_base: bool = False) -> None:
    """For a folder that the user named. Only with `force` is a file replaced that no earlier call wrote.

    The rest of an earlier save goes, as it could be loaded in place of this one, unless the folder `holds_base`.
    """
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".partial", dir=folder) as temporary:
            write(new := Path(temporary))
            ours = _unchanged(folder)
            if not force and _CARD not in ours and os.path.lexists(folder / _CARD):
                (new / _CARD).unlink(missing_ok=True)  # peft's blank model card is no reason to disturb a real one.
            names = sorted(_files(new))
            foreign = [name for name in names if not force and name not in ours and os.path.lexists(folder / name)]
            differing = [name for name in foreign if _signature(folder / name) != _signature(new / name)]
            if lost := [name for name in differing if name not in _manifest_files(folder)]:
                spare = free_name(folder, "new")
                shutil.move(new, spare)
                raise CheckpointError(
                    f"Saving would replace {folder / lost[0]}, so the model went to {spare}. Choose another folder, "
                    "or replace its files with force=True."
                )
            for name in () if holds_base else ours.difference(names):
                (folder / name).unlink()
            for name in foreign:
                if name in differing:  # Written over since the last save, as by the script's own tokenizer.
                    _set_aside(folder / name, folder / name)
                else:  # It is as it would be written, and stays the user's.
                    (new / name).unlink()
            _write_manifest(new)
            for name in (*_files(new), _MANIFEST):
                _move(new / name, folder / name)
    except OSError as error:
        raise write_failure(folder, error) from error


def _write_manifest(folder: Path, train_iter: int = 0) -> None:
    files = {name: _signature(folder / name) for name in sorted(_files(folder))}
    (folder / _MANIFEST).write_text(json.dumps({"version": _VERSION, "train_iter": train_iter, "files": files}))


def saved_at(folder: Path) -> int:
    """Return the number of updates behind a run's checkpoint, or 0 if there is none or it does not say."""
    with suppress(OSError, ValueError, LookupError, TypeError):
        return int(json.loads((folder / _MANIFEST).read_bytes())["train_iter"])
    return 0


def _files(folder: Path) -> Iterator[str]:
    """A link counts as a file, wherever it leads."""
    for place, folders, files in os.walk(folder):
        for path in (Path(place, name) for name in (*folders, *files)):
            if (path.is_symlink() or not path.is_dir()) and path != folder / _MANIFEST:
                yield path.relative_to(folder).as_posix()


def _signature(path: Path) -> list[int] | str:
    if path.is_symlink() or not path.is_file():
        return os.path.realpath(path)
    checksum = 0
    with path.open("rb") as file:
        while block := file.read(2**22):
            checksum = zlib.crc32(block, checksum)
    return [path.stat().st_size, checksum]


def _manifest_files(folder: Path) -> dict[str, object]:
    with suppress(OSError, ValueError, LookupError, TypeError):
        return dict(json.loads((folder / _MANIFEST).read_bytes())["files"])
    return {}


def _unchanged(folder: Path) -> set[str]:
    """Return the files that are as a save left them. Without its manifest, none counts as such."""
    listed = _manifest_files(folder)
    return {name for name in _files(folder) if name in listed and listed[name] == _signature(folder / name)}


def _move(source: Path, goal: Path) -> None:
    goal.parent.mkdir(parents=True, exist_ok=True)
    source.replace(goal)


def free_name(path: Path, suffix: str) -> Path:
    names = (Path(f"{path}.{suffix}{number or ''}") for number in itertools.count())
    return next(name for name in names if not os.path.lexists(name))


def _set_aside(source: Path, taken: Path) -> None:
    source.rename(kept := free_name(taken, "kept"))
    logging.getLogger("ding_like").warning(
        "%s was added or edited since the last save, so it is kept as %s.", taken, kept.name
    )
