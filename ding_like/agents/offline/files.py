"""What a save may replace: an earlier save of the same kind, as a loop makes them, and nothing else."""

import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from ding_like.utils.errors import CheckpointError
from ding_like.utils.files import refuse_existing
from ding_like.utils.storage import load_file


def refuse_foreign(path: Path, kind: str, version: int, marks: Mapping[str, Any], force: bool) -> None:
    """`marks` are entries that the file at `path` must have too."""
    if not force and os.path.lexists(path):
        with suppress(CheckpointError):
            content = load_file(path, kind, version)
            force = all(content.get(key) == value for key, value in marks.items())
    refuse_existing(path, force)
