"""Scoring a finished run, `random` or a function, for `ding-like eval`."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import cast

from ding_like.config.run_folder.finding import run_config
from ding_like.recipes.base import Report, recipe_for
from ding_like.recipes.trained import players
from ding_like.tools.video import RecordedEnvs
from ding_like.tools.video_file import VideoFile
from ding_like.utils.errors import ConfigError


def score(
    name: str,
    overrides: Sequence[str],
    episodes: int | None,
    seed: int,
    video: Path | None,
    force: bool,
    baseline: str | None,
    sample: bool,
    env_from: str | None,
    faces: str | None,
) -> Report:
    if not players.is_untrained(name):
        recipe = recipe_for(run_config(Path(name)))
        options = {"--video": video, "--baseline": baseline, "--sample": sample, "--env": env_from}
        if not (given := [option for option, value in options.items() if value]):
            return recipe.score(Path(name), episodes, seed, overrides)
        if "video" not in recipe.supports:
            raise ConfigError(f"{recipe.title} has no env to {'record' if video else 'play'}. Leave out {given[0]}.")
    setup = players.Setup(env_from, faces)
    play = partial(players.score, name, episodes, seed, overrides, baseline, not sample)
    if video is None:
        return Report(*play(setup))
    with VideoFile(video, force) as file:
        figures, text = play(setup._replace(open_envs=cast(players.OpenEnvs, partial(RecordedEnvs, video=file))))
    text += f"\nWrote {file.frames:,} frames to {video}"
    return Report(figures | {"video": str(video), "frames": file.frames}, text)
