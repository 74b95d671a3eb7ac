"""The user's cache of compiled libraries. It only saves time: whatever is wrong with it, the run compiles."""

import contextlib
import functools
import hashlib
import logging
import os
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

MOST_FILES = 2000
_OURS = "[0-9a-f]" * 32 + ".*"  # The folder may be one that holds other files.
_LONGEST_WAIT, _LONGEST_JOB = 60, 24 * 3600


def key_of(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:32]


def fetch(key: str, build: Callable[[], bytes]) -> bytes:
    """Return the entry, from `build` if it is missing or damaged."""
    entry = path_of(f"{key}.bin")
    if content := _read(entry):
        return content
    with _lock(key):
        if content := _read(entry):
            return content
        content = build()
        write(entry, hashlib.sha256(content).digest() + content)
    return content


def path_of(name: str) -> Path | None:
    return (place := folder()) and place / name


def folder() -> Path | None:
    """Return the cache, unless it cannot be made or others can write to it: it holds native code."""
    try:
        named = os.environ.get("DING_LIKE_CACHE")
        place = Path(named or Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "ding_like")).absolute()
        place.mkdir(mode=0o700, parents=True, exist_ok=True)
        status = place.stat()
    except (OSError, RuntimeError) as error:  # The second is for a user without a home.
        _warn(f"the cache cannot be made ({error})")
        return None
    if os.name == "posix" and (status.st_uid != os.getuid() or status.st_mode & 0o002):
        _warn(f"other users can write to the cache {place}")
        return None
    return place


@contextlib.contextmanager
def scratch(parent: Path | None = None) -> Iterator[Path]:
    """Yield a private folder, by default among the system's temporary files."""
    with tempfile.TemporaryDirectory(prefix=f"{key_of()}.", dir=parent, ignore_cleanup_errors=True) as work:
        yield Path(work)


def write(file: Path | None, content: bytes) -> bool:
    """Put a file into the cache, whole or not at all, and say whether that worked."""
    if file is None:
        return False
    try:
        with scratch(file.parent) as work:
            (work / file.name).write_bytes(content)
            (work / file.name).replace(file)
    except OSError as error:
        _warn(f"the cache {file.parent} cannot be written ({error.strerror})")
        return False
    _prune(file.parent)
    return True


def _read(entry: Path | None) -> bytes | None:
    stored = b""
    if entry is not None:
        with contextlib.suppress(OSError):
            stored = entry.read_bytes()
            os.utime(entry)  # Pruning goes by the last use.
    checksum, content = stored[:32], stored[32:]
    return content if checksum == hashlib.sha256(content).digest() else None


@contextlib.contextmanager
def _lock(key: str) -> Iterator[None]:
    """Let runs that need the same entry wait for the first. Without the lock they would only repeat its work."""
    import filelock  # A warm start does without it.

    with contextlib.ExitStack() as held:
        if file := path_of(f"{key}.lock"):
            with contextlib.suppress(OSError, NotImplementedError):  # Its time-out is an OSError too.
                held.enter_context(filelock.FileLock(file, timeout=_LONGEST_WAIT))
        yield


def _prune(place: Path) -> None:
    """Delete the files that have gone unused for longest, and the folders that killed runs left."""
    files = []
    for path in place.glob(_OURS):
        with contextlib.suppress(OSError):  # Another run may be pruning too.
            if not path.is_dir():
                files.append((path.stat().st_mtime, path))
            elif path.stat().st_mtime < time.time() - _LONGEST_JOB:
                shutil.rmtree(path)
    for _, path in sorted(files)[:-MOST_FILES]:
        with contextlib.suppress(OSError):
            path.unlink()


@functools.cache
def _warn(reason: str) -> None:
    logging.getLogger("ding_like").warning(
        "Compiled steps are not kept, because %s. Set DING_LIKE_CACHE to a private folder.", reason
    )
