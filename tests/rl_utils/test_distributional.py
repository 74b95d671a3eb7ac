import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import tensor

from ding_like.rl_utils.distributional import categorical_loss, project_distribution, quantile_loss

ATOMS = tensor([-1.0, 0.0, 1.0])


def test_a_terminal_reward_is_shared_between_its_neighbours_or_clipped():
    projected = project_distribution(tensor([[0.2, 0.3, 0.5]] * 3), tensor([0.0, 0.25, 5.0]), torch.zeros(3), ATOMS)
    # A reward exactly on an atom would lose its mass with floor and ceiling weights.
    torch.testing.assert_close(projected, tensor([[0, 1, 0], [0, 0.75, 0.25], [0, 0, 1.0]]))


def test_the_discount_shrinks_the_atoms():
    # -1, 0 and 1 move to 0, 0.5 and 1.
    projected = project_distribution(tensor([[0.2, 0.3, 0.5]]), tensor([0.5]), tensor([0.5]), ATOMS)
    torch.testing.assert_close(projected, tensor([[0, 0.2 + 0.15, 0.15 + 0.5]]))


@given(st.floats(-2, 2), st.floats(0, 0.8), st.integers(2, 51), st.integers(0, 99))
def test_a_projection_keeps_the_mass_and_within_the_support_the_mean(reward, discount, atoms, seed):
    support = torch.linspace(-10, 10, atoms)
    probs = torch.randn(1, atoms, generator=torch.Generator().manual_seed(seed)).softmax(1)
    projected = project_distribution(probs, tensor([reward]), tensor([discount]), support)
    assert projected.sum().item() == pytest.approx(1, abs=1e-5)
    assert (projected @ support).item() == pytest.approx(reward + discount * (probs @ support).item(), abs=1e-4)


def test_the_categorical_loss_is_a_cross_entropy_with_no_gradient_into_the_target():
    probs, following = tensor([[0.5, 0.4, 0.1]], requires_grad=True), tensor([[0.2, 0.3, 0.5]], requires_grad=True)
    loss = categorical_loss(probs, following, tensor([0.25]), tensor([0.0]), ATOMS)
    assert loss.item() == pytest.approx(-0.75 * math.log(0.4) - 0.25 * math.log(0.1), abs=1e-4)
    loss.sum().backward()
    assert following.grad is None


def test_the_quantile_loss_weighs_errors_by_their_side():
    quantiles, following = tensor([[0.0, 4.0]], requires_grad=True), tensor([[0.0, 8.0]], requires_grad=True)
    loss = quantile_loss(quantiles, tensor([[0.25, 0.75]]), following, tensor([1.0]), tensor([0.5]), kappa=2.0)
    # The targets are 1 and 5. From 0, both lie above: 0.25 * (0.5 + 8) / 2. From 4, one lies 3 below and one 1 above:
    # (0.25 * 4 + 0.75 * 0.5) / 2. Their sum is divided by kappa. With the sides swapped it would be 2.375.
    assert loss.tolist() == [(1.0625 + 0.6875) / 2]
    loss.sum().backward()
    assert following.grad is None
