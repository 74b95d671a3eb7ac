import math

import pytest
import torch
from torch import tensor

from ding_like.rl_utils.policy_gradient import clipped_surrogate_loss, standardise


def test_the_surrogate_clips_only_changes_that_would_pay():
    ratio = tensor([1.5, 1.5, 0.5, 0.5, 1.1])
    old_logp = torch.full((5,), -2.0, requires_grad=True)
    logp = (ratio.log() - 2).requires_grad_()
    advantage = tensor([2.0, -2.0, 2.0, -2.0, 2.0], requires_grad=True)
    loss, kl, clipped = clipped_surrogate_loss(logp, old_logp, advantage, 0.2)
    # -min(3, 2.4), -min(-3, -2.4), -min(1, 1.6), -min(-1, -1.6), -2.2. Always clipping would give 2.4 and -1.6.
    assert loss.tolist() == pytest.approx([-2.4, 3.0, -1.0, 1.6, -2.2])
    assert clipped.tolist() == [True, True, True, True, False]
    # ratio - 1 - log(ratio), which is never negative, unlike -log(ratio).
    assert kl[[0, 2]].tolist() == pytest.approx([0.5 - math.log(1.5), math.log(2) - 0.5], abs=1e-6)
    loss.sum().backward()
    assert logp.grad.tolist() == pytest.approx([0.0, 3.0, -1.0, 0.0, -2.2])
    assert old_logp.grad is None and advantage.grad is None


def test_the_surrogate_refuses_a_column_of_advantages():
    with pytest.raises(ValueError, match=r"advantage \(2, 1\)"):
        clipped_surrogate_loss(torch.zeros(2), torch.zeros(2), torch.zeros(2, 1), 0.2)


@pytest.mark.parametrize(
    ("advantage", "expected"),
    [([1.0, 3.0, 5.0], [-1.0, 0.0, 1.0]), ([4.0, 4.0], [0.0, 0.0]), ([7.0], [7.0])],  # sqrt((4 + 0 + 4) / 2) = 2.
)
def test_standardise_stays_finite(advantage, expected):
    assert standardise(tensor(advantage)).tolist() == pytest.approx(expected)
