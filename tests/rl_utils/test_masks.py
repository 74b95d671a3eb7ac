import torch
from torch import tensor

from ding_like.rl_utils.masks import best_action, masked_logits, uniform_action

MASK = tensor([[True, False, True]])


def test_the_best_legal_action_is_chosen_however_low_its_value():
    assert best_action(tensor([[1.0, 9.0, 3.0]]), MASK).tolist() == [2]
    assert best_action(tensor([[-2e30, 0.0, -1e30]]), MASK).tolist() == [2]
    assert best_action(tensor([[1.0, 9.0, 3.0]])).tolist() == [1]


def test_legal_actions_share_the_unit_interval_evenly():
    draws = tensor([0, 0.499, 0.5, 1 - 2**-53], dtype=torch.float64)
    assert uniform_action(draws, 3, MASK.expand(4, -1)).tolist() == [0, 0, 2, 2]
    assert uniform_action(draws, 3, ~MASK.expand(4, -1)).tolist() == [1, 1, 1, 1]


def test_masked_logits_stay_finite_where_nothing_is_legal():
    probs = masked_logits(torch.zeros(2, 3), torch.cat([MASK, MASK & False])).softmax(1)
    assert probs[0].tolist() == [0.5, 0, 0.5] and probs.isfinite().all()
