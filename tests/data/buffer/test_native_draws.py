"""The compiled draw gives NumPy's batches, and leaves the stream where NumPy does."""

import copy
import gc
import weakref

import numpy as np
import pytest

from ding_like.data import DequeBuffer
from ding_like.data.buffer import native
from ding_like.utils import Batch
from ding_like.utils.tree import tree_leaves


def steps(rng, start, envs, nested):
    """One step of each env, in episodes of four steps."""
    obs = rng.random((envs, 3), np.float32)
    if nested:
        obs = {"a": obs, "b": {"c": rng.integers(9, size=(envs, 5), dtype=np.int8), "d": rng.random((envs, 2))}}
    ended, terminated = np.full(envs, start % 4 == 3), rng.random(envs) < 0.5
    return Batch(
        {"obs": obs, "action": rng.integers(3, size=envs), "next_obs": copy.deepcopy(obs)},
        reward=rng.normal(size=envs),
        terminated=ended & terminated,
        truncated=ended & ~terminated,
        env_data_id=start // 4 * envs + np.arange(envs),
        episode_step=np.full(envs, start % 4),
    )


@pytest.fixture
def native_draws(monkeypatch):
    made, draw = [], native.DrawPlan.draw
    monkeypatch.setattr(native.DrawPlan, "draw", lambda *given: made.append(1) or draw(*given))
    return made


def assert_same_batch(found, expected):
    assert list(found.arrays) == list(expected.arrays)
    for ours, theirs in zip(tree_leaves(found.arrays), tree_leaves(expected.arrays), strict=True):
        assert (ours.dtype, ours.shape, ours.tobytes()) == (theirs.dtype, theirs.shape, theirs.tobytes())


@pytest.mark.parametrize("seed", range(8))
def test_the_batches_are_numpys_as_the_ring_fills_wraps_and_is_replaced(seed, native_draws):
    rng, ours, theirs = (np.random.default_rng(seed) for _ in range(3))
    quick, plain, pairs = DequeBuffer(17), DequeBuffer(17), []
    quick.draw_natively()
    options = 1 + seed % 4, rng.uniform(0.5, 1), seed > 5
    for step in range(24):
        rows = steps(rng, step, 3, nested=seed % 2)
        for buffer in (quick, plain):
            if step == 15:
                buffer.clear()
            if step == 20:
                buffer.load_state_dict(copy.deepcopy(buffer.state_dict()))
            buffer.push(rows)
        pairs.append((quick.draw(9, ours, *options), plain.draw(9, theirs, *options)))
    for pair in pairs:  # Only now, as a later draw must not write into an earlier batch.
        assert_same_batch(*pair)
    assert len(native_draws) == 24 and ours.bit_generator.state == theirs.bit_generator.state


def filled():
    buffer, rng = DequeBuffer(20), np.random.default_rng(0)
    buffer.draw_natively()
    buffer.push(steps(rng, 0, 6, nested=False))
    buffer.draw(4, rng)
    return buffer, rng


def test_deleted_rows_are_never_drawn(native_draws):
    buffer, rng = filled()
    buffer.delete([0, 1, 2, 4])
    assert set(buffer.draw(4, rng).arrays["index"]) <= {3, 5} and len(native_draws) == 1


def test_a_copy_draws_its_own_rows_with_its_own_stream():
    buffer, rng = filled()
    twin, twins_rng = copy.deepcopy((buffer, rng))
    buffer._ring.columns["reward"][:] = 99
    before = rng.bit_generator.state
    assert (twin.draw(4, twins_rng).arrays["reward"] < 99).all() and rng.bit_generator.state == before


def test_clearing_still_frees_the_columns():
    buffer, _ = filled()
    column = weakref.ref(buffer._ring.columns["obs"])
    buffer.clear()
    gc.collect()
    assert column() is None


def test_without_a_compiler_numpy_draws(monkeypatch, native_draws):
    monkeypatch.setattr(native, "_routine", lambda: None)
    buffer, rng = filled()
    assert len(buffer.draw(4, rng)) == 4 and not native_draws
