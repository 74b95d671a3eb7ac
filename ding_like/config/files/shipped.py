"""The configs that come with the package."""

import re
from pathlib import Path


def shipped_folder() -> Path:
    """A wheel holds the configs inside the package, and a checkout beside it."""
    package = Path(__file__).resolve().parents[2]
    return package / "configs" if (package / "configs").is_dir() else package.parent / "configs"


def shipped_configs() -> dict[str, Path]:
    """Return the tuned configs by name, sorted."""
    return _by_name(shipped_folder())


def default_configs() -> dict[str, Path]:
    """Return the files with each algorithm's defaults."""
    return _by_name(shipped_folder() / "defaults")


def summary_of(path: Path) -> dict[str, str]:
    """Return, by dotted key, the text of those settings of a shipped config that have a line to themselves.

    Parsing all the files as YAML would take several times as long as the rest of `ding-like list`.
    """
    found, key = {}, list[str]()
    for indent, name, value in re.findall(r"^( *)(\w+):(.*)$", path.read_text(encoding="utf-8"), re.MULTILINE):
        key[len(indent) // 2 :] = [name]
        found[".".join(key)] = value.partition(" #")[0].strip().strip("\"'")
    return found


def _by_name(folder: Path) -> dict[str, Path]:
    return dict(sorted((path.stem, path) for path in folder.glob("*.yaml")))
