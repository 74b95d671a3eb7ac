"""Writing files whole or not at all, and never over what the user has."""

import errno
import json
import os
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from ding_like.utils.errors import CheckpointError


def refuse_existing(path: str | os.PathLike[str], force: bool) -> None:
    """Refuse to write over what is at `path`, which the user named. Call it before the work, not after."""
    if not force and os.path.lexists(path):
        raise CheckpointError(
            f"{path} already exists. Choose another name, or replace it with --force (in Python, force=True)."
        )


@contextmanager
def replacing(path: Path, aside: Path) -> Iterator[Path]:
    """Yield `aside`, a path beside `path`, to make a file or a folder at. That is synced, and then takes its place.

    After any failure, `path` holds either its old content or all of the new. A folder replaces only an empty one.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        yield aside
        for each in (*aside.rglob("*"), aside) if aside.is_dir() else (aside,):
            _sync(each)
        aside.replace(path)
    finally:
        if aside.is_dir():
            shutil.rmtree(aside)
        else:
            aside.unlink(missing_ok=True)
    _sync(path.parent)  # The new name is the folder's content.


def _sync(path: Path) -> None:
    # Windows cannot open a folder, and syncs only a file that is open for writing.
    if os.name == "posix" or path.is_file():
        descriptor = os.open(path, os.O_RDONLY if os.name == "posix" else os.O_RDWR)
        try:
            sync_to_disk(descriptor)
        finally:
            os.close(descriptor)


def sync_to_disk(descriptor: int) -> None:
    """Return once what was written to the file would outlast a power cut."""
    os.fsync(descriptor)
    if sys.platform == "darwin":  # There, fsync leaves the data in the drive's cache.
        import fcntl

        try:
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
        except OSError as error:
            if error.errno not in (errno.ENOTSUP, errno.ENOTTY, errno.EINVAL):  # Network disks offer only fsync.
                raise


@contextmanager
def atomic_write(path: str | Path) -> Iterator[IO[bytes]]:
    """Write aside, sync, then rename: after any failure, `path` holds either its old content or all of the new."""
    path = Path(path)
    try:
        with replacing(path, path.with_name(f".{path.name}.partial")) as aside, aside.open("wb") as file:
            yield file
    except (OSError, RuntimeError) as error:  # torch reports a full disk as a RuntimeError.
        raise write_failure(path, error) from error


def write_json(path: str | Path, content: object, indent: int | None = 2) -> None:
    with atomic_write(path) as file:
        file.write(json.dumps(content, indent=indent).encode() + b"\n")


def write_failure(path: str | Path, error: BaseException) -> CheckpointError:
    """Return the error for a failed write, in the system's words where a library has wrapped them in its own."""
    cause: BaseException | None = error
    while cause is not None and not isinstance(cause, OSError):
        cause = cause.__context__
    reason = error if cause is None else cause.strerror or cause
    return CheckpointError(f"Cannot write {path}: {reason}. Check the free space and the permissions.")
