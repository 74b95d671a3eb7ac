"""Scoring a finished run, for `ding-like eval`."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import cast

from ding_like.config.run_folder.finding import run_config
from ding_like.recipes.base import Report, recipe_for
from ding_like.recipes.trained import scoring
from ding_like.tools.video import RecordedEnvs
from ding_like.tools.video_file import VideoFile
from ding_like.utils.errors import ConfigError


def score(
    path: Path, episodes: int | None, seed: int, overrides: Sequence[str], video: Path | None, force: bool
) -> Report:
    recipe = recipe_for(run_config(path))
    if video is None:
        return recipe.score(path, episodes, seed, overrides)
    if "video" not in recipe.supports:
        raise ConfigError(f"{recipe.title} has no env to record. Leave out --video.")
    with VideoFile(video, force) as file:
        figures = scoring.score(
            path, episodes, seed, overrides, cast(scoring.OpenEnvs, partial(RecordedEnvs, video=file))
        )
    text = f"{scoring.describe(figures)}\nWrote {file.frames:,} frames to {video}"
    return Report(figures | {"video": str(video), "frames": file.frames}, text)
