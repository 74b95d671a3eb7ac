"""Scoring an actor in envs that the caller gives."""

import os
from collections.abc import Mapping
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any, cast

import torch

from ding_like.config.checks.env import check_env
from ding_like.config.keys import SchemaKeys
from ding_like.config.kinds.offline import names_an_env
from ding_like.config.problems import Problems
from ding_like.config.tree import merge
from ding_like.envs import VecEnv
from ding_like.envs.core.settings import section_for
from ding_like.policy import Policy
from ding_like.recipes.given_envs import GivenEnvs
from ding_like.recipes.trained.acting import RANDOM, Actor
from ding_like.recipes.trained.rewrapping import section_for_function, section_like
from ding_like.recipes.trained.scores import Scores
from ding_like.recipes.trained.scoring import play
from ding_like.recipes.trained.wrappers import split_entries
from ding_like.utils.errors import ConfigError
from ding_like.utils.streams import isolated_randomness

DEFAULT_SECTION = {"evaluator_env_num": 5}
"""As an agent has by default, so that a function scored alone plays the same episodes."""


def scoring_section(
    base: Mapping[str, Any], envs: GivenEnvs, kwargs: object, info_keys: object, max_faults: int | None
) -> dict[str, Any]:
    """Return a complete env section: `base`, which names `envs`, with the caller's own keys laid over it."""
    manager = None if max_faults is None else {"max_faults": max_faults}
    own = {"kwargs": kwargs, "info_keys": info_keys, "manager": manager}
    problems = Problems()
    given = {key: value for key, value in own.items() if value is not None}
    section = merge(dict(section_for(base, "evaluator")), given)
    checked = check_env(section, dict(base), SchemaKeys(), problems)
    problems.raise_any()
    assert checked is not None
    if envs.source is None and not names_an_env(checked):
        raise ConfigError("The agent's run names no env. Give one, as in evaluate(make_env).")
    return checked


def score(
    actor: Actor,
    envs: GivenEnvs,
    section: dict[str, Any],
    episodes: int,
    *,
    seed: int,
    baseline: Actor | None,
    video: str | os.PathLike[str] | None,
    force: bool,
    deterministic: bool = True,
    faces: str | None = None,
    may_compile: bool = True,
    threads: int = 1,
    baseline_section: Mapping[str, Any] | None = None,
) -> Scores:
    """`baseline_section` is the env section of a baseline that is an agent, which plays behind its own wrappers."""
    if isinstance(episodes, int) and episodes >= 1 and not envs.fixes_count("evaluator"):
        section["evaluator_env_num"] = min(section["evaluator_env_num"], episodes)

    def section_of(player: Actor) -> dict[str, Any]:
        """A function is written for the env as it was given, so only wrappers that a config adds are in doubt."""
        is_function = not isinstance(player, Policy) and player != RANDOM
        in_doubt = is_function and split_entries(section)[1]
        return section_for_function(section, faces, envs.manager, 'faces="{}"') if in_doubt else section

    with isolated_randomness(), ExitStack() as cleanup:
        cleanup.callback(torch.set_num_threads, torch.get_num_threads())
        torch.set_num_threads(threads)  # For a small network, more are slower.
        open_envs = partial(envs.manager, role="evaluator")
        if video is not None:
            from ding_like.tools.video import RecordedEnvs
            from ding_like.tools.video_file import VideoFile

            file = cleanup.enter_context(VideoFile(Path(video), force))
            first = cast(VecEnv, RecordedEnvs(section_of(actor), file, envs))
        else:
            first = open_envs(section_of(actor))
        cleanup.callback(first.release)
        second = None
        if baseline is not None:
            theirs = section_like(section, baseline_section, envs.manager) if baseline_section else section_of(baseline)
            second = open_envs(theirs)
            cleanup.callback(second.release)
        step_cap = section["max_eval_episode_steps"]
        return play(
            actor,
            first,
            episodes,
            seed,
            step_cap,
            baseline,
            deterministic,
            baseline_env=second,
            may_compile=may_compile,
        )
