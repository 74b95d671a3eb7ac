"""Paths that keep their meaning when an env, a module or a middleware changes the working directory."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

_anchors: list[Path] = []


def anchored(path: str | os.PathLike[str]) -> Path:
    """Return `path` as an absolute one, from the directory in which the command or the run under way began."""
    return Path(*_anchors[:1], os.path.expanduser(path)).absolute()  # noqa: PTH111 (pathlib raises on ~draft.csv)


def from_here(path: str | Path) -> str:
    """Return `path` as it was spelt if that still leads to `anchored(path)`, and otherwise in full."""
    with suppress(OSError):  # The working directory may have been deleted.
        if Path(path).absolute() == anchored(path):
            return str(path)
    return str(anchored(path))


@contextmanager
def anchoring(home: str | Path = os.curdir) -> Iterator[None]:
    """Within the block, `anchored` starts from `home`, unless an enclosing block has chosen a directory."""
    _anchors.append(_anchors[0] if _anchors else anchored(home))
    try:
        yield
    finally:
        _anchors.pop()


@contextmanager
def utf8_name(path: str | os.PathLike[str]) -> Iterator[str]:
    """Yield a name for `path` that native libraries take: a link, if its own bytes are not UTF-8."""
    name = os.fspath(path)
    if os.fsencode(name) == name.encode(errors="replace"):
        yield name
        return
    with tempfile.TemporaryDirectory() as scratch:
        link = Path(scratch, Path(name).name.encode(errors="replace").decode())
        link.symlink_to(Path(name).absolute())
        yield str(link)
