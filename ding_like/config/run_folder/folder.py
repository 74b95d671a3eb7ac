"""Choosing a run's folder, and writing its config, without overwriting what is not the run's own."""

import functools
import itertools
import logging
import os
import re
import shlex
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, Literal, ParamSpec, TypeVar

from ding_like.config.choices import choices_of, fill_in
from ding_like.config.files.readers import read_file
from ding_like.config.files.saving import LAST_SAVED, config_text, save_config
from ding_like.config.tree import ConfigTree
from ding_like.paths import anchored, anchoring
from ding_like.utils.errors import ConfigError
from ding_like.utils.files import atomic_write, write_failure

logger = logging.getLogger("ding_like")

CONFIG, LOCK = "config.yaml", ".lock"
MANIFEST = "agent.json"
"""What shows that an agent's `save` wrote a folder."""
BEST_IN_RUN, BEST_IN_SAVE = "ckpt/eval.pth.tar", "ckpt/best.pth.tar"
"""A saved agent's best policy has another name, as the commands would take the first in place of the agent's own."""
GROUP_MARKS = ("seeds.json", "study.db")
"""What shows that a folder is that of several seeds, or of a sweep."""
REPORTS = ("league.json", "profile.json", "wandb.json")
"""Files that only some runs write."""
PROGRESS = ("metrics.jsonl", "result.json", "ckpt")

Starter = Literal["script", "config"]
# A config has this first line until its run's first snapshot is whole. It is what lets a new start replace the file.
_NOT_BEGUN: dict[Starter, str] = {
    "script": "# The script's run has not begun. Another start in this folder replaces this file.\n",
    "config": "# The run has not begun. Another start in this folder replaces this file.\n",
}

_Arguments = ParamSpec("_Arguments")
_Config = TypeVar("_Config", bound=ConfigTree)


def default_folder(name: str, seed: object) -> str:
    """Return the `exp_name` of a config called `name` that sets none."""
    return f"runs/{name}_seed{seed}"


def keeping_paths(load: Callable[_Arguments, _Config]) -> Callable[_Arguments, _Config]:
    """Decorate a loader of configs: their paths mean the same though an env or a module changes directory in it."""

    @functools.wraps(load)
    def keep(*args: _Arguments.args, **kwargs: _Arguments.kwargs) -> _Config:
        with anchoring():
            # Not by name, as an env may work in a temporary directory and delete it.
            before, cfg = Path().stat(), load(*args, **kwargs)
            for key in () if os.path.samestat(Path().stat(), before) else ("exp_name", "init_from"):
                if cfg.get(key):
                    fill_in(cfg, (key,), str(anchored(cfg[key])))
        return cfg

    return keep


def holds_run(folder: str | Path) -> bool:
    """Whether a run has begun in `folder`. A config alone is no run, and nor is a first snapshot that was cut off."""
    folder = anchored(folder)
    if any(os.path.lexists(folder / name) for name in PROGRESS):
        return True
    # os.path answers false for a name that is too long, where pathlib raises.
    if os.path.isdir(snapshots := folder / "snapshot"):  # noqa: PTH112
        return any(path.suffix != ".partial" for path in snapshots.iterdir())
    return os.path.lexists(snapshots)


def restore_best(folder: Path) -> None:
    """In a saved agent's folder that is to be trained in, make its best policy the one that evaluations must beat."""
    if (folder / BEST_IN_SAVE).is_file() and not (folder / BEST_IN_RUN).exists():
        (folder / BEST_IN_SAVE).rename(folder / BEST_IN_RUN)


def file_in_the_way(folder: str | Path) -> str | None:
    """Return the name of someone else's file that a new run in `folder` could overwrite."""
    folder = anchored(folder)
    if os.path.lexists(folder / CONFIG) and not _is_left_by_a_start(folder / CONFIG):
        return CONFIG
    return next((name for name in REPORTS if os.path.lexists(folder / name)), None)


def starter_of(path: Path) -> Starter | None:
    """Return what wrote the config at `path`, if its run had yet to begin."""
    try:
        with path.open(encoding="utf-8", errors="replace") as file:
            first = file.readline(200)
    except OSError:
        return None
    return next((starter for starter, line in _NOT_BEGUN.items() if line == first), None)


def _is_left_by_a_start(path: Path) -> bool:
    return starter_of(path) is not None and is_as_saved(path)


def is_as_saved(path: Path) -> bool:
    """Whether the file has no comment or layout that someone gave it."""
    starter = starter_of(path)
    try:
        text = path.read_bytes().removeprefix(_NOT_BEGUN[starter].encode() if starter else b"")
        return text in LAST_SAVED or text == config_text(read_file(path)[0])
    except (OSError, ConfigError):
        return False


def save_own_config(cfg: Mapping[str, Any], path: Path, starter: Starter | None = None) -> None:
    """Write a config that is ours to keep up to date. `starter` marks it as that of a run which has yet to begin."""
    if os.path.lexists(path) and not is_as_saved(path):
        logger.warning("%s was edited, so that version is kept as %s.", path, set_aside(path).name)
    save_config(cfg, path, _NOT_BEGUN[starter] if starter else "")


def mark_as_begun(path: Path) -> None:
    """Take the starter's line out of a config. Writing it anew would cost more than a short run does."""
    if starter_of(path) is not None:
        text = path.read_bytes().partition(b"\n")[2]
        with atomic_write(path) as file:
            file.write(text)


def set_aside(path: Path) -> Path:
    """Rename a file after the time, and return its new path."""
    names = (path.with_stem(stem) for stem in _stamped(path.stem))
    try:
        return path.rename(next(name for name in names if not os.path.lexists(name)))
    except OSError as error:
        raise write_failure(path, error) from error


def start_if_never_begun(cfg: ConfigTree) -> None:
    """Turn a resume into a start if the run was killed before its first snapshot, as nothing is lost by that."""
    folder = anchored(cfg.exp_name)
    if not cfg.runtime.resume or holds_run(folder) or file_in_the_way(folder):
        return
    if os.path.lexists(folder / LOCK) or os.path.lexists(folder / CONFIG):
        logger.warning("The run in %s stopped before its first snapshot, so it starts from the beginning.", folder)
        cfg.runtime.resume = False


def resume_command(folder: str | Path) -> str:
    return f"ding-like resume {shell_word(folder)}"


def shell_word(path: str | Path) -> str:
    """Quote a path for the shell, spelling out the bytes of a name that is not UTF-8."""
    parts = re.split("([\udc80-\udcff])", str(path))
    return "".join(
        f"$'\\{os.fsencode(part)[0]:o}'" if index % 2 else shlex.quote(part) for index, part in enumerate(parts) if part
    )


def unused_folder(exp_name: str | Path) -> str:
    """Create and return a new folder beside `exp_name`, named after it and the time."""
    folder = Path(exp_name)
    if folder.name in ("", ".."):
        folder = anchored(folder).resolve()
    # Creating the folder is the test, so two processes never get the same one.
    return next(name for name in _stamped(str(folder)) if _create(name))


def _stamped(name: str) -> Iterator[str]:
    stamped = f"{name}_{time.strftime('%y%m%d_%H%M%S')}"
    return itertools.chain([stamped], (f"{stamped}_{number}" for number in itertools.count(2)))


def claim_folder(exp_name: str, renew: bool) -> str:
    """Create and return the folder for a new run: `exp_name`, or with `renew` a fresh one if that is in use."""
    folder = anchored(exp_name)
    if _create(exp_name):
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


def prepare_folder(cfg: ConfigTree, renew: bool, name: str) -> Path:
    """Claim a folder for a script's run, save `cfg` in it under `name`, and return that file."""
    cfg.exp_name = claim_folder(cfg.exp_name, renew)
    path = anchored(cfg.exp_name) / name
    if os.path.lexists(path) and not _is_left_by_a_start(path):
        raise ConfigError(f"Saving the config would overwrite {path}. Rename that file, or pick another exp_name.")
    save_own_config(cfg, path, "script")
    choices_of(cfg).prepared = cfg.exp_name, anchored(os.curdir)
    return path


def home_of(cfg: ConfigTree) -> Path:
    """Return the directory that `cfg.exp_name` starts from: an env may have left it since the folder was prepared."""
    name, home = choices_of(cfg).prepared or (None, None)
    return home if home and name == cfg.exp_name else anchored(os.curdir)


def _create(folder: str) -> bool:
    """Return false if the name is taken."""
    try:
        anchored(folder).mkdir(parents=True)
    except OSError as error:
        if os.path.lexists(anchored(folder)):
            return False
        raise ConfigError(f"Cannot create the folder '{folder}': {error.strerror}. Pick another exp_name.") from error
    return True
