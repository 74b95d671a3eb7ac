"""Run folders as the command line meets them: unused, to be resumed, or given up."""

import shlex
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ding_like.config import load_config
from ding_like.config.folder import holds_run
from ding_like.utils.errors import CheckpointError, did_you_mean


def resume_command(folder: str) -> str:
    return f"ding-like resume {shlex.quote(folder)}"


def require_unused(folder: str) -> None:
    if holds_run(folder):
        raise CheckpointError(
            f"{folder} already holds a run. Continue it with `{resume_command(folder)}`, or choose another folder "
            "with exp_name=..."
        )
    if Path(folder, "config.yaml").exists():
        raise CheckpointError(
            f"A run in {folder} would overwrite the config.yaml there. Rename that file, or choose another folder "
            "with exp_name=..."
        )


def undo_start(folder: Path) -> None:
    """Free the folder of a new run that has recorded nothing, so that the corrected command may use it."""
    if any((folder / name).exists() for name in ("metrics.jsonl", "ckpt", "result.json")):
        return
    shutil.rmtree(folder / "snapshot", ignore_errors=True)
    (folder / "config.yaml").unlink(missing_ok=True)


def config_to_resume(run: Path, overrides: Sequence[str]) -> Any:
    if not run.exists():
        raise CheckpointError(f"Cannot resume {run}: there is no such folder.{nearest_neighbour(run)}")
    if not (run / "config.yaml").is_file():
        raise CheckpointError(f"Cannot resume {run}: it has no config.yaml. Name a run's folder, its exp_name.")
    if any(override.partition("=")[0].strip() == "exp_name" for override in overrides):
        raise CheckpointError("A run resumes in its own folder. To branch off, copy the folder and resume the copy.")
    cfg = load_config(run / "config.yaml", overrides)
    cfg.exp_name, cfg.runtime.resume = str(run), True
    return cfg


def nearest_neighbour(path: Path) -> str:
    """Return a sentence that offers a run or a checkpoint in place of `path`, which does not exist."""
    beside = [each for each in path.parent.glob("*") if each.name.endswith(".pth.tar") or holds_run(each)]
    return did_you_mean(path, map(str, beside))
