"""Where an agent's numbers go."""

import os
import weakref
from collections import Counter
from pathlib import Path
from typing import Protocol

from ding_like.framework.metrics import MetricsLog


class LoggingClient(Protocol):
    def log(self, name: str, value: float, /) -> None: ...


class TensorBoardClient:
    """Logs to TensorBoard in `log_dir`. It writes to disk once a second, and at `close`."""

    def __init__(self, log_dir: str | os.PathLike[str]) -> None:
        folder = Path(log_dir).absolute()
        folder.mkdir(parents=True, exist_ok=True)
        self._log, self._counts = MetricsLog(folder), Counter[str]()
        weakref.finalize(self, self._log.close)

    def log(self, name: str, value: float) -> None:
        """Add a point. Its step is the number of earlier values with that name."""
        self._log.write_summary(self._counts[name], {name: float(value)})
        self._counts[name] += 1
        self._log.flush_if_due()

    def close(self) -> None:
        """Write the remaining points, and close the file."""
        self._log.close()
