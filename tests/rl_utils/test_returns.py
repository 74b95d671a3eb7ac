import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import tensor

from ding_like.rl_utils.returns import gae


@pytest.mark.parametrize(
    ("second_next_value", "second_discount", "second_is_cut", "expected"),
    [
        # Each ordinary step has the error 1 + 0.9 * 2 - 2 = 0.8, and carries 0.9 * 0.8 = 0.72 of the next advantage.
        pytest.param(2.0, 0.9, False, [0.8 + 0.72 * 1.376, 1.376, 0.8], id="goes on"),
        pytest.param(2.0, 0.0, True, [0.08, -1.0, 0.8], id="terminated"),  # 1 - 2 = -1; 0.8 - 0.72.
        pytest.param(5.0, 0.9, True, [3.32, 3.5, 0.8], id="truncated"),  # 1 + 4.5 - 2 = 3.5; 0.8 + 0.72 * 3.5.
    ],
)
def test_gae_at_an_episode_end(second_next_value, second_discount, second_is_cut, expected):
    advantage = gae(
        value=tensor([2.0, 2.0, 2.0]),
        next_value=tensor([2.0, second_next_value, 2.0]),
        reward=torch.ones(3),
        discount=tensor([0.9, second_discount, 0.9]),
        cut=tensor([False, second_is_cut, False]),
        gae_lambda=0.8,
    )
    assert advantage.tolist() == pytest.approx(expected, abs=1e-5)


@given(
    steps=st.integers(1, 70),
    trailing=st.sampled_from([(), (3,)]),
    gamma=st.floats(0, 1),
    gae_lambda=st.floats(0, 1) | st.just(1.0),
    end_rate=st.sampled_from([0.0, 0.05, 0.5]),
    seed=st.integers(0, 2**32),
)
def test_gae_equals_the_plain_recursion(steps, trailing, gamma, gae_lambda, end_rate, seed):
    generator = torch.Generator().manual_seed(seed)
    value, next_value, reward = torch.randn(3, steps, *trailing, generator=generator, dtype=torch.float64)
    terminated, truncated = torch.rand(2, steps, *trailing, generator=generator) < end_rate
    inputs = [value, next_value, reward, gamma * (~terminated).double(), terminated | truncated]
    before = [part.clone() for part in inputs]

    expected, later = [], torch.zeros(trailing, dtype=torch.float64)
    for t in reversed(range(steps)):
        error = reward[t] + gamma * next_value[t] * ~terminated[t] - value[t]
        later = error + gamma * gae_lambda * later * ~(terminated[t] | truncated[t])
        expected.insert(0, later)

    torch.testing.assert_close(gae(*inputs, gae_lambda), torch.stack(expected))
    torch.testing.assert_close(inputs, before, rtol=0, atol=0)


def test_gae_refuses_a_column_among_flat_vectors():
    flat = torch.ones(2)
    with pytest.raises(ValueError, match=r"cut \(2, 1\)"):
        gae(flat, flat, flat, flat, torch.zeros(2, 1, dtype=torch.bool), 0.9)
