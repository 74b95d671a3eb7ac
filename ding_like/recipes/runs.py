"""Checks of a run's folder before a run starts or resumes in it, and freeing it after a failed start."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from ding_like.config import load_config
from ding_like.config.checks.keywords import keyword_defaults
from ding_like.config.checks.model import keep_saved_encoder
from ding_like.config.checks.policy import stock_model
from ding_like.config.classes import find_policy
from ding_like.config.files.overrides import override_key
from ding_like.config.files.readers import read_file
from ding_like.config.files.saving import markers, to_plain, was_live
from ding_like.config.kinds import kind_of
from ding_like.config.kinds.language import changed_split
from ding_like.config.problems import show
from ding_like.config.run_folder.finding import nearest_neighbour
from ding_like.config.run_folder.folder import (
    CONFIG,
    LOCK,
    PROGRESS,
    REPORTS,
    file_in_the_way,
    holds_run,
    is_as_saved,
    resume_command,
    starter_of,
)
from ding_like.config.run_folder.stored_data import keep_saved_reading
from ding_like.config.tree import ABSENT, CompleteConfig, Key, copy_tree, dotted, lookup
from ding_like.framework.snapshot import snapshot_files
from ding_like.paths import anchored, from_here
from ding_like.policy.checkpoint import read_checkpoint
from ding_like.recipes.trained.saved_env import keep_unmasked
from ding_like.utils.errors import CheckpointError

logger = logging.getLogger("ding_like")


def require_unused(folder: str) -> None:
    if holds_run(folder):
        raise CheckpointError(
            f"{folder} already holds a run. Continue it with `{resume_command(folder)}`, or choose another folder "
            "with exp_name=..."
        )
    if name := file_in_the_way(folder):
        raise CheckpointError(
            f"A run in {folder} would overwrite the {name} there. Rename that file, or choose another folder "
            "with exp_name=..."
        )


def undo_start(folder: Path) -> None:
    """Free the folder of a new run that has recorded nothing, so that the corrected command may use it."""
    if any((folder / name).exists() for name in PROGRESS):
        return
    # `require_unused` found none of these, so the run wrote them.
    for path in (*snapshot_files(folder), *(folder / name for name in REPORTS)):
        path.unlink(missing_ok=True)
    with suppress(OSError):  # It holds something else.
        (folder / "snapshot").rmdir()
    if is_as_saved(folder / CONFIG):
        (folder / CONFIG).unlink()


def config_to_resume(run: Path, overrides: Sequence[str]) -> CompleteConfig:
    if not run.exists():
        raise CheckpointError(f"Cannot resume {run}: there is no such folder.{nearest_neighbour(run)}")
    if not (run / CONFIG).is_file():
        if (run / LOCK).exists() and not holds_run(run):
            raise CheckpointError(f"Cannot resume {run}: the run has saved nothing. Repeat the command that began it.")
        raise CheckpointError(f"Cannot resume {run}: it has no config.yaml. Name a run's folder, its exp_name.")
    if "exp_name" in map(override_key, overrides):
        raise CheckpointError("A run resumes in its own folder. To branch off, copy the folder and resume the copy.")
    if starter_of(run / CONFIG) == "script" and not holds_run(run):
        raise CheckpointError(f"Cannot resume {run}: its script stopped before the first snapshot. Run that again.")
    cfg = load_config(run / CONFIG, overrides)
    cfg.exp_name, cfg.runtime.resume = from_here(run), True
    keep_as_begun(cfg, model_is_given=False)
    return cfg


def keep_as_begun(cfg: CompleteConfig, model_is_given: bool) -> None:
    """Give a stored run's config what the run began with and that does not spell out, and refuse what cannot change."""
    keep_saved_encoder(cfg)
    keep_saved_reading(cfg)
    for path in sorted(anchored(cfg.exp_name).glob("ckpt/*.pth.tar")):
        with suppress(CheckpointError):  # A resume needs only the snapshot.
            keep_unmasked(cfg.env, read_checkpoint(path))
            break
    check_changes(cfg, model_is_given)  # Now, as a warm start would put its own model back over an override.


def check_changes(cfg: CompleteConfig, model_is_given: bool) -> None:
    """Before a resume, refuse another model or other held-out prompts. The run itself compares a given model."""
    if not (path := anchored(cfg.exp_name) / CONFIG).is_file() or not holds_run(cfg.exp_name):
        return
    saved, now = dict(read_file(path)[0]), to_plain(cfg)
    if any(lookup(saved, key) != lookup(now, key) for key in (("policy", "type"), ("env", "type"), ("env", "env_id"))):
        return  # The snapshot refuses that, which is the cause of any other change.
    stock = stock_model(find_policy(cfg), cfg) if kind_of(cfg).has_policy else None
    unset = {"policy": {"model": copy_tree(keyword_defaults(stock), keep_tuples=False) if stock else {}}}
    for key, old, new in () if model_is_given else _changes(saved, now, ("policy", "model"), unset):
        raise CheckpointError(
            f"The run began with {dotted(key)} {old}, and cannot resume with it {new}: its weights belong to that "
            "model. Leave the key as it was, or start a new run."
        )
    if split := changed_split(saved, now):
        raise CheckpointError(
            f"The run cannot resume with another {split}: that would mix the prompts that it learns from with those "
            "that score it. Leave the key as it was, or give env.eval_prompts=FILE."
        )


def _changes(saved: object, now: object, key: Key, unset: object) -> Iterator[tuple[Key, str, str]]:
    """Yield each setting under `key` that differs, with words for both values. `unset` has the defaults."""
    old, new, default = lookup(saved, key), lookup(now, key), lookup(unset, key)
    if isinstance(old, dict) and isinstance(new, dict):
        for name in old | new:
            yield from _changes(saved, now, (*key, name), unset)
    elif lookup(saved, key, default) != lookup(now, key, default) and not was_live(key, old):
        yield key, _state(old), _state(new)


def _state(value: object) -> str:
    return "unset" if value is ABSENT else f"set to {show(value)}"


def warn_of_live_objects(cfg: CompleteConfig) -> None:
    for key, name in markers(to_plain(cfg)).items():
        logger.warning(
            "%s is a live object (%s), which config.yaml and checkpoints cannot hold, so `resume` and `eval` cannot "
            "rebuild it. Name it as module:Name if the key allows that, or continue the run with this command and "
            "runtime.resume=true.",
            key,
            name,
        )
