"""The agents' files. A save replaces an earlier save of the same kind, and nothing else."""

import os
from contextlib import suppress
from pathlib import Path

from ding_like.utils.errors import CheckpointError
from ding_like.utils.files import refuse_existing
from ding_like.utils.storage import load_file

Stem = str | os.PathLike[str]
"""A path without its `.pth`."""


def refuse_other_file(path: Path, kind: str, version: int, force: bool, **entries: str) -> None:
    """Refuse to replace the file at `path`, unless it is of that `kind` and has these `entries`."""
    if not force and os.path.lexists(path):
        with suppress(CheckpointError):
            content = load_file(path, kind, version)
            force = all(content.get(key) == value for key, value in entries.items())
    refuse_existing(path, force)
