"""Folders that hold several runs, which a command for one run is easily given."""

import os
from collections.abc import Sequence
from pathlib import Path

from ding_like.config.files.overrides import override_key
from ding_like.config.files.readers import read_file
from ding_like.config.files.shipped import default_configs, shipped_configs
from ding_like.config.files.sources import open_source
from ding_like.config.run_folder.folder import GROUP_MARKS, holds_run, shell_word
from ding_like.tools.experiments.records import differing_keys, read_run, result_of, settings_of
from ding_like.utils.errors import CheckpointError

PLAN, STUDY = GROUP_MARKS
BASE, BEST = "base.yaml", "best.yaml"


def holds(folder: str | Path) -> str | None:
    """Return "seeds" or "a sweep" if that is what the folder was made for."""
    kinds = {PLAN: "seeds", STUDY: "a sweep"}
    # os.path answers false for a name that is too long, where pathlib raises.
    return next((kind for name, kind in kinds.items() if os.path.isfile(Path(folder, name))), None)  # noqa: PTH113


def require_one_run(path: Path) -> None:
    """Refuse, and do not pick: the score of the best of several runs would pass for that of any."""
    if (kind := holds(path)) is None or (path / "config.yaml").exists():
        return
    runs = sorted(filter(holds_run, path.glob("seed*" if kind == "seeds" else "trial_*")))
    if not runs:
        raise CheckpointError(f"{path} holds {kind}, but no run. Wait until one has begun, or name another folder.")
    best = _best_trial(path, runs)
    example = f"the best is {shell_word(best)}" if best else f"the first is {shell_word(runs[0])}"
    raise CheckpointError(f"{path} holds {kind}. Name one of its runs: {example}")


def config_source(name: str) -> str:
    """Return the saved config of the run `name`, or else `name`. A shipped name wins, as it does for `train`."""
    if name in default_configs() | shipped_configs():
        return name
    require_one_run(Path(name))
    saved = Path(name, "config.yaml")
    is_run = os.path.isfile(saved)  # noqa: PTH113 (pathlib raises for a name that is too long)
    return str(saved) if is_run else name


def version_to_keep(folder: Path, config: str, overrides: Sequence[str]) -> list[str]:
    """Return the override that gives further runs the defaults of those in `folder`, if the file names no version."""
    run = next(filter(holds_run, sorted([*folder.glob("seed*"), *folder.glob("trial_*")])), None)
    if run is None or "version" in map(override_key, overrides):
        return []
    if read_file(run / "config.yaml")[0].get("version") != 1:
        return []
    given = open_source(config)
    return ["version=1"] if given.choices is None and "version" not in given.main else []


def _best_trial(sweep: Path, runs: list[Path]) -> Path | None:
    if not (sweep / BEST).is_file():
        return None
    best = settings_of(read_file(sweep / BEST)[0])
    complete = (run for run in runs if result_of(run) is not None)
    return next((run for run in complete if not differing_keys([best, read_run(run).settings])), None)
