"""Small inputs for the buffer's tests."""

import numpy as np

from ding_like.data import DequeBuffer
from ding_like.data.buffer.middleware import PriorityExperienceReplay
from ding_like.utils import Batch
from ding_like.utils.tree import tree_leaves, tree_map


def episode(rewards, end=None, env=0, first_step=0):
    """Return steps of a counter env whose observation is 100 * env + step. `end` names the last row's flag."""
    count = len(rewards)
    steps = np.arange(first_step, first_step + count, dtype=np.int32)
    obs = (100 * env + steps).astype(np.float32)[:, None]
    batch = Batch(
        obs=obs,
        next_obs=obs + 1,
        action=np.zeros(count, np.int64),
        reward=np.array(rewards, np.float32),
        terminated=np.zeros(count, bool),
        truncated=np.zeros(count, bool),
        env_data_id=np.full(count, env, np.int64),
        episode_step=steps,
        collect_train_iter=np.zeros(count, np.int64),
    )
    if end:
        batch.arrays[end][-1] = True
    return batch


def filled(size, *batches, priorities=None, alpha=1.0, beta=1.0, anneal=0):
    """Return a buffer after some pushes. It is prioritised if `priorities`, for its first rows, is not None."""
    buffer = DequeBuffer(size)
    if priorities is not None:
        buffer.use(PriorityExperienceReplay(buffer, True, alpha, beta, anneal))
    for batch in batches:
        buffer.push(batch)
    if priorities is not None:
        buffer.update_priorities(np.arange(len(priorities)), priorities)
    return buffer


def every_row(buffer, **options):
    """Draw until each row has come up, and return the columns with one of each, oldest first."""
    drawn = buffer.draw(300 * len(buffer), np.random.default_rng(0), **options)
    _, first = np.unique(drawn.arrays["index"], return_index=True)
    assert len(first) == len(buffer)
    return drawn[first].arrays


def assert_same(left, right):
    def layout(leaf):
        return leaf.dtype, leaf.shape

    assert tree_map(layout, left) == tree_map(layout, right)
    assert all(tree_leaves(tree_map(lambda a, b: a.tobytes() == b.tobytes(), left, right)))
