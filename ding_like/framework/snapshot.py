"""The snapshot files of a run. Each holds all that the rest of the run depends on, from between two iterations."""

import logging
import re
from pathlib import Path

from ding_like.utils.errors import CheckpointError
from ding_like.utils.state import State
from ding_like.utils.storage import NewerFormatError, load_file, save_file

FORMAT_VERSION = 3  # Version 2 lacks the keys `twins` and `ending`.


def snapshot_files(run: Path) -> list[Path]:
    """Return a run's snapshots, oldest first. The leading zero tells them from a user's copy, named after a date."""
    files = (path for path in (run / "snapshot").glob("*.pt") if re.fullmatch("0[0-9]{7,}", path.stem))
    return sorted(files, key=lambda path: int(path.stem))


def write_snapshot(run: Path, content: State, intact: Path | None) -> Path:
    """Add a snapshot, and keep beside it only `intact`, the newest one that is known to be undamaged."""
    earlier = snapshot_files(run)
    path = run / "snapshot" / f"0{int(earlier[-1].stem) + 1 if earlier else 0:07d}.pt"
    save_file(path, "snapshot", FORMAT_VERSION, content)
    for old in earlier:
        if old != intact:
            old.unlink(missing_ok=True)
    return path


def read_snapshot(run: Path) -> tuple[Path, State]:
    """Return the newest snapshot that is undamaged. Its arrays are mapped, not loaded."""
    faults: list[str] = []
    for path in reversed(snapshot_files(run)):
        try:
            content = load_file(path, "snapshot", FORMAT_VERSION, mmap=True)
        except NewerFormatError:
            raise  # Going on from an older one would delete it.
        except CheckpointError as error:
            faults.append(str(error))
            continue
        if faults:
            logging.getLogger("ding_like").warning(
                "%s Resuming from the snapshot before it, at iteration %d.", " ".join(faults), content["total_step"]
            )
        return path, content
    reason = " ".join(faults) or "It holds no snapshot."
    raise CheckpointError(f"Cannot resume {run}. {reason} To start afresh, train into another folder.")
