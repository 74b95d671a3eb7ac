import logging
import tracemalloc

import numpy as np
import pytest

from ding_like.data import DequeBuffer
from ding_like.data.buffer import memory
from ding_like.utils import Batch, ConfigError
from tests.data.buffer.support import assert_same, episode, every_row, filled


def test_draws_are_fresh_copies_of_copies_in_their_raw_types():
    batch = episode([1, 2, 3])
    batch["obs"] = {"image": np.full((3, 2, 2), 255, np.uint8), "body": {"speed": np.arange(3.0)}}
    buffer, pushed = filled(5, batch), batch.copy().arrays
    batch.arrays["obs"]["image"][:] = 0
    drawn = buffer.draw(9, np.random.default_rng(0)).arrays
    assert drawn["obs"]["image"].flags.c_contiguous
    drawn["reward"][:] = 0
    assert_same(every_row(buffer, gamma=0.5), {**pushed, "discount": np.full(3, 0.5, "f"), "index": np.arange(3)})


def test_uniform_draws_cover_the_filled_part_evenly():
    index = filled(100, episode([0] * 4)).draw(40_000, np.random.default_rng(0)).arrays["index"]
    assert np.bincount(index) / 40_000 == pytest.approx([0.25] * 4, abs=0.01)


def test_capacity_counts_transitions_and_a_larger_push_keeps_the_newest():
    buffer = filled(100, [episode(range(60), env=env) for env in range(4)])
    assert len(buffer) == buffer.size == 100
    assert every_row(buffer)["obs"][:, 0].tolist() == [*range(220, 260), *range(300, 360)]


def test_push_takes_rows_lists_and_nothing():
    batch = episode([1, 2])
    batch["bonus"] = [0.5, 1.5]
    buffer = filled(9, batch, list(batch), [batch[:1], batch[1:]], batch[0], [], Batch())
    assert every_row(buffer)["bonus"].tolist() == [0.5, 1.5] * 3 + [0.5]
    with pytest.raises(TypeError, match="Cannot push a int"):
        buffer.push(3)


def test_the_order_of_columns_and_keys_does_not_matter():
    first, second = {"obs": {"a": [1], "b": [2]}, "x": [3], "y": [4]}, {"y": [8], "x": [7], "obs": {"b": [6], "a": [5]}}
    rows = every_row(filled(4, Batch(first), Batch(second)))
    assert [rows["obs"]["a"][1], rows["obs"]["b"][1], rows["x"][1], rows["y"][1]] == [5, 6, 7, 8]
    rows = every_row(filled(4, *[Batch(x=[1], y=[2])] * 2, *[Batch(y=[2], x=[1])] * 2))
    assert rows["x"].tolist() == [1] * 4


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"bonus": np.zeros(2)}, "add 'bonus'"),
        ({"action": None}, "lack 'action'"),
        ({"next_obs": np.zeros(2, "f")}, r"'next_obs' has shape \(2,\)"),
        ({"next_obs": np.zeros((1, 1), "f")}, r"'next_obs' has shape \(1, 1\)"),
        ({"next_obs": {"x": np.zeros((2, 1))}}, "'next_obs' must be an array"),
        ({"action": np.array([1.0, 0.5])}, "'action' is stored as int64"),
        ({"action": np.array([1.0, np.nan])}, "'action' is stored as int64"),
        ({"episode_step": np.array([0, 2**40])}, "'episode_step' is stored as int32"),
    ],
)
def test_rows_that_do_not_fit_are_refused_by_name_with_nothing_changed(change, message):
    buffer = filled(2, episode([1, 2]))
    before = every_row(buffer, nstep=2)
    columns = episode([7, 8], env=1).arrays | change
    with pytest.raises(ValueError, match=message):
        buffer.push(Batch.wrap({name: column for name, column in columns.items() if column is not None}))
    assert_same(every_row(buffer, nstep=2), before)


def test_whole_floats_in_an_integer_column_do_not_open_it_to_fractions():
    buffer = filled(4, Batch(x=[1]), Batch(x=[2.0]), Batch(x=[3.0]))
    with pytest.raises(ValueError, match="'x' is stored as int64"):
        buffer.push(Batch(x=[0.5]))


def test_nested_differences_are_named_by_path():
    buffer = filled(4, Batch(obs={"arm": {"angle": [1.0]}}))
    with pytest.raises(ValueError, match=r"lack 'obs\.arm\.angle' and add 'obs\.arm\.angel'"):
        buffer.push(Batch(obs={"arm": {"angel": [1.0]}}))
    with pytest.raises(ValueError, match="'obs' is stored as a dict"):
        buffer.push(Batch(obs=[1.0]))


@pytest.mark.parametrize(("name", "column"), [("note", ["text"]), ("discount", [0.5]), ("index", [3])])
def test_a_refused_first_push_fixes_no_columns(name, column):
    buffer = DequeBuffer(4)
    with pytest.raises(ValueError, match=f"'{name}'"):
        buffer.push(Batch({"obs": [1.0], name: column}))
    buffer.push(episode([1]))
    assert len(buffer) == 1


def test_rewards_are_flat_floats_whatever_the_first_one_was():
    reward = every_row(filled(4, {"reward": 0}, {"reward": 0.5}, {"reward": np.array([2.0])}))["reward"]
    assert (reward.tolist(), reward.dtype) == ([0, 0.5, 2], np.float32)


@pytest.mark.parametrize("size", [0, -1, 1.5, True, "10", None, float("inf"), float("nan")])
def test_bad_capacities_are_refused(size):
    with pytest.raises(ConfigError, match="replay_buffer_size"):
        DequeBuffer(size)


def test_bad_draws_are_refused():
    rng = np.random.default_rng(0)
    with pytest.raises(ValueError, match="empty"):
        DequeBuffer(1e3).draw(1, rng)
    with pytest.raises(ValueError, match="nstep must be 1 or more"):
        filled(2, episode([1])).draw(1, rng, nstep=0)
    with pytest.raises(ValueError, match="no column 'reward'"):
        filled(2, {"obs": 1}).draw(1, rng, nstep=2)


@pytest.fixture
def traced():
    tracemalloc.start()
    yield lambda: tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()


def test_byte_images_stay_bytes():
    images = np.random.default_rng(0).integers(256, size=(1000, 84, 84), dtype=np.uint8)
    buffer = filled(1000, Batch(obs=images, next_obs=images))
    assert 7_056_000 <= buffer.nbytes <= 1.05 * 7_056_000  # One copy, and the table that finds a frame again.
    obs = buffer.draw(2, np.random.default_rng(0)).arrays["obs"]
    assert (obs.dtype, obs.max()) == (np.uint8, 255)


@pytest.mark.parametrize("priorities", [None, []], ids=["uniform", "prioritised"])
def test_bookkeeping_takes_at_most_32_bytes_a_row(traced, priorities):
    size, raw = 100_000, 4 + 4 + 8 + 4 + 1 + 1
    rng = np.random.default_rng(0)
    filled(2, episode([1]))  # Imports and caches come first.
    before = traced()
    buffer = filled(size, priorities=priorities)
    for env in range(300):
        buffer.push(episode(np.ones(500), "terminated", env))
        buffer.update_priorities(buffer.draw(8, rng, nstep=3).arrays["index"], rng.random(8))
    assert raw * size < buffer.nbytes <= traced() - before <= (raw + 32) * size


@pytest.mark.slow
@pytest.mark.parametrize("ended", [True, False], ids=["one-step", "abandoned"])
@pytest.mark.parametrize("pushes", [750, 2500])
def test_memory_is_flat_over_many_episodes(traced, ended, pushes):
    buffer, batch, used = filled(100, priorities=[]), episode([1] * 40), np.zeros(pushes)
    batch.arrays["terminated"][:] = ended
    for push in range(pushes):
        batch.arrays["env_data_id"][:] = np.arange(40 * push, 40 * push + 40)
        buffer.push(batch, meta={"push": push})
        used[push] = traced()
    assert used[-250:].max() - used[250:500].max() < 20_000


def test_a_capacity_beyond_memory_warns_with_its_size_and_works(caplog):
    size = int(memory.machine_memory()) * 2 // 10**9 * 1000 + 1000  # Of megabyte rows.
    with caplog.at_level(logging.WARNING, "ding_like"):
        buffer = filled(size, *[Batch(obs=np.ones((1, 1000, 1000), np.uint8))] * 2)
    (record,) = caplog.records
    assert record.name == "ding_like"
    assert f"{size / 1000:,.1f} GB" in record.message
    assert buffer.draw(1, np.random.default_rng(0)).arrays["obs"].all()


def test_a_capacity_that_fits_is_quiet_and_one_beyond_reach_is_refused(caplog):
    filled(1000, episode([1]))
    assert not caplog.records
    with pytest.raises(ConfigError, match="replay_buffer_size"):
        filled(10**18, episode([1]))
