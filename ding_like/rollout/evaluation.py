"""Playing a fixed number of episodes."""

import logging
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ding_like.envs import VecEnv
from ding_like.envs.core.measures import measure_columns
from ding_like.utils.streams import isolated_randomness
from ding_like.utils.tree import Tree

WORTH_COMPILING = 4000
"""Fewer calls of `greedy` than this take less time eagerly than compiling it does."""


@dataclass
class Evaluation:
    """What `Evaluator.evaluate` returns. Give the `episodes` that were played, or else a `score`."""

    episodes: list[Any] = field(default_factory=list)
    """The finished episodes, as an env manager reports them."""
    cut: int = 0
    """How many of the episodes were cut at the step cap."""
    output: dict[str, Any] = field(default_factory=dict)
    """What `act` returned last."""
    score: float | None = None
    """The result of an evaluation that plays no episodes. Higher is better."""
    figures: dict[str, Any] = field(default_factory=dict)
    """Further entries for `ctx.eval_output`. They are not logged."""
    faults: list[str] | None = None
    """A sentence for each fault that the envs have survived. None without `env.manager.max_faults`."""
    replaced: int = 0
    """How many episodes were played with another seed, because the env kept failing with their own."""

    @property
    def value(self) -> float:
        """The score, or else the mean return. Higher is better."""
        return float(self.returns.mean()) if self.score is None else self.score

    @property
    def returns(self) -> np.ndarray:
        return np.array([episode.return_ for episode in self.episodes])

    @property
    def measures(self) -> dict[str, np.ndarray]:
        """For each measure, one value for each episode. It is NaN for an episode in which the env never gave it."""
        return measure_columns([episode.measures for episode in self.episodes])


def is_worth_compiling(env: VecEnv, episodes: int, earlier_calls: int = 0) -> bool:
    """Whether to play these episodes with a compiled `greedy`, going by their time limit and by earlier evaluations."""
    return earlier_calls + -(-episodes // env.env_num) * (env.max_episode_steps or 0) >= WORTH_COMPILING


def evaluate(
    env: VecEnv,
    act: Callable[[Tree], dict[str, Any]],
    episodes: int,
    step_cap: int,
    seed: int,
    choose: Callable[[np.ndarray], np.ndarray] = np.asarray,
) -> Evaluation:
    """Play exactly `episodes` episodes, the same ones at each call, leaving the global generators as they were.

    Each env plays a share that is fixed beforehand: taking the first episodes to end would favour the short ones.
    `step_cap` applies to envs that declare no time limit; `seed` is for those that draw from the global generators.
    Of the envs that have episodes left, [N], `choose` returns those that play until the next episode ends.

    An episode that a fault ends does not count, and is played again.
    """
    shares = (episodes + np.arange(env.env_num)[::-1]) // env.env_num
    result, left, in_earlier_parts = Evaluation(), shares.copy(), np.zeros(env.env_num, np.int64)
    with isolated_randomness(seed):
        env.restart()
        cap = env.max_episode_steps or step_cap
        while (waiting := left > 0).any():
            active = choose(waiting)
            ids, steps, taken = env.episode_ids, env.episode_steps, 0
            room, ended = max(cap - int(steps.max()), 1), list[Any]()
            while taken < room and not ended and env.episode_ids is ids:  # Nothing below can change until then.
                result.output = act(env.observations)
                step = env.advance(result.output["action"], active)
                ended += step.episodes
                taken += 1
            over = env.episode_steps >= cap
            if env.episode_ids is not ids:  # An episode in parts, such as lives, may reach the cap in none of them.
                in_earlier_parts += (env.episode_ids != ids) * (steps + taken)
                in_earlier_parts[[*(episode.env for episode in ended), *step.abandoned]] = 0
                over |= in_earlier_parts >= max(cap, step_cap)
            ids = env.episode_ids
            for index in np.flatnonzero(over):
                in_earlier_parts[index] = 0
                if env.episode_ids[index] == ids[index]:  # Else a fault in the last cut has ended this one too.
                    ended.append(env.cut(int(index)))
                    result.cut += 1
            for episode in ended:
                left[episode.env] -= 1
            result.episodes += ended
    if env.faults.limit:
        _note_faults(result, env, shares)
    return result


def _note_faults(result: Evaluation, env: VecEnv, shares: np.ndarray) -> None:
    # The reset after an env's last episode begins one that is never played.
    swapped = sum(number < shares[index] for index, number in env.seeds.swaps)
    result.faults, result.replaced = env.faults.take_reports(), int(min(swapped + env.faults.unseeded, shares.sum()))
    if result.replaced:
        logging.getLogger("ding_like").warning(
            "%d of %d evaluation episodes were replaced by others, as the env failed in them. If the policy causes "
            "these faults, its score is biased.",
            *(result.replaced, len(result.episodes)),
        )
