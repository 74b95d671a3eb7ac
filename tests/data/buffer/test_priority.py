from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from ding_like.data import DequeBuffer
from ding_like.data.buffer.middleware import PriorityExperienceReplay
from ding_like.data.buffer.sum_tree import SumTree
from ding_like.utils import Batch, ConfigError
from tests.data.buffer.support import episode, every_row, filled

EDGES = [SimpleNamespace(random=lambda shape, at=at: np.full(shape, at)) for at in (0.0, np.nextafter(1.0, 0.0))]


def masses(buffer):
    return buffer.state_dict()["priorities"]["masses"].tolist()


def test_shares_and_weights_follow_the_priorities():
    buffer = filled(4, episode([0] * 4), priorities=[1, 2, 3, 4])
    index = buffer.draw(100_000, np.random.default_rng(0)).arrays["index"]
    assert np.bincount(index) / 100_000 == pytest.approx([0.1, 0.2, 0.3, 0.4], abs=0.005)
    weights = every_row(buffer)["priority_IS"]
    assert weights.dtype == np.float32
    assert weights == pytest.approx([1, 0.5, 1 / 3, 0.25], abs=1e-5)


def test_shares_hold_across_the_levels_of_a_deep_tree():
    slots = np.array([0, 1, 40, 1500, 99_999])
    buffer = filled(100_000, Batch(x=np.zeros(100_000, bool)), priorities=np.zeros(100_000))
    buffer.update_priorities(slots, [1e5, 2e5, 3e5, 1e5, 3e5])
    index = buffer.draw(50_000, np.random.default_rng(0)).arrays["index"]
    assert (index[:, None] == slots).mean(0) == pytest.approx([0.1, 0.2, 0.3, 0.1, 0.3], abs=0.01)


def test_100_000_wild_updates_leave_no_drift():
    buffer, rng = filled(7, episode([0] * 3), priorities=[]), np.random.default_rng(0)
    for priorities in 10 ** rng.uniform(-6, 6, (10_000, 10)):
        buffer.update_priorities(rng.integers(3, size=10), priorities)
    buffer.update_priorities([0, 1, 2], [1e-6, 2e-6, 4e-6])
    assert buffer._priorities.tree.total() == pytest.approx(7e-6, rel=1e-6, abs=0)
    assert [buffer.draw(1, edge).arrays["index"][0] for edge in EDGES] == [0, 2]
    assert every_row(buffer)["priority_IS"] == pytest.approx([1, 0.5, 0.25])


def test_the_exponent_is_applied_once_and_new_rows_get_the_highest_priority():
    buffer = filled(4, episode([0]), priorities=[-4], alpha=0.5)
    buffer.push(episode([0], env=1))
    assert masses(buffer) == [2, 2]


def test_deleting_an_item_leaves_the_other_priorities():
    buffer = filled(4, episode([0] * 4), priorities=[1, 2, 3, 4])
    buffer.delete("0")
    buffer.update_priorities([0], [9])
    assert masses(buffer) == [0, 2, 3, 4]
    assert every_row(buffer)["priority_IS"] == pytest.approx([1, 2 / 3, 0.5])


@pytest.mark.parametrize(
    ("index", "priority", "message"),
    [
        ([0, 1], [9, np.nan], "NaN"),
        ([0, 1], [9, -np.inf], "infinite"),
        ([0, 1], [9], "1 priorities for 2 rows"),
        ([0.5], [9], "integer"),
    ],
)
def test_a_bad_update_changes_nothing(index, priority, message):
    buffer = filled(4, episode([0] * 2), priorities=[1, 2])
    with pytest.raises(ValueError, match=message):
        buffer.update_priorities(index, priority)
    buffer.push(episode([0], env=1))
    assert masses(buffer) == [1, 2, 2]


def test_a_stale_update_leaves_the_new_row_alone():
    buffer = filled(1, episode([0]), priorities=[2])
    stale = buffer.draw(1, np.random.default_rng(0))["index"]
    buffer.push(episode([0], env=1))
    buffer.update_priorities(stale, [50])
    assert masses(buffer) == [2]
    buffer.clear()
    buffer.push(episode([0], env=2))
    buffer.update_priorities(stale, [50])
    assert masses(buffer) == [1]


def test_updates_take_tensors_and_duplicates():
    buffer = filled(4, episode([0] * 2), priorities=[])
    buffer.update_priorities(torch.tensor([1, 1, 0]), torch.tensor([[5.0], [3.0], [2.0]], requires_grad=True))
    assert masses(buffer) == [2, 3]


@pytest.mark.parametrize("alpha", [0, 0.6, 1, 20])
def test_extreme_priorities_keep_rows_reachable_and_weights_finite(alpha):
    buffer = filled(4, episode([0] * 3), priorities=np.array([0, 1, 1e300]), alpha=alpha)
    buffer.push(episode([0], env=1))
    drawn = [buffer.draw(1, edge).arrays for edge in EDGES]
    assert [rows["index"][0] for rows in drawn] == [0, 3]
    assert drawn[0]["priority_IS"][0] == 1 >= drawn[1]["priority_IS"][0] >= 0


@pytest.mark.parametrize(("anneal", "betas"), [(2, [0.5, 0.75, 1, 1]), (0, [0.5] * 4)])
def test_beta_anneals_by_draws(anneal, betas):
    buffer = filled(2, episode([0, 0]), priorities=[1, 16], beta=0.5, anneal=anneal)
    assert [every_row(buffer)["priority_IS"][1] for _ in betas] == pytest.approx([16**-beta for beta in betas])


def test_use_works_on_a_filled_buffer_and_weights_can_be_off():
    buffer = filled(4, episode([0] * 3))
    buffer.delete("1")
    buffer.update_priorities([0], [5])
    assert not buffer.prioritised
    assert "priority_IS" not in every_row(buffer)
    assert buffer.use(PriorityExperienceReplay(buffer, IS_weight=False, priority_power_factor=1)).prioritised
    buffer.update_priorities([2], [3])
    assert masses(buffer) == [1, 0, 3]
    assert every_row(buffer)["priority_IS"].tolist() == [1, 1]


def test_use_refuses_everything_else():
    buffer, other = DequeBuffer(4), DequeBuffer(4)
    with pytest.raises(ConfigError, match="only a PriorityExperienceReplay"):
        buffer.use(lambda action, chain: chain())
    with pytest.raises(ConfigError, match="another buffer"):
        buffer.use(PriorityExperienceReplay(other))
    buffer.use(PriorityExperienceReplay(buffer))
    with pytest.raises(ConfigError, match="already"):
        buffer.use(PriorityExperienceReplay(buffer))


@pytest.mark.parametrize("name", ["priority_power_factor", "IS_weight_power_factor", "IS_weight_anneal_train_iter"])
@pytest.mark.parametrize("value", [-1, np.nan])
def test_bad_options_are_refused(name, value):
    with pytest.raises(ConfigError, match=name):
        PriorityExperienceReplay(DequeBuffer(4), **{name: value})


@given(st.sampled_from([1, 33, 2000, 40_000]), st.data())
def test_the_tree_agrees_with_a_flat_array(size, data):
    tree, flat = SumTree(size), np.zeros(size, np.float32)
    slot, mass = st.integers(0, size - 1), st.sampled_from([0, 1e-30, 1e-6, 0.3, 1, 7, 1e30])
    for first, last, value, as_span in data.draw(st.lists(st.tuples(slot, slot, mass, st.booleans()), max_size=12)):
        if as_span:
            span = slice(min(first, last), max(first, last) + 1)
            tree.fill(span, value)
            flat[span] = value
        else:
            tree.set(np.array([first, last]), np.full(2, value, np.float32))
            flat[[first, last]] = value
        assert tree.total() == pytest.approx(flat.sum(dtype=np.float64), rel=1e-9, abs=0)
        if flat.any():
            assert tree.lowest() == flat[flat > 0].min()
            assert all(flat[tree.draw(20, rng)].all() for rng in (*EDGES, np.random.default_rng(0)))


def test_arrays_pushed_through_a_view_get_priorities():
    buffer = filled(4, episode([1]), priorities=[2])
    buffer.view().push_arrays(episode([2]))
    assert [item.meta["priority"] for item in buffer] == pytest.approx([2, 2])
