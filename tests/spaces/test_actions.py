"""What every `ActionSpec` promises."""

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Discrete, MultiBinary, MultiDiscrete

from ding_like.spaces import action_spec
from ding_like.utils.errors import NoLegalActionError

CHOICES = [
    Discrete(3),
    Discrete(4, start=-2),
    MultiDiscrete([5]),
    MultiDiscrete([[2, 3], [4, 2]], start=[[0, -1], [7, 0]]),
    MultiBinary(3),
]
BOXES = [Box(np.float32([0, -2]), np.float32([10, 6])), Box(-3, 5, (3, 4), np.float64), Box(0, 1, ())]


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.mark.parametrize("space", CHOICES + BOXES, ids=str)
def test_actions_reach_the_space_and_come_back(space, rng):
    spec = action_spec(space)
    actions = spec.sample(rng, 50)
    scaled, listed = spec.scale(actions), spec.to_env(actions)
    assert scaled.shape == (50, *space.shape) and scaled.dtype == space.dtype
    assert all(action in space for action in listed) and spec.contains(scaled).all()
    np.testing.assert_equal(listed, spec.unstack(scaled))
    np.testing.assert_equal([spec.pack(action) for action in listed], list(scaled))
    for found in (spec.from_env(scaled), spec.conform(actions.reshape(50, -1).astype(np.float64))):
        np.testing.assert_allclose(found, actions, atol=1e-6, strict=True)
    np.testing.assert_array_equal(spec.zeros(50), np.zeros_like(actions), strict=True)
    assert spec.zeros(0).shape == (0, *actions.shape[1:])


@pytest.mark.parametrize("space", CHOICES + BOXES, ids=str)
def test_a_space_ends_at_its_bounds(space):
    spec = action_spec(space)
    rows = np.stack([spec.low, spec.high, spec.low, spec.high, spec.low, spec.low])
    rows[2:, -1] += [-1, 1, np.nan, 0.5]
    assert spec.contains(rows).tolist() == [True, True, False, False, False, isinstance(space, Box)]


@pytest.mark.parametrize("space", CHOICES + BOXES, ids=str)
def test_a_distribution_gives_actions_on_the_policys_scale(space, rng):
    spec = action_spec(space)
    output = torch.from_numpy(rng.normal(size=(6, spec.size))).float()
    right, wrong = output, (output, torch.ones(spec.size))
    if isinstance(space, Box):
        right, wrong = wrong, right
    spec.check_logit(logit := spec.as_logit(right), 6)
    with pytest.raises(ValueError, match=f"for {spec.head} actions"):
        spec.check_logit(spec.as_logit(wrong), 6)
    distribution = spec.distribution(logit)
    drawn, mode = distribution.sample(torch.from_numpy(spec.noise(rng, 6))), distribution.mode()
    assert all(action in space for actions in (drawn, mode) for action in spec.to_env(actions.numpy()))
    assert distribution.entropy().shape == distribution.log_prob(drawn).shape == (6,)
    assert (distribution.log_prob(mode) >= distribution.log_prob(drawn)).all() and not drawn.equal(mode)


@pytest.mark.parametrize("space", CHOICES, ids=str)
def test_masked_actions_are_uniform_among_the_legal_ones(space, rng):
    spec = action_spec(space)
    mask = np.ones((3000, spec.size), np.int8)
    mask[:, -2] = 0
    legal = [choice for choice in range(spec.counts[-1]) if choice != spec.counts[-1] - 2]
    for actions in (spec.sample(rng, 3000, mask), spec.best_legal(rng.random(mask.shape), mask)):
        found, counts = np.unique(actions.reshape(3000, -1)[:, -1], return_counts=True)
        assert found.tolist() == legal and counts / 3000 == pytest.approx(1 / len(legal), abs=0.03)
    free = spec.sample(rng, 3000)
    assert (spec.is_legal(spec.scale(free), mask) == np.isin(free.reshape(3000, -1)[:, -1], legal)).all()
    mask[7, -spec.counts[-1] :] = 0
    with pytest.raises(NoLegalActionError, match="env 7"):
        spec.sample(rng, 3000, mask)


@pytest.mark.parametrize("stored", [-1, 4, 0.5, np.nan])
def test_a_stored_action_must_be_an_index(stored):
    with pytest.raises(ValueError, match="indices from 0 to 3"):
        action_spec(Discrete(4, start=-2)).conform(np.array([0, stored]))
