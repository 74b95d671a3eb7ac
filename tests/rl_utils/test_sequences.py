import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from ding_like.rl_utils.returns import gae
from ding_like.rl_utils.sequences import (
    mixed_priority,
    nstep_returns,
    rescale_value,
    sequence_mean,
    unscale_value,
    vtrace,
)


def column(*values):
    return torch.tensor(values).unsqueeze(1)


def random_steps(seed, steps):
    generator = torch.Generator().manual_seed(seed)
    value, next_value, reward, log_ratio = torch.randn(4, steps, 2, generator=generator)
    ended, cut = torch.rand(2, steps, 2, generator=generator) < 0.2
    return value, next_value, reward, torch.where(ended, 0.0, 0.9), cut | ended, log_ratio


def test_rescaling_takes_a_square_root():
    # sqrt(3 + 1) - 1 + 0.003, and -(sqrt(99 + 1) - 1) - 0.099.
    assert rescale_value(torch.tensor([3.0, 0.0, -99.0])).tolist() == pytest.approx([1.003, 0, -9.099])


@given(st.floats(-1e6, 1e6, width=32))
def test_unscaling_undoes_it_in_float32(value):
    assert unscale_value(rescale_value(torch.tensor(value))).item() == pytest.approx(value, rel=1e-5, abs=1e-6)


@pytest.mark.parametrize(("last_discount", "expected"), [(0.0, [3, 4]), (0.5, [5, 8])])
def test_an_nstep_return_stops_at_the_episodes_end(last_discount, expected):
    # Rewards 1 and 4, then another episode's 100. Terminated: 1 + 0.5 * 4. Truncated, that plus 0.25 * 8.
    discount, cut = column(0.5, last_discount, 0.5), column(False, True, False)
    returns = nstep_returns(column(1.0, 4.0, 100.0), discount, column(-7.0, 8.0, 2.0), cut, 3)
    assert returns.flatten().tolist() == [*expected, 101]


@given(st.integers(0, 999), st.integers(1, 9), st.integers(1, 5))
def test_nstep_returns_match_a_plain_loop(seed, steps, nstep):
    _, next_value, reward, discount, cut, _ = random_steps(seed, steps)
    found = nstep_returns(reward, discount, next_value, cut, nstep)
    for start in range(steps):
        total, weight = 0.0, 1.0
        for time in range(start, min(start + nstep, steps)):
            total, weight = total + weight * reward[time, 0], weight * discount[time, 0]
            if cut[time, 0]:
                break
        assert float(found[start, 0]) == pytest.approx(float(total + weight * next_value[time, 0]), abs=1e-5)


def test_vtrace_clips_each_of_its_three_ratios_apart():
    steps = column(1.0, 2.0), column(2.0, 4.0), column(3.0, 2.0), column(0.5, 0.5), column(False, True)
    clips = {"lambda_": 0.5, "rho_clip": 2.0, "c_clip": 1.0, "rho_pg_clip": 3.0}
    target, advantage = vtrace(*steps, column(4.0, 0.5).log(), **clips)
    # The TD errors are 3 + 1 - 1 = 3 and 2 + 2 - 2 = 2. The last target is 2 + 0.5 * 2 = 3, and the first
    # 1 + 2 * 3 + 0.5 * 0.5 * 1 * (3 - 2). The advantages are 3 * (3 + 0.5 * 3 - 1) and 0.5 * 2.
    assert target.flatten().tolist() == pytest.approx([7.25, 3])
    assert advantage.flatten().tolist() == pytest.approx([10.5, 1])


@given(st.integers(0, 999), st.integers(1, 9))
def test_vtrace_on_its_own_policys_data_is_the_lambda_return(seed, steps):
    value, *rest, log_ratio = random_steps(seed, steps)
    target, _ = vtrace(value, *rest, torch.zeros_like(log_ratio), lambda_=0.8)
    torch.testing.assert_close(target, value + gae(value, *rest, 0.8))


def test_padding_counts_in_neither_a_mean_nor_a_priority():
    error, counted = column(-4.0, 2.0, 100.0), column(True, True, False)
    assert sequence_mean(error, counted).tolist() == [-1]
    assert mixed_priority(error, counted, 0.75).tolist() == [0.75 * 4 + 0.25 * 3]
