"""Relative paths that keep their meaning when an env, a module or a middleware changes the working directory."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

_anchors: list[Path] = []


def anchored(path: str | os.PathLike[str]) -> Path:
    """Return `path` as an absolute one, from the directory in which the command or the run under way began."""
    return Path(*_anchors[:1], os.path.expanduser(path)).absolute()  # noqa: PTH111 (pathlib raises on ~draft.csv)


@contextmanager
def anchoring() -> Iterator[None]:
    """Within the block, `anchored` starts from the present directory, or from that of an enclosing block."""
    _anchors.append(anchored(os.curdir))
    try:
        yield
    finally:
        _anchors.pop()
