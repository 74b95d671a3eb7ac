import pytest
import torch
from torch import tensor

from ding_like.rl_utils import best_action, huber, select, td_error
from ding_like.rl_utils.returns import bootstrap_discount


def q_learning_error(q, action, reward, discount, next_target, next_online=None):
    following = best_action(next_target if next_online is None else next_online)
    return td_error(select(q, action), reward, discount, select(next_target, following))


def test_only_termination_stops_the_bootstrap():
    terminated = tensor([False, True])
    assert bootstrap_discount(terminated, 0.5).tolist() == [0.5, 0.0]
    assert bootstrap_discount(terminated, 0.5, ignore_done=True).tolist() == [0.5, 0.5]


def test_td_error_passes_a_gradient_to_the_value_alone():
    value, next_value = tensor([2.0, 2.0], requires_grad=True), tensor([10.0, 10.0], requires_grad=True)
    error = td_error(value, tensor([1.0, 1.0]), tensor([0.5, 0.0]), next_value)
    # 1 + 0.5 * 10 - 2 = 4, and 1 - 2 = -1. Discounting the reward too would give 3.5.
    assert error.tolist() == [4.0, -1.0]
    error.sum().backward()
    assert value.grad.tolist() == [-1.0, -1.0]
    assert next_value.grad is None


@pytest.mark.parametrize(("next_online", "target"), [(tensor([[1.0, 2.0]]), 1.5), (None, 5.0)])
def test_double_q_values_the_online_choice_with_the_target_network(next_online, target):
    q = tensor([[7.0, 0.25]], requires_grad=True)
    error = q_learning_error(
        q, tensor([1]), tensor([0.0]), tensor([0.5]), next_target=tensor([[10.0, 3.0]]), next_online=next_online
    )
    # Double: the online network picks action 1, so 0.5 * 3. Plain: 0.5 * 10. Swapped networks would give 0.5 * 1.
    assert error.tolist() == [target - 0.25]
    error.sum().backward()
    assert q.grad.tolist() == [[0.0, -1.0]]


def test_an_action_ruled_out_with_minus_infinity_does_not_spoil_the_others():
    values = tensor([[-torch.inf, 4.0]])
    error = q_learning_error(values, tensor([1]), tensor([1.0]), tensor([0.5]), next_target=values, next_online=values)
    assert error.tolist() == [1 + 0.5 * 4 - 4]


def test_a_column_never_broadcasts_against_a_flat_vector():
    flat, q = tensor([1.0, 2.0]), torch.zeros(2, 2)
    with pytest.raises(ValueError, match=r"value \(2, 1\), reward \(2,\)"):
        td_error(flat[:, None], flat, flat, flat)
    with pytest.raises(ValueError, match=r"action must have shape \(2,\), but has \(2, 1\)"):
        q_learning_error(q, tensor([[0], [1]]), flat, flat, next_target=q)


def test_huber_is_quadratic_and_then_linear():
    error = tensor([-5.0, -1.0, 0.5, 3.0], requires_grad=True)
    loss = huber(error, threshold=2.0)
    # 2 * (5 - 1), 1 / 2, 0.25 / 2, 2 * (3 - 1). Smooth L1, which divides by the threshold, would give half of each.
    assert loss.tolist() == [8.0, 0.5, 0.125, 4.0]
    loss.sum().backward()
    assert error.grad.tolist() == [-2.0, -1.0, 0.5, 2.0]
