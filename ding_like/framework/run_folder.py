"""The folder of a live run, which someone may move or delete at any time."""

import logging
import os
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from ding_like.config.run_folder.folder import GROUP_MARKS, LOCK, unused_folder
from ding_like.framework.folder_lock import FolderLock
from ding_like.framework.metrics import MetricsLog
from ding_like.utils.errors import CheckpointError

logger = logging.getLogger("ding_like")


class RunFolder(os.PathLike[str]):
    """A path that follows the locked folder when that is moved, and leads to a new one when it is deleted.

    The old name is never used again: it may be the next run's.
    """

    def __init__(self, path: Path, on_move: Callable[[Path], None]) -> None:
        self._path, self._on_move = path, on_move
        self.names = spellings(path)
        """All that the folder has been called, oldest first."""
        self.metrics = MetricsLog(self)
        self._lock: FolderLock | None = None
        self._mutex = threading.RLock()
        # The folder of several seeds or trials may go as a whole, and its name then belongs to the next ones.
        is_in_group = any(os.path.lexists(path.parent / mark) for mark in GROUP_MARKS)
        self._spare_name = Path(f"{path.parent}_{path.name}") if is_in_group else path

    def lock(self) -> None:
        self._lock = FolderLock(self._path, seconds=3)  # The workers of a killed run hold it for a moment.

    def close(self) -> None:
        lock, self._lock = self._lock, None
        try:
            self.metrics.close()
        finally:
            if lock is not None:
                lock.release()

    def __fspath__(self) -> str:
        with self._mutex:
            if self._lock is not None and not self._lock.is_in(self._path):
                self._follow(self._lock)
            return str(self._path)

    def _follow(self, lock: FolderLock) -> None:
        if (found := lock.find()) is not None:
            logger.warning("The run's folder was moved from %s. The run continues in %s.", self._path, found)
            self._go_to(found)
            return
        lock.release()
        if self.metrics.is_in(self._path) and not os.path.lexists(self._path / LOCK):  # Only the lock was deleted.
            with suppress(CheckpointError):
                self._lock = FolderLock(self._path, seconds=0)
                return
        spare = Path(unused_folder(self._spare_name))
        self._lock = FolderLock(spare, seconds=0)
        logger.warning("The run's folder %s is gone. The run continues in %s.", self._path, spare)
        self._go_to(spare)
        self.metrics.put_back()

    def _go_to(self, folder: Path) -> None:
        self.names += spellings(folder)
        self._path = folder
        self._on_move(folder)


def spellings(folder: Path) -> list[Path]:
    """Return an absolute path without `..`, and without links."""
    return [Path(os.path.normpath(folder)), Path(os.path.realpath(folder))]
