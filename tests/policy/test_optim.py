import copy
import math

import pytest
import torch
from torch import nn

from ding_like.config.schema import Schedule
from ding_like.policy.optim import Adam, Scheduled, frozen_copy, move_target
from tests.policy.support import assert_same_weights


@pytest.mark.parametrize("max_norm", [None, 0.5, 1e3])
@pytest.mark.parametrize("options", [{}, {"betas": (0.5, 0.9), "eps": 1e-2}])
@pytest.mark.parametrize("traced", [False, True])
def test_adam_follows_torch(max_norm, options, traced, monkeypatch):
    monkeypatch.setattr("ding_like.policy.optim.being_traced", lambda: traced)
    ours = nn.Sequential(nn.Linear(3, 5), nn.Tanh(), nn.Linear(5, 2))
    ours[0].bias.requires_grad_(False)
    ours.unused = nn.Parameter(torch.ones(2))
    theirs = copy.deepcopy(ours)
    optimizer = Adam(ours.parameters(), Schedule(start=0.02, end=0.0, decay=40), max_grad_norm=max_norm, **options)
    reference = torch.optim.Adam(theirs.parameters(), **options)
    for step in range(30):
        # Adam undoes a constant factor, so only gradients of varying size show whether they were clipped.
        inputs, weight = torch.randn(8, 3), 10.0 ** (step % 3 - 1)
        optimizer.rate.move_to(step, None)
        optimizer.step(weight * (ours(inputs) - 1).square().mean())
        reference.param_groups[0]["lr"] = 0.02 * (1 - step / 40)
        reference.zero_grad()
        (weight * (theirs(inputs) - 1).square().mean()).backward()
        nn.utils.clip_grad_norm_(theirs.parameters(), max_norm or math.inf)
        reference.step()
    assert_same_weights(ours, theirs, atol=5e-6)
    assert all(parameter.grad is None for parameter in ours.parameters())


@pytest.mark.parametrize(
    ("setting", "step", "expected"),
    [
        (0.3, 500, 0.3),
        (Schedule(start=1.0, end=0.1, decay=1000), 500, 0.55),
        (Schedule(start=1.0, end=0.1, decay=1000), 1500, 0.1),
        (Schedule(start=1.0, end=0.2), 500, 0.8),  # A quarter of the run's 2,000 steps.
        (Schedule(type="exp", start=1.0, end=0.1, decay=500), 500, 0.1 + 0.9 / math.e),
    ],
)
def test_a_scheduled_value_follows_the_env_step(setting, step, expected):
    scheduled = Scheduled(setting)
    scheduled.move_to(step, 2000)
    assert [scheduled.current, scheduled.value.item()] == pytest.approx([expected] * 2)


def test_a_soft_target_moves_its_weights_by_the_share_and_copies_statistics():
    source = nn.BatchNorm1d(1)
    target = frozen_copy(source)
    nn.init.constant_(source.weight, 5.0)
    source.running_mean.fill_(3.0)
    move_target(target, source, 0.25)
    assert target.weight.item() == 0.75 * 1 + 0.25 * 5
    assert target.running_mean.item() == 3.0


def test_a_loss_from_before_a_step_cannot_be_differentiated_after_it():
    net, x = nn.Linear(2, 1), torch.ones(1, 2, requires_grad=True)
    earlier = net(x).sum()
    Adam(net.parameters(), 0.1).step(net(x).sum())
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        torch.autograd.grad(earlier, x)


@pytest.mark.parametrize("odd", [torch.ones(2, 2, dtype=torch.float64), torch.ones(2, 4)[:, ::2]])
def test_a_parameter_of_another_type_or_layout_is_trained(odd):
    weights = [nn.Parameter(torch.ones(3)), nn.Parameter(odd)]
    Adam(weights, 0.25).step(sum(weight.sum() for weight in weights))
    # Adam's first step is the learning rate, against the gradient's sign.
    assert [weight.flatten().tolist() for weight in weights] == [pytest.approx([0.75] * n) for n in (3, 4)]


def test_the_traced_moments_of_a_dead_unit_reach_zero_without_being_denormal(monkeypatch):
    monkeypatch.setattr("ding_like.policy.optim.being_traced", lambda: True)
    weight = nn.Parameter(torch.ones(1))
    optimizer = Adam([weight], 0.1, betas=(0.6, 0.6))
    for step in range(220):
        optimizer.descend([weight], [torch.full((1,), float(step == 0))])
        for moment in (optimizer.first_moment, optimizer.second_moment):
            assert not 0 < moment < torch.finfo(torch.float32).tiny
    assert optimizer.first_moment == optimizer.second_moment == 0
