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
    count, first_steps, rows, endings, seconds = env.env_num, env.episode_steps, [], [], 0.0
    for time in range(steps):
        obs = env.observations
        output = act(obs)
        ids, start = env.episode_ids, perf_counter()
        next_obs, reward, terminated, truncated, ended = env.advance(output["action"])
        seconds += perf_counter() - start
        for episode in ended:
            endings.append((time * count + episode.env + 1, episode))
            if forget is not None:
                forget([episode.env])
        if steps > 1:
            rows.append((obs, ids, next_obs, reward, terminated, truncated, *map(output.__getitem__, recorded)))
    SECONDS["envs"] += seconds
    if steps > 1:
        return Rollout(Batch.wrap(_columns(rows, recorded, first_steps)), endings, obs, output)
    # Replay algorithms collect a single step again and again. The manager and the context go on using what is copied.
    columns = {"obs": _copy(obs), "env_data_id": ids.copy(), "episode_step": first_steps.copy()}
    for key in recorded:
        columns[key] = _copy(output[key])
    columns["next_obs"], columns["reward"] = _copy(next_obs), reward
    columns["terminated"], columns["truncated"] = terminated, truncated
    return Rollout(Batch.wrap(columns), endings, obs, output)


def _copy(tree: Tree) -> Tree:
    return tree.copy() if type(tree) is np.ndarray else tree_map(np.ndarray.copy, tree)


def _columns(rows: list[tuple[Tree, ...]], recorded: Sequence[str], first_steps: np.ndarray) -> dict[str, Tree]:
    obs, ids, *rest = zip(*rows, strict=True)
    next_obs, reward, terminated, truncated, *outputs = rest
    for output in outputs:
        tree_map(_require_distinct, output[0], output[-1])
    by_env = np.array(ids).T
    columns = {"obs": tree_map(_column, *obs), "env_data_id": by_env.ravel()}
    columns["episode_step"] = _episode_steps(by_env, first_steps).ravel()
    names = (*recorded, "next_obs", "reward", "terminated", "truncated")
    for name, trees in zip(names, (*outputs, next_obs, reward, terminated, truncated), strict=True):
        columns[name] = tree_map(_column, *trees)
    return columns


def _require_distinct(first: np.ndarray, last: np.ndarray) -> None:
    if np.may_share_memory(first, last):
        raise PipelineError("The policy's explore returned the same array twice. Return a new one at each call.")


def _column(*steps: np.ndarray) -> np.ndarray:
    """Join arrays [N, ...], one for each step, into [N * T, ...]."""
    count, *shape = steps[0].shape
    if not shape:
        return np.array(steps).T.ravel()
    return np.concatenate(steps, 1).reshape(count * len(steps), *shape)


def _episode_steps(ids: np.ndarray, first_steps: np.ndarray) -> np.ndarray:
    """Return each row's step in its episode, [N, T], from the ids [N, T]: a new id begins at 0."""
    times = np.arange(ids.shape[1], dtype=np.int32)
    is_new = np.diff(ids, prepend=ids[:, :1]) != 0
    return times - np.maximum.accumulate(np.where(is_new, times, -first_steps[:, None]), 1)


def spans(steps: int) -> list[int]:
    """Split a long rollout into calls of `roll_out`, which holds an array for each step until it joins them."""
    return [min(_STEPS_AT_ONCE, steps - start) for start in range(0, steps, _STEPS_AT_ONCE)]
