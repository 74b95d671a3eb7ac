"""Choosing the files that go to a cluster: code and configs, but no runs, data, environments or what git ignores."""

import logging
import os
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path

from ding_like.config.run_folder.folder import holds_run
from ding_like.distributed.ignoring import GitRules
from ding_like.utils.errors import ConfigError

MOST_BYTES, MOST_FILES = 100 * 2**20, 10_000
_SUFFIXES = (".py", ".yaml", ".yml", ".toml", ".json")
_OURS = [Path(__file__).resolve().parents[2] / name for name in ("ding_like", "dizoo")]
_MOST_NAMED = 5


def stage(folder: Path, patterns: Sequence[str], target: Path) -> Path:
    """Copy the code in `folder`, and the files that `patterns` match, to `target`. With none, that is not created."""
    chosen: dict[Path, int] = {}
    total = 0
    for path in _files(folder, patterns):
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
    named = dict.fromkeys(path for pattern in patterns for path in _matches(folder, pattern))
    yield from named
    rules, ignored = GitRules(folder), list[Path]()
    for parent, folders, names in os.walk(folder):
        code = [Path(parent, name) for name in names if name.endswith(_SUFFIXES) and not name.startswith(".")]
        paths = [*filter(Path.is_file, code), *filter(_may_hold_code, (Path(parent, name) for name in folders))]
        folders.clear()
        for path in sorted(set(paths).difference(named)):
            if rules.ignores(path):
                ignored.append(path)
            elif path.is_dir():
                folders.append(path.name)
            else:
                yield path
    if ignored:
        shown = ", ".join(str(path.relative_to(folder)) for path in ignored[:_MOST_NAMED])
        more = f" and {len(ignored) - _MOST_NAMED} more" if len(ignored) > _MOST_NAMED else ""
        logging.getLogger("ding_like").warning(
            "Git ignores %s%s, so they are not copied to the cluster. List any that it needs in runtime.ship.",
            shown,
            more,
        )


def _matches(folder: Path, pattern: str) -> list[Path]:
    """As in a shell, a hidden file such as `.env` matches only a pattern that spells its dot."""
    is_inside = pattern.strip(".") and not Path(pattern).is_absolute() and ".." not in Path(pattern).parts
    found = [path for match in (folder.glob(pattern) if is_inside else ()) for path in (match, *match.rglob("*"))]
    dots = _hidden_parts(Path(pattern))
    if files := [path for path in found if path.is_file() and _hidden_parts(path.relative_to(folder)) <= dots]:
        return files
    raise ConfigError(f"runtime.ship has '{pattern}', which matches no file inside {folder}.")


def _hidden_parts(path: Path) -> int:
    return sum(part.startswith(".") for part in path.parts)


def _may_hold_code(folder: Path) -> bool:
    is_environment = (folder / "pyvenv.cfg").exists() or (folder / "conda-meta").exists()
    is_package = (folder / "__init__.py").exists()
    is_run = holds_run(folder) and not is_package
    is_generated = folder.name == "__pycache__" or folder.name.endswith(".egg-info")
    return not (folder.name.startswith(".") or is_environment or is_run or is_generated or folder.resolve() in _OURS)
