"""Laying a collection out for GAE, in shapes that stay the same from one collection to the next."""

import numpy as np
import torch
from torch import Tensor

from ding_like.utils.batch import Batch
from ding_like.utils.gaps import mark_gaps
from ding_like.utils.tree import Columns, Tree, to_arrays, tree_leaves, tree_map

_FEWEST_FINALS = 32


def run_ends(arrays: Columns) -> np.ndarray:
    """Rows may have been dropped or shuffled since `traj_flag` was set, and no sum may cross such a gap."""
    ends: np.ndarray = arrays["traj_flag"].astype(bool)
    mark_gaps(ends[:-1], arrays)
    return ends


def leads_elsewhere(obs: Tree, next_obs: Tree) -> np.ndarray:
    """Mark the rows whose `next_obs` is not the next row's `obs`. The first row counts as following the last."""
    leaves = tree_leaves(tree_map(_differs_from_next, obs, next_obs))
    return leaves[0] if len(leaves) == 1 else np.logical_or.reduce(leaves)


def _differs_from_next(obs: np.ndarray | Tensor, next_obs: np.ndarray | Tensor) -> np.ndarray:
    if isinstance(obs, Tensor):
        following = torch.as_tensor(next_obs, device=obs.device)
        return to_arrays((obs.roll(-1, 0) != following).reshape(len(obs), -1).any(1))
    return (np.concatenate([obs[1:], obs[:1]]) != to_arrays(next_obs)).reshape(len(obs), -1).any(1)


def traced_size(rows: int, usual: int) -> int | None:
    """Return the rows to fill a collection up to, so that its sizes cost few compilations. None if it is far off."""
    sizes = (usual, usual + usual // 4, 2 * usual) if 2 * rows > usual else ()
    return next((size for size in sizes if rows <= size), None)


def filled_up(batch: Batch, size: int) -> Batch:
    """Repeat the first rows after the last, as runs of their own."""
    rows = np.arange(size) % len(batch)
    arrays = tree_map(lambda column: column[rows], batch.arrays)
    if "traj_flag" in arrays:
        arrays["traj_flag"][len(batch) - 1] = True
    return Batch.wrap(arrays)


def final_rows(is_final: np.ndarray, fixed: bool) -> tuple[np.ndarray, np.ndarray]:
    """Return the rows whose `next_obs` needs a value of its own, and where each row finds its next value.

    That is a place among the values of all `obs`, followed by those. If `fixed`, rows repeat up to a usual number.
    """
    rows, count = np.flatnonzero(is_final), len(is_final)
    successor = np.arange(1, count + 1)
    successor[-1], successor[rows] = 0, np.arange(count, count + len(rows))
    width = max(_FEWEST_FINALS, count // 16) if fixed else max(len(rows), 1)
    while width < len(rows):
        width *= 4
    final = np.zeros(min(width, count), np.int64)
    final[: len(rows)] = rows
    return final, successor
