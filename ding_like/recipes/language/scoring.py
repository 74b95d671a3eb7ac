"""Scoring a language model's run, for `ding-like eval`."""

import logging
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from ding_like import llm
from ding_like.config import load_config
from ding_like.config.files.overrides import override_key
from ding_like.config.kinds.language import changed_split, keep_stored_reading
from ding_like.config.run_folder.finding import run_config
from ding_like.config.tree import CompleteConfig
from ding_like.paths import anchored
from ding_like.recipes.language.algorithm import build_algorithm
from ding_like.recipes.language.split import (
    Split,
    read_items,
    require_same_file,
    without_learned,
)
from ding_like.utils.errors import CheckpointError, ConfigError, DataError
from ding_like.utils.streams import derive_seed

logger = logging.getLogger("ding_like")

_NOTHING_TO_SCORE = "eval needs a scorer and prompts. Give env.scorer=... and env.eval_prompts=FILE."


def score_run(run: Path, episodes: int | None, seed: int, overrides: Sequence[str]) -> dict[str, Any]:
    """Evaluate the model that the run began with, and its best one, on the same prompts."""
    for override in overrides:
        if not override.strip().startswith(("env.", "data.", "policy.collect.", "policy.cuda", "runtime.threads")):
            raise ConfigError(f"eval takes settings under env, data and policy.collect for this run, not '{override}'.")
    run = anchored(shown := run)
    cfg, saved = load_config(run / "config.yaml", overrides), run_config(run)
    keep_stored_reading(cfg, saved)
    if key := changed_split(saved, cfg):
        raise ConfigError(
            f"With another {key}, eval could score prompts that the run learned from. For fewer of the held-out ones, "
            "give --episodes; for others, env.eval_prompts=FILE."
        )
    if (folder := next((path for name in ("best", "final") if (path := run / "ckpt" / name).is_dir()), None)) is None:
        raise CheckpointError(f"{run} has neither ckpt/best nor ckpt/final. Resume it first.")
    if not cfg.env.scorer:
        raise ConfigError(_NOTHING_TO_SCORE)
    is_named = "env.eval_prompts" in map(override_key, overrides) or cfg.env.eval_prompts == cfg.env.prompts
    problem = build_algorithm(cfg).problem
    prompts, seed = _prompts_to_score(run, cfg, problem, is_named)[:episodes], derive_seed(seed, "scoring", "texts")
    start = llm.evaluate_prompts(problem, prompts, seed)
    problem.load_pretrained(folder)
    return llm.evaluate_prompts(problem, prompts, seed) | {
        "start": start,
        "checkpoint": str(shown / "ckpt" / folder.name),
    }


def _prompts_to_score(run: Path, cfg: CompleteConfig, problem: llm.HFProblem, is_named: bool) -> list[str]:
    """Return those that the run did not learn from, or all of a file that `is_named` for this very purpose."""
    path, split = cfg.env.eval_prompts, Split.of_run(run)
    prompts = llm.read_prompts(path, cfg.data.ignore_keys) if path else []
    if path and is_named:
        if split and (learned := len(prompts) - len(split.unseen(prompts))):
            logger.warning("The run learned from %d of the %d prompts of %s.", learned, len(prompts), path)
        return prompts
    if split is None and path:
        split = Split()
        with suppress(DataError):  # The file that it learned from may be gone, and is not what is scored.
            split.divide(read_items(cfg), cfg.env)
    elif split is None:
        split = Split.drawn(items := read_items(cfg), cfg.env)
        if split.held_out:
            require_same_file(run, cfg, split.divide(items, cfg.env)[0], problem)
    if path and not split.unseen(prompts):
        raise ConfigError(
            f"The run learned from every prompt of {path}. Give the file to score as env.eval_prompts=FILE."
        )
    if not (prompts := without_learned(split, prompts, path) if path else split.unseen(split.held_out)):
        raise ConfigError(_NOTHING_TO_SCORE)
    return prompts


def describe(result: dict[str, Any]) -> str:
    start, lines = result["start"], [f"{result['checkpoint']} on {len(result['samples'])} prompts, and at the start:"]
    lines += [
        f"  {key:<17}{result[key]:8.3f}{start[key]:8.3f}"
        for key in ("score", "reward", "kl", "words", "distinct_bigrams")
    ]
    # As reprs, so that a generated escape code is shown and not obeyed.
    lines += [f"{each['prompt']!r} -> {each['continuation']!r}" for each in result["samples"][:3]]
    return "\n".join(lines)
