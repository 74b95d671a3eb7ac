"""Following links, against a list of what was pushed."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ding_like.data import DequeBuffer
from ding_like.data.buffer import episodes
from ding_like.data.buffer.episodes import HindsightSampler, windows
from ding_like.utils import Batch


def rows_of(steps):
    """Each step is (episode, step, ends). Its `next_obs` is 100 * episode + step."""
    episode, step, ends = map(np.array, zip(*steps, strict=True))
    return Batch(next_obs=100 * episode + step, env_data_id=episode, episode_step=step, truncated=ends)


def outcomes(sampler, index, times=600):
    return sampler.outcomes(np.full(times, index), np.random.default_rng(0))


@pytest.mark.parametrize("strategy", ["final", "future", "episode"])
@given(
    size=st.integers(1, 24),
    pushes=st.lists(st.lists(st.tuples(st.integers(0, 2), st.integers(0, 5)), min_size=1, max_size=8), max_size=6),
)
def test_goals_are_the_stored_steps_of_the_rows_own_episode(strategy, size, pushes):
    buffer, pushed, current = DequeBuffer(size), [], {env: (env, 0) for env in range(3)}
    sampler = HindsightSampler(buffer, strategy)
    for push in pushes:
        new = []
        for env, die in push[:size]:
            episode, step = current[env]
            new.append((episode, step, die == 5))
            current[env] = (episode + 3, 0) if die == 5 else (episode, step + 1)
        buffer.push(rows_of(new))
        pushed += new
        for index, (episode, step, _) in list(enumerate(pushed))[-size:]:
            own = [100 * episode + other for same, other, _ in pushed[-size:] if same == episode]
            wanted = {"final": own[-1:], "future": [each for each in own if each % 100 >= step], "episode": own}
            found = outcomes(sampler, index)
            assert sorted(set(found.tolist())) == wanted[strategy]
            assert (found == outcomes(HindsightSampler(buffer, strategy), index)).all()  # As after a resume.


def test_goals_are_uniform():
    buffer = DequeBuffer(10)
    buffer.push(rows_of([(0, step, step == 4) for step in range(5)]))
    shares = np.bincount(outcomes(HindsightSampler(buffer, "future"), 1, 20_000)) / 20_000
    assert shares == pytest.approx([0, 0.25, 0.25, 0.25, 0.25], abs=0.015)


def test_a_deleted_row_splits_its_episode():
    buffer = DequeBuffer(10)
    buffer.push(rows_of([(0, step, False) for step in range(7)]))
    buffer.delete([buffer[1].index, buffer[5].index])
    assert set(outcomes(HindsightSampler(buffer, "episode"), 3).tolist()) == {2, 3, 4}


def test_an_endless_episode_is_walked_only_to_the_horizon(monkeypatch):
    monkeypatch.setattr(episodes, "HORIZON", 10)
    buffer = DequeBuffer(100)
    buffer.push(rows_of([(0, step, False) for step in range(90)]))
    assert set(outcomes(HindsightSampler(buffer, "final"), 40).tolist()) == {50}
    assert set(outcomes(HindsightSampler(buffer, "episode"), 40).tolist()) == set(range(30, 51))


def test_a_window_weighs_its_steps_as_the_reward_does():
    buffer = DequeBuffer(10)
    buffer.push(rows_of([(0, 0, False), (1, 0, False), (0, 1, False), (0, 2, True), (2, 0, False)]))
    next_obs, weights = windows(buffer, np.array([0, 2, 1]), 3, 0.5)
    assert next_obs.reshape(3, 3).tolist() == [[0, 1, 2], [1, 2, 2], [100, 100, 100]]
    assert weights.tolist() == [[1, 0.5, 0.25], [1, 0.5, 0], [1, 0, 0]]


def test_images_that_are_stored_once_come_back_whole():
    frames = np.random.default_rng(0).integers(256, size=(9, 84, 84), dtype=np.uint8)
    stacks = np.stack([frames[first : first + 4] for first in range(6)])
    buffer = DequeBuffer(10)
    buffer.push(Batch(obs=stacks[:-1], next_obs=stacks[1:], env_data_id=np.zeros(5, int), episode_step=np.arange(5)))
    assert np.array_equal(windows(buffer, np.array([1]), 3, 0.5)[0], stacks[2:5])
    assert np.array_equal(outcomes(HindsightSampler(buffer, "final"), 1, times=1), stacks[5:])
