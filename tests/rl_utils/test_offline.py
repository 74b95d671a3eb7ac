import math

import pytest
import torch
from torch import tensor

from ding_like.config.schema import Schedule
from ding_like.policy.optim import Adam, step_together
from ding_like.rl_utils.distributions import squashed_gaussian_log_density, squashed_gaussian_sample
from ding_like.rl_utils.offline import (
    advantage_weight,
    conservative_gap,
    discrete_conservative_gap,
    expectile_loss,
    imitation_weights,
    scale_free_value,
    weighted_soft_maximum,
)
from ding_like.utils.torch_internals import being_traced


def test_an_expectile_weighs_a_higher_target_more():
    # Errors of +2 and -1: 0.8 * 4 and 0.2 * 1.
    assert expectile_loss(tensor([1.0, 1.0]), tensor([3.0, 0.0]), 0.8).tolist() == pytest.approx([3.2, 0.2])


def test_an_advantages_weight_is_capped():
    assert advantage_weight(tensor([-1.0, 0.5, 60.0]), 2).tolist() == pytest.approx([math.exp(-2), math.e, 100])


def test_the_scale_of_a_value_gets_no_gradient():
    value = tensor([-2.0, 6.0], requires_grad=True)
    scale_free_value(value, 2.5).sum().backward()
    assert value.grad.tolist() == pytest.approx([2.5 / 4] * 2)


def test_the_discrete_gaps_gradient_is_the_softmax_less_the_logged_action():
    q = tensor([[0.0, math.log(3), math.log(4)]], requires_grad=True)
    discrete_conservative_gap(q, tensor([1])).backward()
    assert q.grad[0].tolist() == pytest.approx([1 / 8, 3 / 8 - 1, 4 / 8])
    masked = discrete_conservative_gap(q, tensor([1]), tensor([[True, True, False]]))
    assert masked.item() == pytest.approx(math.log(4 / 3))


@pytest.mark.parametrize("dimensions", [1, 3])
def test_the_gap_of_zero_values_under_uniform_draws(dimensions):
    log_density = torch.full((10, 2), -dimensions * math.log(2))
    gap = conservative_gap(torch.zeros(10, 2), log_density, torch.zeros(2))
    assert gap.tolist() == pytest.approx([math.log(10) + dimensions * math.log(2)] * 2)


@pytest.mark.parametrize("temperature", [0.1, 1, 7])
def test_a_constant_is_its_own_soft_maximum_under_any_weights(temperature):
    log_weight = tensor([1e-45, 0.25, 0.75], dtype=torch.float64).log().float()
    assert weighted_soft_maximum(torch.full((3,), 3.0), log_weight, temperature).item() == pytest.approx(3, abs=1e-5)


def test_the_temperature_leaves_the_weights_alone():
    found = weighted_soft_maximum(tensor([0.0, 2 * math.log(5)]), tensor([0.75, 0.25]).log(), 2)
    assert found.item() == pytest.approx(2 * math.log(0.75 + 0.25 * 5))


@pytest.mark.parametrize(("belief", "weights"), [(0.5, [8, 2]), (0.01, [0, 1 / 0.9]), (0.99, [10 - 1 / 0.9, 10])])
def test_the_weights_of_imitation(belief, weights):
    assert torch.cat(imitation_weights(tensor([belief]), tensor([belief]), 10)).tolist() == pytest.approx(weights)


def test_a_given_actions_density_is_that_of_its_draw_and_finite_on_the_bounds():
    mu, sigma = tensor([[0.3, -1.0]]), tensor([[0.2, 0.7]])
    action, logp = squashed_gaussian_sample(mu, sigma, tensor([[1.5, -0.5]]))
    assert squashed_gaussian_log_density(action, mu, sigma).sum().item() == pytest.approx(logp.item(), abs=1e-4)
    assert squashed_gaussian_log_density(tensor([[1.0, -1.0]]), mu, sigma).isfinite().all()


def test_a_cosine_schedule():
    schedule = Schedule(type="cosine", start=3, end=1, decay=300)
    assert [schedule.at(step) for step in (0, 100, 150, 300, 900)] == pytest.approx([3, 1 + 2 * 0.75, 2, 1, 1])


@pytest.mark.parametrize("fused", [True, False])
def test_weight_decay_and_a_joint_step_are_torchs(fused, monkeypatch):
    monkeypatch.setattr("ding_like.policy.optim.being_traced", being_traced if fused else lambda: True)
    ours, theirs = ([tensor([1.0, -2.0], requires_grad=True), tensor([3.0], requires_grad=True)] for _ in range(2))
    optimizers = [Adam([each], rate, weight_decay=0.5) for each, rate in zip(ours, (0.1, 0.2), strict=True)]
    groups = [{"params": [each], "lr": rate} for each, rate in zip(theirs, (0.1, 0.2), strict=True)]
    reference = torch.optim.Adam(groups, weight_decay=0.5)
    for _ in range(5):
        step_together((ours[0] * ours[1]).sin().sum(), *optimizers)
        reference.zero_grad()
        (theirs[0] * theirs[1]).sin().sum().backward()
        reference.step()
    torch.testing.assert_close(ours, theirs)
