"""The configs that come with the package."""

from pathlib import Path


def shipped_folder() -> Path:
    """A wheel holds the configs inside the package, and a checkout beside it."""
    package = Path(__file__).resolve().parents[1]
    return package / "configs" if (package / "configs").is_dir() else package.parent / "configs"


def shipped_configs() -> dict[str, Path]:
    """Return the tuned configs by name, sorted."""
    return _by_name(shipped_folder())


def default_configs() -> dict[str, Path]:
    """Return the configs that a bare algorithm name stands for."""
    return _by_name(shipped_folder() / "defaults")


def _by_name(folder: Path) -> dict[str, Path]:
    return dict(sorted((path.stem, path) for path in folder.glob("*.yaml")))
