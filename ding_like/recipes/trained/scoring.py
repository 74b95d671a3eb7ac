"""Scoring an actor, and a baseline beside it, on episodes that neither training nor its evaluations have seen."""

from contextlib import AbstractContextManager
from dataclasses import replace
from functools import partial

import numpy as np

from ding_like.config.schema.measures import SUCCESS
from ding_like.envs import VecEnv
from ding_like.executor.c.toolchain import find_compiler
from ding_like.executor.compiled import CompiledExecutor
from ding_like.recipes.trained.acting import Acting, Actor, acting, actor_name, checked_actor
from ding_like.recipes.trained.scores import Scores
from ding_like.rollout import evaluate
from ding_like.rollout.evaluation import is_worth_compiling
from ding_like.utils.errors import ConfigError
from ding_like.utils.streams import derive_seed, random_stream
from ding_like.utils.tree import tree_leaves

Starts = list[list[bytes]]
"""For each env, the first observation of each episode that it played."""


def play(
    actor: Actor,
    env: VecEnv,
    episodes: int = 10,
    seed: int = 0,
    step_cap: int = 10_000,
    baseline: Actor | None = None,
    deterministic: bool = True,
    *,
    baseline_env: VecEnv | None = None,
    may_compile: bool = True,
) -> Scores:
    """Play `episodes` episodes, which `seed` and the number of envs pick. The envs are seeded here, and stay open.

    Args:
        step_cap: Where episodes are cut if the envs declare no time limit.
        baseline: A second actor, which plays the same episodes.
        deterministic: If false, a policy draws its actions as at the end of training.
        baseline_env: New envs for the baseline. Without them, an env that counts its resets gives it other episodes.
    """
    if isinstance(episodes, bool) or not isinstance(episodes, int | np.integer) or episodes < 1:
        raise ConfigError(f"episodes must be a whole number from 1 up, not {episodes!r}.")

    def play_in(envs: VecEnv, player: Actor) -> tuple[Scores, Starts | None]:
        with seeded_acting(player, envs, episodes, seed, may_compile, deterministic) as ready:
            starts: Starts = [[] for _ in range(envs.env_num)]
            choose = partial(_note_starts, envs, ready, starts)
            result = evaluate(envs, ready.act, episodes, step_cap, derive_seed(seed, "scoring", "globals"), choose)
        is_whole = sum(map(len, starts)) == episodes  # Not if each life of an episode has counted as a start.
        scores = Scores.of(result.episodes, result.cut, actor_name(player), result.replaced)
        return scores, starts if is_whole else None

    if baseline is None:
        return play_in(env, actor)[0]
    checked_actor(baseline)  # Before the first actor's episodes, which may take long.
    other_env = env if baseline_env is None else baseline_env
    (ours, our_starts), (theirs, their_starts) = play_in(env, actor), play_in(other_env, baseline)
    can_tell = our_starts and their_starts and env.description["wrappers"] == other_env.description["wrappers"]
    theirs = replace(theirs, name="baseline") if theirs.name == ours.name else theirs
    if SUCCESS in {*ours.measures, *theirs.measures}:  # Some envs speak only of successes.
        none = {SUCCESS: np.zeros(episodes)}
        ours, theirs = (replace(each, measures={**each.measures, **none, **each.measures}) for each in (ours, theirs))
    return replace(ours, baseline=theirs, same_starts=not can_tell or our_starts == their_starts)


def seeded_acting(
    actor: Actor, env: VecEnv, episodes: int, seed: int, may_compile: bool, deterministic: bool = True
) -> AbstractContextManager[Acting]:
    """Seed the envs and the actor. A policy is compiled if that pays for so many episodes, and can be done."""
    env.seed(derive_seed(seed, "scoring", "envs"))
    compiles = may_compile and is_worth_compiling(env, episodes) and find_compiler()
    rng = random_stream(seed, "scoring", "actions")
    return acting(actor, env, rng, CompiledExecutor() if compiles else None, deterministic)


def _note_starts(env: VecEnv, ready: Acting, starts: Starts, waiting: np.ndarray) -> np.ndarray:
    """Return the envs that play now, and note how episodes begin: an env that ignores its seed repeats none."""
    playing = waiting if ready.take_turn is None else ready.take_turn(waiting)
    for index in np.flatnonzero(playing & (env.episode_steps == 0)):
        starts[index].append(b"".join(leaf[index].tobytes() for leaf in tree_leaves(env.observations)))
    return playing
