import copy
import pickle

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

from ding_like.utils import Batch
from tests.data.buffer.support import assert_same


def three():
    return Batch(obs={"x": np.arange(6.0).reshape(3, 2)}, action=[0, 1, 2], reward=[1, 2, 3], done=[0, 0, 1])


@st.composite
def batches(draw):
    count = draw(st.integers(1, 5))
    shapes = st.sampled_from([(count,), (count, 1), (count, 2, 3)])
    leaves = hnp.arrays(st.sampled_from([bool, np.uint8, np.int64, np.float32, np.float64]), shapes)
    trees = leaves | st.dictionaries(st.sampled_from("ab"), leaves, min_size=1)
    return Batch(draw(st.dictionaries(st.sampled_from(["obs", "action", "mine"]), trees, min_size=1)))


@given(batches(), st.integers(0, 5))
def test_rows_and_slices_join_to_the_same_batch(batch, cut):
    assert_same(Batch.of(list(batch)).arrays, batch.arrays)
    assert_same(Batch.of([batch[:cut], [], batch[cut:]]).arrays, batch.arrays)


@given(st.slices(3))
def test_slices_select_as_they_do_in_a_list(part):
    assert three()[part].reward.tolist() == [1, 2, 3][part]


@pytest.mark.parametrize(("key", "rewards"), [([2, 0], [3, 1]), (torch.tensor([True, False, True]), [1, 3]), ([], [])])
def test_indices_and_masks_select_rows(key, rewards):
    assert three()[key].reward.tolist() == rewards


def test_tensors_and_rows_write_through():
    batch = three()
    batch.obs.x[0, 0] = 9
    for row in batch:
        row.reward += 0.5
    batch[-1].obs.x[1] = 7
    assert batch.arrays["reward"].tolist() == [1.5, 2.5, 3.5]
    assert batch.arrays["obs"]["x"].tolist() == [[9, 1], [2, 3], [4, 7]]


def test_a_row_has_one_element_numbers_and_scalar_flags():
    row = three()[2]
    assert (row.action.shape, row.reward.shape, row.done.shape) == ((1,), (1,), ())
    assert (row.reward.dtype, bool(row.done), row.get("absent", 4)) == (torch.float32, True, 4)
    with pytest.raises(IndexError):
        three()[3]


@pytest.mark.parametrize(("first", "later"), [(0, 0.5), (np.uint8(1), 300), (False, 2), (0, float("inf"))])
def test_a_new_field_widens_rather_than_losing_a_value(first, later):
    batch = three()
    batch[0].bonus, batch[1].bonus = first, later
    assert batch.bonus.tolist() == [first, later, 0]


def test_flags_stay_flags():
    batch = three()
    batch[0].truncated = 2
    assert (batch.truncated.dtype, batch.done.tolist()) == (torch.bool, [True, False, True])


@pytest.mark.parametrize(
    ("given_flag", "terminated", "truncated"),
    [
        ({}, [1, 1, 0], [0, 0, 0]),
        ({"truncated": [[1], [0], [0]]}, [0, 1, 0], [1, 0, 0]),
        ({"terminated": [1, 0, 0]}, [1, 0, 0], [0, 1, 0]),
    ],
)
def test_done_is_split_into_the_two_flags(given_flag, terminated, truncated):
    batch = Batch(done=[1, 1, 0], **given_flag)
    assert (batch.terminated.tolist(), batch.truncated.tolist()) == (terminated, truncated)
    for target in (batch, batch[0]):
        with pytest.raises(ValueError, match="'done' is derived"):
            target.done = True


def test_rewards_of_mixed_forms_become_a_flat_float_column():
    reward = Batch.of([{"reward": 0}, {"reward": 0.5}, {"reward": np.array([2.0])}]).reward
    assert (reward.tolist(), reward.dtype) == ([0, 0.5, 2], torch.float32)


def test_a_discrete_action_is_flat_but_a_box_of_one_keeps_its_axis():
    assert Batch.of([{"action": torch.tensor([1])}] * 2).action.shape == (2,)
    assert Batch.of([{"action": torch.tensor([1.0])}] * 2).action.shape == (2, 1)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: Batch(a=[1, 2], b=[1]), "'b' has shape"),
        (lambda: Batch(a=1), "'a' has shape"),
        (lambda: Batch(reward=[[1, 2]]), "'reward' holds one number"),
        (lambda: Batch(reward={"a": [1]}), "'reward' holds one number"),
        (lambda: Batch.of([{"a": 1}, {"a": 1, "b": 2}]), r"only some have the columns \['b'\]"),
        (lambda: Batch.of([{"a": [1, 2]}, {"a": [1]}]), "shapes of column 'a'"),
        (lambda: Batch.concatenate([Batch(o={"x": [1]}), Batch(o={"x": [1], "y": [2]})]), r"'o\.y'"),
    ],
)
def test_uneven_columns_are_refused_by_name(build, message):
    with pytest.raises(ValueError, match=message):
        build()


def test_a_missing_column_offers_the_nearest():
    with pytest.raises(AttributeError, match="Did you mean 'reward'"):
        _ = three().rewards
    with pytest.raises(KeyError, match="Did you mean 'action'"):
        three()[0]["actoin"]


@pytest.mark.parametrize("duplicate", [Batch.copy, copy.deepcopy, lambda batch: pickle.loads(pickle.dumps(batch))])
def test_copies_are_independent(duplicate):
    batch = three()
    other = duplicate(batch)
    batch.obs.x.zero_()
    assert_same(other.arrays, three().arrays)


def test_a_transition_needs_only_items():
    class Step:
        def items(self):
            return [("obs", np.zeros(2)), ("reward", 3.0)]

    assert Batch.of([Step(), Step()]).reward.tolist() == [3, 3]
