"""BC, IQL, TD3+BC, DOGE and CQL, on problems whose answers can be derived."""

import copy
import math

import numpy as np
import pytest
import torch
from gymnasium import spaces

from tests.policy.offline.support import Formula, Level, action_of, column, falling, make, steps, train, with_critic

WIDE = spaces.Box(-2, 2, (1,), np.float32)
HALVES = steps([0.5, -0.5] * 8, reward=[1.0, 0.0] * 8)


def test_bc_recovers_a_squashed_gaussian():
    policy, rng = make("bc", learning_rate=falling(1e-2, 400)), np.random.default_rng(0)
    train(policy, lambda: steps(np.tanh(rng.normal(0.3, 0.2, 256))), 400)
    assert [each.item() for each in policy.gaussian(torch.zeros(1, 1))] == pytest.approx([0.3, 0.2], abs=0.03)


def test_bcs_density_integrates_to_one_in_the_envs_units():
    policy, grid = make("bc", WIDE, action_units="env"), torch.linspace(-0.999, 0.999, 401)
    with torch.no_grad():
        density = torch.stack([(-policy.errors(torch.zeros(1, 1), each.view(1, 1))["nll"]).exp() for each in grid])
    assert torch.trapezoid(density, 2 * grid).item() == pytest.approx(1, abs=1e-3)


def test_bc_by_squared_error_finds_the_mean_action():
    policy = make("bc", loss="mse", learning_rate=falling(1e-2, 300))
    train(policy, steps([1.0, 0.0, 0.0, 0.2]), 300)
    assert action_of(policy) == pytest.approx(0.3, abs=0.01)


def test_discrete_bc_finds_the_logged_frequencies():
    policy, batch = make("discrete_bc", spaces.Discrete(3), learning_rate=falling(1e-2, 200)), steps([0] * 4)
    batch.action = np.array([2, 2, 2, 0])
    output = train(policy, batch, 200)
    assert torch.tensor(policy.exploit(column([0]))["logit"]).softmax(1)[0].tolist() == pytest.approx(
        [0.25, 0, 0.75], abs=0.01
    )
    assert output["error_rate"] == 0.25


def test_iql_finds_the_expectile_and_weights_by_advantage():
    rates = dict.fromkeys(("learning_rate_value", "learning_rate_q", "learning_rate_policy"), falling(5e-3, 600))
    policy = make("iql", target_theta=0.1, **rates)
    output = train(policy, HALVES, 600)
    # The weights are e^(2 * 0.2) and e^(2 * -0.8), so the mean before squashing is atanh(0.5) * tanh(1).
    assert output["value"] == pytest.approx(0.8, abs=0.02)
    assert action_of(policy) == pytest.approx(math.tanh(math.atanh(0.5) * math.tanh(1)), abs=0.02)


def test_iqls_critics_bootstrap_from_the_value_of_the_next_state():
    policy = make("iql", model=with_critic(Level(sigma=1.0), lambda obs, action: [0 * obs, 0 * obs + 1]))
    policy.value = Formula(lambda obs: 10 * obs)
    output = policy.learn(steps([0, 0], reward=1.0, next_obs=0.5, terminated=[False, True]))
    # The targets are 1 + 0.99 * 5 and 1, for critics that say 0 and 1.
    assert output["critic_loss"] == pytest.approx((5.95**2 + 4.95**2 + 1 + 0) / 2)


@pytest.mark.parametrize("scale", [1, 100])
def test_td3_bc_balances_a_value_of_any_scale_against_the_data(scale):
    model = with_critic(Level(), lambda obs, action: scale * (action + 10))
    policy = make("td3_bc", model=model, actor_update_freq=1, learning_rate_actor=falling(1e-2, 300))
    train(policy, steps([0.0] * 4), 300)
    assert action_of(policy) == pytest.approx(-5 + math.sqrt(25 + 1.25), abs=1e-3)  # 2a (a + 10) = 2.5


def test_td3_bc_can_measure_distances_in_the_envs_units():
    for units, gap in {"unit": 0.25, "env": 1.0}.items():
        policy = make("td3_bc", WIDE, model=with_critic(Level(), lambda obs, action: action), action_units=units)
        assert policy.learn(steps([0.5]))["data_gap"] == gap


def test_td3_bcs_target_takes_the_lowest_critic_at_a_smoothed_action():
    model = with_critic(Level(), lambda obs, action: [action + 5, action, action + 9])
    policy = make("td3_bc", model=model)
    batch = {key: torch.as_tensor(value) for key, value in steps([0, 0]).arrays.items()}
    batch["discount"] = torch.tensor([0.5, 0.5])
    output = policy.update(batch, torch.tensor([[1.0], [-9.0]]), with_actor=False)
    # The noise is 0.2 and, clipped, -0.5. So the targets are 0.1 and -0.25.
    expected = sum((value - target) ** 2 for value in (5, 0, 9) for target in (0.1, -0.25)) / 2
    assert output["critic_loss"].item() == pytest.approx(expected)


@pytest.mark.parametrize(("name", "moved_at"), [("td3_bc", [0, 6]), ("iql", [0, 3, 6]), ("cql", [0, 3, 6])])
def test_targets_move_on_every_third_occasion(name, moved_at):
    policy, moved = make(name, target_update_freq=3), []
    for update in range(8):
        before = copy.deepcopy(policy.target_model.critic.state_dict())
        policy.learn(HALVES)
        if any(not torch.equal(value, before[key]) for key, value in policy.target_model.critic.state_dict().items()):
            moved.append(update)
    assert moved == moved_at


def test_doges_distance_is_flat_between_the_logged_actions():
    policy = make("doge", learning_rate_distance=falling(1e-2, 600), actor_update_freq=1000)
    train(policy, HALVES, 600)
    grid = torch.linspace(-1.4, 1.4, 15)[:, None]
    torch.testing.assert_close(policy.distance(0 * grid, grid), grid.abs().clamp(min=0.5), rtol=0, atol=0.05)


def test_doges_multiplier_moves_by_a_factor_and_the_actor_through_the_distance():
    model = with_critic(Level(math.atanh(0.1)), lambda obs, action: 0 * action + 1)
    policy = make("doge", model=model, train_d_steps=0)
    policy.distance = Formula(lambda obs, action: action.abs())
    output = policy.learn(steps([0.0]))
    assert policy.multiplier.item() == pytest.approx(5.00015, abs=1e-8)
    assert output["actor_loss"] == pytest.approx(5.00015 * 0.1 - 2.5) and action_of(policy) < 0.1


def test_doge_trains_its_distance_for_just_so_many_updates():
    policy = make("doge", train_d_steps=2)
    assert ["distance_loss" in policy.learn(HALVES) for _ in range(4)] == [True, True, False, False]


def cql_update(critic, **learn):
    policy = make("cql", model=with_critic(Level(sigma=1.0), critic), num_actions=1, alpha=0.5, **learn)
    batch = {key: torch.as_tensor(value) for key, value in steps([0.25], 1.0, 2.0, 3.0).arrays.items()}
    output = policy.update(batch | {"discount": torch.tensor([0.5])}, torch.zeros(4, 1, 1), torch.tensor([[[-0.5]]]))
    return policy, {key: value.item() for key, value in output.items()}


def test_cql_values_all_its_draws_at_the_rows_own_state():
    _, output = cql_update(lambda obs, action: obs + action, min_q_weight=5)
    # Both of the actor's draws are 0, of density 1 / sqrt(2 pi); the uniform one is -0.5, of density 1 / 2.
    gap = math.log(2 * math.exp(2) * math.sqrt(2 * math.pi) + 2 * math.exp(1.5)) - 2.25
    assert output["conservative_gap"] == pytest.approx(gap)
    assert output["critic_loss"] == pytest.approx((1 + 0.5 * 3 - 2.25) ** 2 + 5 * gap)


def test_cqls_target_may_include_the_entropy():
    _, output = cql_update(lambda obs, action: obs + action, with_q_entropy=True)
    assert output["target_q_value"] == pytest.approx(3 + 0.5 * math.log(math.sqrt(2 * math.pi)))


@pytest.mark.parametrize(("threshold", "direction"), [(0, 1), (10, -1)])
def test_cqls_learned_weight_rises_while_the_gap_is_above_its_threshold(threshold, direction):
    policy, output = cql_update(lambda obs, action: obs + action, with_lagrange=True, lagrange_thresh=threshold)
    assert output["lagrange"] == 1 and policy.log_lagrange.item() == pytest.approx(direction * 3e-4, rel=1e-3)


def test_discrete_cql_prefers_what_the_data_shows_where_dqn_would_not():
    batch = steps([0] * 4, reward=-5.0)
    batch.action = np.zeros(4, np.int64)
    for weight, action in ((0, 1), (20, 0)):
        policy = make("discrete_cql", spaces.Discrete(2), min_q_weight=weight, learning_rate=1e-2)
        train(policy, batch, 200)
        assert policy.exploit(column([0]))["action"].tolist() == [action]
