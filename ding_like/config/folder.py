"""Choosing a run's folder without overwriting an earlier run."""

import itertools
import os
import time
from pathlib import Path

from ding_like.utils.errors import ConfigError

_RUN_FILES = ("metrics.jsonl", "result.json", "ckpt", "snapshot")


def default_folder(name: str, seed: int) -> str:
    """Return the `exp_name` of a config called `name` that sets none."""
    return f"runs/{name}_seed{seed}"


def holds_run(folder: str | Path) -> bool:
    """Whether a run has started in `folder`. A config alone is no run."""
    return any(os.path.lexists(Path(folder, name)) for name in _RUN_FILES)


def unused_folder(exp_name: str | Path) -> str:
    """Create and return a new folder beside `exp_name`, named after it and the time."""
    folder = Path(exp_name)
    if folder.name in ("", ".."):
        folder = folder.resolve()
    stamped = f"{folder}_{time.strftime('%y%m%d_%H%M%S')}"
    names = itertools.chain([stamped], (f"{stamped}_{number}" for number in itertools.count(2)))
    # Creating the folder is the test, so two processes never get the same one.
    return next(name for name in names if _create(Path(name)))


def claim_folder(exp_name: str, renew: bool) -> str:
    """Create and return the folder for a new run: `exp_name`, or with `renew` a fresh one if that is in use."""
    folder = Path(exp_name)
    if _create(folder):
        return exp_name
    if not folder.is_dir():
        raise ConfigError(f"exp_name '{exp_name}' is a file, but should be the run's folder. Pick another name.")
    if renew and any(folder.glob("*")):
        return unused_folder(exp_name)
    if holds_run(folder):
        raise ConfigError(
            f"'{exp_name}' already holds a run. Set runtime.resume=true to continue it, or pick another exp_name."
        )
    return exp_name


def _create(folder: Path) -> bool:
    """Return false if the name is taken."""
    try:
        folder.mkdir(parents=True)
    except OSError as error:
        if os.path.lexists(folder):
            return False
        raise ConfigError(f"Cannot create the folder '{folder}': {error.strerror}. Pick another exp_name.") from error
    return True
