"""The lock on a run's folder, which also tells where that folder has gone."""

import os
from pathlib import Path

import filelock
import psutil

from ding_like.config.run_folder.folder import LOCK
from ding_like.utils.errors import CheckpointError


class FolderLock:
    """Creates `folder`, and keeps other processes out of it until `release`."""

    def __init__(self, folder: Path, seconds: float) -> None:
        try:
            folder.mkdir(parents=True, exist_ok=True)
            self._lock = filelock.FileLock(folder / LOCK, thread_local=False)
            self._lock.acquire(timeout=seconds)
            self._identity = (folder / LOCK).stat()  # While the file is open, no other gets its number.
        except filelock.Timeout:
            raise CheckpointError(
                f"Another process is running in {folder}. Stop it, or choose another exp_name."
            ) from None
        except OSError as error:
            raise CheckpointError(f"Cannot use {folder} as a run folder: {error}. Choose another exp_name.") from error

    def is_in(self, folder: Path) -> bool:
        return is_same_file(folder / LOCK, self._identity)

    def find(self) -> Path | None:
        """Return the folder that has the lock's file by now, or None if that was deleted."""
        places = (Path(file.path) for file in psutil.Process().open_files())
        return next((path.parent for path in places if path.name == LOCK and self.is_in(path.parent)), None)

    def release(self) -> None:
        self._lock.release()


def is_same_file(path: Path, identity: os.stat_result) -> bool:
    try:
        return os.path.samestat(path.stat(), identity)
    except (FileNotFoundError, NotADirectoryError):
        return False
    except OSError:  # A network disk that does not answer is no sign of a move.
        return True
