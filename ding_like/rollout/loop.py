"""The one loop that acts, steps and records."""

from collections.abc import Callable, Sequence
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np

from ding_like.utils.batch import Batch
from ding_like.utils.stopwatch import SECONDS
from ding_like.utils.tree import Tree, tree_map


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
    count = env.env_num
    columns: dict[str, Tree] = {}
    endings = []
    for time in range(steps):
        obs = env.observations
        output = act(obs)
        row = {"obs": obs, "env_data_id": env.episode_ids.copy(), "episode_step": env.episode_steps.copy()}
        for key in recorded:
            row[key] = output[key]
        start = perf_counter()
        row["next_obs"], row["reward"], row["terminated"], row["truncated"], ended = env.advance(output["action"])
        SECONDS["envs"] += perf_counter() - start
        for episode in ended:
            endings.append((time * count + episode.env + 1, episode))
            if forget is not None:
                forget([episode.env])
        if steps == 1:
            return Rollout(Batch.wrap(tree_map(np.ndarray.copy, row)), endings, obs, output)
        if time == 0:
            columns = tree_map(lambda leaf: np.empty((count, steps, *leaf.shape[1:]), leaf.dtype), row)
        _record(columns, row, time)
    flat = tree_map(lambda column: column.reshape(count * steps, *column.shape[2:]), columns)
    return Rollout(Batch.wrap(flat), endings, obs, output)


def _record(columns: dict[str, Tree], row: dict[str, Tree], time: int) -> None:
    for key, value in row.items():
        if isinstance(value, dict):
            _record(columns[key], value, time)
        else:
            columns[key][:, time] = value
