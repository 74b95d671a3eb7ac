import numpy as np
import pytest
import torch
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st

from ding_like.model.moments import RunningMoments
from ding_like.policy.normalisers import RewardScaler
from ding_like.utils import Batch
from tests.policy.support import explore, make


def test_statistics_merge_and_acting_leaves_them_alone():
    policy = make("dqn", observations=spaces.Box(-np.inf, np.inf, (2,)), obs_norm=True)
    for rows in [[1.0, 7.0], [2.0, 7.0]], [[3.0, 7.0], [4.0, 7.0]]:
        policy.track_observations(Batch(obs=rows))
    other = np.array([[100.0, 8.0]], np.float32)
    policy.exploit(other)
    explore(policy, other)
    moments = policy.preprocess.leaves[0].moments
    # Averaging the two batches' variances would give 0.25.
    assert moments.mean.tolist() == [2.5, 7.0] and moments.var.tolist() == [1.25, 0.0]
    encoded = policy.preprocess(torch.tensor([[4.0, 7.0], [100.0, 8.0]]))
    assert encoded.flatten().tolist() == pytest.approx([1.5 / 1.25**0.5, 0, 10, 1])


@given(st.lists(st.integers(1, 9), min_size=1, max_size=8), st.sampled_from([0.0, 1e6]))
def test_moments_equal_those_of_all_rows(sizes, centre):
    rows = np.random.default_rng(sizes).normal(centre, size=(sum(sizes), 2))
    moments = RunningMoments((2,))
    for part in torch.from_numpy(rows).split(sizes):
        moments.observe(part)
    assert moments.mean.numpy() == pytest.approx(rows.mean(0))
    assert moments.var.numpy() == pytest.approx(rows.var(0))


def test_returns_run_across_collections_but_not_across_episodes():
    scaler = RewardScaler(0.5)
    scaler.observe(Batch(reward=[2, 2, 8], done=[False, False, False], env_data_id=[0, 0, 1]))
    restored = RewardScaler(0.5)
    restored.load_state_dict(scaler.state_dict())
    restored.observe(Batch(reward=[2, 1, 8], done=[True, False, False], env_data_id=[0, 2, 1]))
    returns = [2, 2 + 0.5 * 2, 8, 2 + 0.5 * 3, 1, 8 + 0.5 * 8]
    assert restored(torch.tensor([1.0, 0.0])).tolist() == pytest.approx([1 / np.std(returns), 0])


def test_nearly_constant_rewards_stay_small():
    scaler = RewardScaler(0.9)
    scaler.observe(Batch(reward=[5.0, 5.0001], done=[True, True]))
    assert scaler(torch.tensor(5.0)).item() == pytest.approx(10, rel=1e-3)


def test_an_episode_that_sits_a_collection_out_keeps_its_return_but_not_for_ever():
    def step_of(*episodes):
        return Batch(reward=[1.0] * len(episodes), terminated=[False] * len(episodes), env_data_id=list(episodes))

    scaler = RewardScaler(0.5)
    for episode in (7, 8, 7):
        scaler.observe(step_of(episode))
    assert scaler.open_returns == {8: 1, 7: 1.5}
    for first in range(100, 5100, 100):
        scaler.observe(step_of(*range(first, first + 100)))
    assert len(scaler.open_returns) == 4096 and 7 not in scaler.open_returns


def test_no_rows_leave_the_moments_as_they_are():
    moments = RunningMoments()
    for rows in ([], [1.0, 3.0], []):
        moments.observe(torch.tensor(rows))
    assert (moments.count, moments.mean, moments.var) == (2, 2, 1)
