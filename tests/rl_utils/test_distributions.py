import math

import pytest
import torch
from torch import tensor
from torch.distributions import Normal, TanhTransform, TransformedDistribution

from ding_like.rl_utils.distributions import gaussian_entropy, gaussian_log_prob, squashed_gaussian_sample

LOG_2PI = math.log(2 * math.pi)


def test_gaussian_terms_are_summed_over_the_action():
    sigma = tensor([[2.0, 3.0]])
    logp = gaussian_log_prob(tensor([[5.0, 0.0]]), tensor([[1.0, 3.0]]), sigma)
    # The action lies 2 and -1 deviations from the mean.
    assert logp.tolist() == pytest.approx([-(4 + 1) / 2 - math.log(2 * 3) - LOG_2PI])
    assert gaussian_entropy(sigma).tolist() == pytest.approx([math.log(2 * 3) + 1 + LOG_2PI])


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
        gaussian_log_prob(torch.ones(3), column, column)
    with pytest.raises(ValueError, match=r"noise \(3,\)"):
        squashed_gaussian_sample(column, column, torch.ones(3))
