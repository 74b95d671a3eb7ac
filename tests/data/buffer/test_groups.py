import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from ding_like.data import DequeBuffer, as_dataset
from ding_like.data.buffer.middleware import PriorityExperienceReplay
from ding_like.utils import ConfigError
from tests.data.buffer.support import episode, filled


def rewards(groups):
    return [tuple(int(item.data.reward) for item in group) for group in groups]


@given(st.lists(st.sampled_from(["a", "b", "c", None]), max_size=20), st.integers(1, 12), st.integers(1, 4))
def test_groups_are_those_of_a_list(names, size, length):
    buffer = DequeBuffer(size)
    for number, name in enumerate(names):
        buffer.push({"reward": number}, name and {"team": name})
    buffer.delete(3)
    kept = [(number, name) for number, name in list(enumerate(names))[-size:] if number != 3]
    groups = {tuple(number for number, name in kept if name == team) for team in "abc"} - {()}
    assert sorted(rewards(buffer.sample(3, groupby="team", ignore_insufficient=True))) == sorted(groups)
    windows = {group[start : start + length] for group in groups for start in range(len(group) - length + 1)}
    drawn = buffer.sample(30, groupby="team", unroll_len=length, replace=True, ignore_insufficient=True)
    assert set(rewards(drawn)) <= windows and len(drawn) == (30 if windows else 0)


@pytest.mark.parametrize(("sliced", "starts"), [(False, {0, 1, 2, 3, 4, 5}), (True, {0, 3, 5})])
def test_collected_rows_group_by_episode(sliced, starts):
    buffer = DequeBuffer(20, sliced)
    for piece in (episode(range(4)), episode([50, 51], env=1), episode(range(4, 8), first_step=4)):
        buffer.push(piece)
    drawn = rewards(buffer.sample(100, groupby="env", unroll_len=3, replace=True))
    assert set(drawn) == {(start, start + 1, start + 2) for start in starts}
    assert rewards(buffer.sample(1, groupby="env", sample_range=slice(-2, None))) == [(6, 7)]


def test_equal_tensors_name_one_group():
    buffer = DequeBuffer(5)
    for reward in range(3):
        buffer.push({"reward": reward}, {"env": torch.tensor([7])})
    assert rewards(buffer.sample(1, groupby="env")) == [(0, 1, 2)]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"size": 2, "groupby": "env"}, "2 of 1 groups"),
        ({"size": 1, "groupby": "env", "unroll_len": 4}, "1 of 0 groups"),
        ({"size": 1, "groupby": "env", "unroll_len": 0}, "1 or more"),
        ({"size": 1, "unroll_len": 2}, "Pass groupby too"),
        ({"indices": [0], "groupby": "env"}, "not indices"),
    ],
)
def test_bad_group_requests_are_refused(arguments, words):
    with pytest.raises(ValueError, match=words):
        filled(5, episode([0, 1, 2])).sample(**arguments)


def test_a_view_shares_the_rows_and_draws_without_priorities():
    buffer = filled(5, episode([0, 1, 2]), priorities=[1e6, 1e-6, 1e-6])
    view = buffer.view()
    assert set(*rewards([view.sample(3)])) == {0, 1, 2} and set(*rewards([buffer.sample(20)])) == {0}
    view.push(episode([3], first_step=3))
    view.delete(0)
    assert set(*rewards([buffer.sample(20)])) == {3}
    with pytest.raises(ValueError, match=r"buffer\.view"):
        buffer.sample(1, groupby="env")
    with pytest.raises(ConfigError, match="draws uniformly"):
        view.use(PriorityExperienceReplay(view))
    buffer.clear()
    buffer.push(episode([9]))
    assert rewards([list(view)]) == [(9,)]


def test_loaded_episodes_stay_apart_from_those_of_later_runs():
    buffer = filled(9, episode([3, 4], first_step=3), episode([7], env=1))
    for rewards_of_run, first_step in (([10, 11, 12], 0), ([20], 5)):  # Each would continue the other's episode 0.
        buffer.save_data("buffer.pt")
        buffer = DequeBuffer(9)
        buffer.load_data("buffer.pt")
        buffer.push(episode(rewards_of_run, first_step=first_step))
    assert sorted(rewards(buffer.sample(4, groupby="env"))) == [(3, 4), (7,), (10, 11, 12), (20,)]
    assert as_dataset(buffer).returns.tolist() == [7, 7, 33, 20]
    resumed = DequeBuffer(9)
    resumed.load_state_dict(buffer.state_dict())
    assert [int(item.data.env_data_id) for item in resumed] == [-3, -3, -2, -1, -1, -1, 0]
