"""An actor and its critics under wider bounds than they were trained with."""

import pytest
import torch

from ding_like.model import ContinuousQAC


def action_of(model, obs):
    output = model(obs, "compute_actor")
    return output["action"] if "action" in output else output["logit"][0].tanh()


def values_of(model, obs, action):
    return torch.stack(model({"obs": obs, "action": action}, "compute_critic")["q_value"])


@pytest.mark.parametrize("form", ["regression", "reparameterization"])
def test_moved_actions_are_the_old_ones_and_have_their_values(form):
    torch.manual_seed(0)
    model, obs = ContinuousQAC(3, 2, form, twin_critic=True, learned_range=True), 5 * torch.randn(50, 3)
    for _ in range(3):  # Moves add up.
        scale = 0.2 + 0.5 * torch.rand(2)
        shift = (1 - scale) * (2 * torch.rand(2) - 1)
        before = action_of(model, obs)
        values = values_of(model, obs, before)
        model.move_actions(scale, shift)
        after = action_of(model, obs)
        torch.testing.assert_close(after, scale * before + shift)
        torch.testing.assert_close(values_of(model, obs, after), values, atol=1e-4, rtol=0)


@pytest.mark.parametrize("form", ["regression", "reparameterization"])
def test_the_actor_can_learn_actions_outside_its_old_bounds(form):
    torch.manual_seed(0)
    model, obs = ContinuousQAC(3, 1, form, learned_range=True), torch.randn(8, 3)
    model.move_actions(torch.tensor([0.25]), torch.tensor([0.0]))
    optimizer = torch.optim.Adam(model.actor.parameters(), 0.02)
    for _ in range(60):
        optimizer.zero_grad()
        (-action_of(model, obs).mean()).backward()
        optimizer.step()
    assert action_of(model, obs).min() > 0.5
