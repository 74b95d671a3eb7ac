"""Choosing the files that go to a cluster: code and configs, but no runs, data or virtual environments."""

import os
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path

from ding_like.config.folder import holds_run
from ding_like.utils.errors import ConfigError

MOST_BYTES, MOST_FILES = 100 * 2**20, 10_000
_SUFFIXES = (".py", ".yaml", ".yml", ".toml", ".json")
_OURS = [Path(__file__).resolve().parents[2] / name for name in ("ding_like", "dizoo")]


def stage(folder: Path, patterns: Sequence[str], target: Path) -> Path:
    """Copy the code in `folder`, and the files that `patterns` match, to `target`. With none, that is not created."""
    chosen: dict[Path, int] = {}
    total = 0
    for path in _files(folder, patterns):
        if path not in chosen:
            chosen[path] = path.stat().st_size
            total += chosen[path]
        if total > MOST_BYTES or len(chosen) > MOST_FILES:
            raise ConfigError(
                f"{folder} holds more than {MOST_BYTES >> 20} MB or {MOST_FILES:,} files to ship; the largest is "
                f"{max(chosen, key=chosen.__getitem__)}. Run from a folder with just your code, and put data where "
                "every machine can read it."
            )
    for path in chosen:
        copy = target / path.relative_to(folder)
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(path, copy)
    return target


def _files(folder: Path, patterns: Sequence[str]) -> Iterator[Path]:
    for pattern in patterns:
        is_inside = pattern.strip(".") and not Path(pattern).is_absolute() and ".." not in Path(pattern).parts
        found = [path for match in (folder.glob(pattern) if is_inside else ()) for path in (match, *match.rglob("*"))]
        if not (files := [path for path in found if path.is_file()]):
            raise ConfigError(f"runtime.ship has '{pattern}', which matches no file inside {folder}.")
        yield from files
    for parent, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if _may_hold_code(Path(parent, name))]
        paths = (Path(parent, name) for name in names if name.endswith(_SUFFIXES) and not name.startswith("."))
        yield from filter(Path.is_file, paths)


def _may_hold_code(folder: Path) -> bool:
    is_environment = (folder / "pyvenv.cfg").exists() or (folder / "conda-meta").exists()
    is_package = (folder / "__init__.py").exists()
    is_run = holds_run(folder) and not is_package
    return not (folder.name.startswith(".") or is_environment or is_run or folder.resolve() in _OURS)
