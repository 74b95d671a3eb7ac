"""The one loop that acts, steps and records."""

from collections.abc import Callable, Sequence
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np

from ding_like.utils.batch import Batch
from ding_like.utils.errors import PipelineError
from ding_like.utils.stopwatch import SECONDS
from ding_like.utils.tree import Tree, tree_map

_STEPS_AT_ONCE = 4096


class Rollout(NamedTuple):
    batch: Batch
    """`steps` rows of the first env in time order, then those of the second, and so on."""
    endings: list[tuple[int, Any]]
    """Each episode that ended, with the number of transitions that this rollout had made by then."""
    last_obs: Tree
    last_output: dict[str, Any]


def roll_out(
    env: Any,
    act: Callable[[Tree], dict[str, Any]],
    steps: int,
    recorded: Sequence[str],
    forget: Callable[[list[int]], None] | None = None,
) -> Rollout:
    """Step all of a manager's envs `steps` times, recording the transitions and the `recorded` outputs of `act`.

    `forget([index])` is called as soon as that env's episode ends, before the next action.
    """
    count, rows, endings, seconds = env.env_num, [], [], 0.0
    for time in range(steps):
        obs = env.observations
        output = act(obs)
        row = {"obs": obs, "env_data_id": env.episode_ids.copy(), "episode_step": env.episode_steps.copy()}
        for key in recorded:
            row[key] = output[key]
        start = perf_counter()
        row["next_obs"], row["reward"], row["terminated"], row["truncated"], ended = env.advance(output["action"])
        seconds += perf_counter() - start
        for episode in ended:
            endings.append((time * count + episode.env + 1, episode))
            if forget is not None:
                forget([episode.env])
        rows.append(row)
    SECONDS["envs"] += seconds
    if steps > 1:
        return Rollout(Batch.wrap(tree_map(_column, *rows)), endings, obs, output)
    for key in ("obs", "next_obs", *recorded):  # The manager and the context go on using these.
        column = row[key]
        row[key] = column.copy() if type(column) is np.ndarray else tree_map(np.ndarray.copy, column)
    return Rollout(Batch.wrap(row), endings, obs, output)


def _column(*steps: np.ndarray) -> np.ndarray:
    """Join arrays [N, ...], one for each step, into [N * T, ...]."""
    if np.may_share_memory(steps[0], steps[-1]):
        raise PipelineError("The policy's explore returned the same array twice. Return a new one at each call.")
    count, *shape = steps[0].shape
    return np.concatenate(steps).reshape(len(steps), count, *shape).swapaxes(0, 1).reshape(count * len(steps), *shape)


def spans(steps: int) -> list[int]:
    """Split a long rollout into calls of `roll_out`, which holds an array for each step until it joins them."""
    return [min(_STEPS_AT_ONCE, steps - start) for start in range(0, steps, _STEPS_AT_ONCE)]
