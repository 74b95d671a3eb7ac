import numpy as np
import pytest
import torch

from ding_like.data import BufferedData, DequeBuffer
from ding_like.utils.streams import isolated_randomness
from ding_like.utils.tree import tree_value_class
from tests.data.buffer.support import episode, every_row, filled


def rewards(items):
    return [item.data.reward.item() for item in items]


def sums(buffer):
    return every_row(buffer, nstep=3, gamma=1.0)["reward"].tolist()


@pytest.mark.parametrize("container", [dict, lambda fields: tree_value_class()(fields)])
def test_one_transition_gives_its_item(container):
    buffer = DequeBuffer(2, sliced=True)
    step = container({"obs": torch.ones(3), "reward": torch.tensor([2.0]), "done": torch.tensor(True)})
    items = [buffer.push(step, {"env": env}) for env in range(3)]
    assert isinstance(items[0], BufferedData)
    assert [(item.index, item.meta) for item in items] == [(str(env), {"env": env}) for env in range(3)]
    assert (items[2].data.obs.shape, items[2].data["reward"].tolist(), bool(items[2].data.done)) == ((3,), [2], True)
    assert buffer.count() == 2


def test_positions_run_from_the_oldest_to_the_newest():
    buffer = filled(4, episode(range(3)), episode(range(3, 6), first_step=3))
    assert rewards(buffer) == [2, 3, 4, 5]
    assert rewards([buffer[0], buffer.get(-1), buffer.get_by_index("3")]) == [2, 5, 3]
    buffer.delete(["3", "3", "0", "no such index"])
    assert rewards(buffer) == rewards(buffer[position] for position in range(len(buffer))) == [2, 4, 5]
    with pytest.raises(IndexError):
        buffer[3]
    for gone in ("1", "3", "6"):
        with pytest.raises(KeyError, match=gone):
            buffer.get_by_index(gone)
        assert not buffer.update(gone, meta={})


def test_an_item_is_a_copy_until_it_is_sent_back():
    buffer = filled(4)
    buffer.push(episode([1, 2, 3]), meta={"env": 7})
    item = buffer[1]
    item.data.reward += 10
    item.meta["seen"] = True
    assert (rewards(buffer), buffer[1].meta) == ([1, 2, 3], {"env": 7})
    assert buffer.update(item.index, item.data, item.meta)
    assert [item.meta for item in buffer] == [{"env": 7}, {"env": 7, "seen": True}, {"env": 7}]
    assert sums(buffer) == [16, 15, 3]


@pytest.mark.parametrize(
    ("position", "field", "value", "expected"),
    [(1, "truncated", True, [3, 2, 12, 8]), (1, "env_data_id", 9, [1, 2, 12, 8]), (2, "terminated", 1, [7, 6, 4, 8])],
)
def test_an_update_cuts_the_links_that_it_contradicts(position, field, value, expected):
    buffer = filled(4, episode([1, 2, 4]))
    item = buffer[position]
    item.data[field] = value
    buffer.update(item.index, item.data)
    buffer.push(episode([8], first_step=3))
    assert sums(buffer) == expected


def test_deleted_rows_are_never_drawn_and_break_windows():
    buffer = filled(5, episode([1, 2, 4, 8, 16]))
    buffer.delete("2")
    assert sums(buffer) == [3, 2, 24, 16]
    buffer.delete(["0", "4"])
    assert sums(buffer) == [2, 8]


def test_sample_options():
    buffer = filled(9, episode(range(5)))
    assert sorted(rewards(buffer.sample(5))) == [0, 1, 2, 3, 4]
    assert set(rewards(buffer.sample(200, replace=True, sample_range=slice(-2, None)))) == {3, 4}
    assert rewards(buffer.sample(indices=["3", "1"])) == [3, 1]
    assert rewards(buffer.sample(indices=["3", "1", "8"], sample_range=slice(2), ignore_insufficient=True)) == [1]
    assert len(buffer.sample(6, ignore_insufficient=True)) == 5
    assert DequeBuffer(3).sample(2, replace=True, ignore_insufficient=True) == []
    for options, message in [
        ({"size": 6}, "6 of 5"),
        ({"indices": ["8"]}, r"\[8\]"),
        ({"size": 2, "indices": ["1"]}, "only one"),
        ({}, "Pass a size"),
    ]:
        with pytest.raises(ValueError, match=message):
            buffer.sample(**options)


def test_sample_follows_the_global_seed_without_disturbing_it():
    def order(seed):
        with isolated_randomness(seed):
            drawn = rewards(filled(20, episode(range(20))).sample(20))
            assert np.random.random() == np.random.RandomState(seed).random()
        return drawn

    assert order(1) == order(1) != order(2)


def test_prioritised_items_carry_weights_and_take_priorities_through_meta():
    buffer = filled(4, priorities=[], alpha=0.5)
    buffer.push({"reward": 0}, {"priority": 0.25})
    buffer.push({"reward": 1})
    item = next(item for item in buffer.sample(50) if item.index == "1")
    assert item.meta == {"priority": 1, "priority_IS": 0.5}
    assert item.data.priority_IS.tolist() == [0.5]
    assert buffer.update(item.index, item.data, item.meta | {"priority": 9})
    assert [item.meta for item in buffer] == [{"priority": 0.25}, {"priority": 9}]
    assert set(rewards(buffer.sample(20, sample_range=slice(1)))) == {0}
    with pytest.raises(ValueError, match="NaN"):
        buffer.push({"reward": 2}, {"priority": np.nan})
    with pytest.raises(ValueError, match="NaN"):
        buffer.update("0", {"reward": 2}, {"priority": np.nan})
    assert rewards(buffer) == [0, 1]


def test_clear_forgets_rows_and_columns_but_reuses_no_index():
    buffer = filled(4, episode([1, 2]))
    buffer.clear()
    assert (len(buffer), list(buffer), buffer.nbytes) == (0, [], 0)
    assert buffer.push({"other": 1}).index == "2"
