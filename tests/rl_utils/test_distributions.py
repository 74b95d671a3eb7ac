import math

import pytest
import torch
from torch import tensor
from torch.distributions import Normal, TanhTransform, TransformedDistribution

from ding_like.rl_utils.distributions import Categorical, Gaussian, MultiCategorical, squashed_gaussian_sample

LOG_2PI = math.log(2 * math.pi)


def test_gaussian_terms_are_summed_over_the_action():
    gaussian = Gaussian(tensor([[1.0, 3.0]]), tensor([[2.0, 3.0]]))
    assert gaussian.mode().tolist() == [[1, 3]] and gaussian.sample(tensor([[2.0, -1.0]])).tolist() == [[5, 0]]
    logp = gaussian.log_prob(tensor([[5.0, 0.0]]))
    # The action lies 2 and -1 standard deviations from the mean.
    assert logp.tolist() == pytest.approx([-(4 + 1) / 2 - math.log(2 * 3) - LOG_2PI])
    assert gaussian.entropy().tolist() == pytest.approx([math.log(2 * 3) + 1 + LOG_2PI])


def test_a_choice_that_is_ruled_out_adds_no_entropy():
    categorical = Categorical(tensor([[1.0, 0.0, 3.0]]).log() + 7)
    assert categorical.mode().tolist() == [2]
    assert categorical.log_prob(tensor([0])).item() == pytest.approx(math.log(0.25), abs=1e-6)
    assert categorical.entropy().item() == pytest.approx(-0.25 * math.log(0.25) - 0.75 * math.log(0.75))


def test_choices_of_unequal_sizes_are_independent():
    chances = tensor([0.2, 0.8, 0.5, 0.1, 0.4])
    choices = MultiCategorical(chances.log().expand(20_000, -1), (2, 3))
    assert choices.mode()[0].tolist() == [1, 0]
    assert choices.log_prob(tensor([0, 2]).expand(20_000, -1))[0].item() == pytest.approx(math.log(0.2 * 0.4))
    assert choices.entropy()[0].item() == pytest.approx(-(chances * chances.log()).sum().item())
    first, second = choices.sample(torch.rand(20_000, 5, generator=torch.Generator().manual_seed(0))).T
    shares = (3 * first + second).bincount().view(2, 3) / 20_000
    torch.testing.assert_close(shares, chances[:2].outer(chances[2:]), rtol=0, atol=0.01)


def test_squashing_divides_the_density_by_the_slope():
    # tanh(log 2) = 3/5, where the slope is 1 - 9/25.
    action, logp = squashed_gaussian_sample(tensor([[math.log(2) - 1]]), tensor([[0.5]]), tensor([[2.0]]))
    assert action.item() == pytest.approx(0.6)
    assert logp.item() == pytest.approx(-4 / 2 - math.log(0.5) - LOG_2PI / 2 - math.log(0.64))


def test_squashed_values_and_gradients_match_torch():
    mu, log_sigma, noise = torch.randn(3, 20, 2, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    inputs = mu.requires_grad_(), (0.5 * log_sigma).exp().requires_grad_()
    action, logp = squashed_gaussian_sample(*inputs, noise)
    expected = TransformedDistribution(Normal(*inputs), TanhTransform()).log_prob(action).sum(1)
    torch.testing.assert_close(logp, expected)
    torch.testing.assert_close(*(torch.autograd.grad(x.sum(), inputs, retain_graph=True) for x in (logp, expected)))


@pytest.mark.parametrize("mu", [-50.0, 50.0])
def test_a_saturated_action_keeps_its_density(mu):
    _, logp = squashed_gaussian_sample(tensor([[mu]]), tensor([[1.0]]), tensor([[0.0]]))
    # The slope tends to 4 exp(-2 |x|). An epsilon under the logarithm would stop near 13.
    assert logp.item() == pytest.approx(100 - math.log(4) - LOG_2PI / 2)


def test_flat_actions_or_noise_never_broadcast():
    column = torch.ones(3, 1)
    with pytest.raises(ValueError, match=r"action \(3,\)"):
        Gaussian(column, column).log_prob(torch.ones(3))
    with pytest.raises(ValueError, match=r"noise \(3,\)"):
        squashed_gaussian_sample(column, column, torch.ones(3))
