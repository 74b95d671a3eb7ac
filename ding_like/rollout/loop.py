"""The one loop that acts, steps and records."""

from collections.abc import Callable, Sequence
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np

from ding_like.envs import VecEnv
from ding_like.executor.c import extension
from ding_like.rollout.losses import LostSteps
from ding_like.utils.batch import Batch
from ding_like.utils.stopwatch import SECONDS, clock
from ding_like.utils.tree import ArrayTree, tree_map

_OUTCOMES = ("next_obs", "reward", "terminated", "truncated")


class Rollout(NamedTuple):
    batch: Batch
    """`steps` rows of the first env in time order, then those of the second, and so on."""
    endings: list[tuple[int, Any]]
    """Each episode that ended, with the number of transitions that this rollout had made by then."""
    last_obs: ArrayTree
    last_output: dict[str, Any]
    last_rows: list[int] | None = None
    """Set if faults have cost rows: the last row of each env that has any left."""


def roll_out(
    env: VecEnv,
    act: Callable[[ArrayTree], dict[str, Any]],
    steps: int,
    recorded: Sequence[str],
    forget: Callable[[list[int]], None] | None = None,
) -> Rollout:
    """Step all of a manager's envs `steps` times, recording the transitions and the `recorded` outputs of `act`.

    The manager's `extras` become columns too. `forget([index])` is called as soon as that env's episode ends,
    before the next action. A step at which an env failed has no row, and the row before it is `truncated`.
    """
    count, first_steps, endings, seconds = env.env_num, env.episode_steps, [], 0.0
    chosen: tuple[Any, ...] = ()
    outcomes: tuple[Any, ...] = ()
    put, began, acting, extras = extension.put_rows, clock(), SECONDS["acting"], env.extras
    losses = LostSteps(env, steps, forget) if env.faults.limit else None
    advance = (losses or env).advance
    for time in range(steps):
        obs = env.observations
        output = act(obs)
        rows = (obs, env.episode_ids, *map(output.__getitem__, recorded))
        if not put(chosen, rows, time, steps, count):
            chosen = _with_rows(chosen, rows, time, steps)
        start = perf_counter()
        step = advance(output["action"])
        seconds += perf_counter() - start
        rows = (*step[:4], *map(step.extras.__getitem__, extras)) if extras else step[:4]
        if not put(outcomes, rows, time, steps, count):
            outcomes = _with_rows(outcomes, rows, time, steps)
        for episode in step.episodes:
            endings.append((time * count + episode.env + 1, episode))
            if forget is not None:
                forget([episode.env])
    SECONDS["envs"] += seconds
    SECONDS["acting"] = acting + clock() - began - seconds
    observed, ids, *outputs = chosen
    in_episode = first_steps.copy() if steps == 1 else _episode_steps(ids.reshape(count, steps), first_steps).ravel()
    columns = {"obs": observed, "env_data_id": ids, "episode_step": in_episode}
    columns.update(zip((*recorded, *_OUTCOMES, *extras), (*outputs, *outcomes), strict=True))
    if losses is not None and losses.mask.any():
        endings = [(losses.made_by(tried), episode) for tried, episode in endings]
        return Rollout(losses.remove_from(Batch.wrap(columns)), endings, obs, output, losses.last_rows())
    return Rollout(Batch.wrap(columns), endings, obs, output)


def roll_out_rows(
    env: VecEnv,
    act: Callable[[ArrayTree], dict[str, Any]],
    rows: int,
    recorded: Sequence[str],
    forget: Callable[[list[int]], None] | None = None,
) -> Batch:
    """Return exactly `rows` transitions, however many steps are lost to faults."""
    pieces = []
    while rows > 0:
        piece = roll_out(env, act, max(rows // env.env_num, 1), recorded, forget).batch
        pieces.append(piece if len(piece) <= rows else piece[np.arange(rows)])
        rows -= len(piece)
    return pieces[0] if len(pieces) == 1 else Batch.concatenate(pieces)


def _with_rows(columns: tuple[Any, ...], rows: tuple[Any, ...], time: int, steps: int) -> tuple[Any, ...]:
    """Copy one step's trees [N, ...] into trees [N * T, ...], which the first step makes."""
    if not time:
        return tuple([_begin_column(tree, steps) for tree in rows])
    for column, tree in zip(columns, rows, strict=True):
        tree_map(lambda to, leaf: np.copyto(to[time::steps], leaf), column, tree)
    return columns


def _begin_column(tree: ArrayTree, steps: int) -> ArrayTree:
    if isinstance(tree, dict):
        return {key: _begin_column(branch, steps) for key, branch in tree.items()}
    if steps == 1:
        return tree.copy()
    column = np.empty((len(tree) * steps, *tree.shape[1:]), tree.dtype)
    column[::steps] = tree
    return column


def _episode_steps(ids: np.ndarray, first_steps: np.ndarray) -> np.ndarray:
    """Return each row's step in its episode, [N, T], from the ids [N, T]: a new id begins at 0."""
    times = np.arange(ids.shape[1], dtype=np.int32)
    is_new = np.diff(ids, prepend=ids[:, :1]) != 0
    return times - np.maximum.accumulate(np.where(is_new, times, -first_steps[:, None]), 1)
