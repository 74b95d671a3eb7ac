"""The dynamics ensemble, DMIL and MOPP's planner."""

import copy
import math

import numpy as np
import pytest
import torch
from torch import tensor

from ding_like.config.algorithms.mopp import PlanConfig
from ding_like.envs.learned import LearnedEnv, Prediction
from ding_like.model.dynamics import GaussianDynamics
from ding_like.policy.offline.planner import Models, Planner
from ding_like.policy.optim import Adam
from ding_like.utils import ConfigError
from tests.policy.offline.support import Formula, Level, column, falling, make, steps, train, with_critic


def test_the_dynamics_learn_mean_and_noise_at_any_scale():
    torch.manual_seed(0)

    def draw(rows=384):
        obs, action = 5000 + 100 * torch.randn(rows, 1), torch.randn(rows, 1)
        return obs, action, obs + 30 * action + 6 * torch.randn(rows, 1), 1e-3 * action[:, 0]

    dynamics = GaussianDynamics(1, 1, 3, [32, 32])
    dynamics.observe(*draw(2000))
    optimizer = Adam(dynamics.parameters(), 3e-3)
    for _ in range(400):
        optimizer.step(dynamics.loss(*draw()))
    mean, log_sigma = dynamics(tensor([[5000.0]]), tensor([[1.0]]))
    assert mean[:, 0, 0].tolist() == pytest.approx([5030] * 3, abs=4)
    assert mean[:, 0, 1].tolist() == pytest.approx([1e-3] * 3, abs=1e-4)
    assert log_sigma[:, 0, 0].exp().tolist() == pytest.approx([6] * 3, rel=0.3)


def test_the_dynamics_loss_is_each_members_on_its_own_rows():
    dynamics = GaussianDynamics(1, 1, 2, [], with_reward=False)
    for member, change in zip(dynamics.members, (1.0, 2.0), strict=True):
        member.load_state_dict({"0.weight": torch.zeros(2, 2), "0.bias": tensor([change, 100.0])})
    loss = dynamics.loss(torch.zeros(2, 1), torch.zeros(2, 1), tensor([[1.0], [2 + math.e**2]]), torch.zeros(2))
    # log sigma is at its bound of 2. The errors are 0 and one deviation, and the bounds lie 12 apart.
    assert loss.item() == pytest.approx(2 * (2 + 0.5 * math.log(2 * math.pi) + 0.12) + 0.5, abs=1e-4)


def test_a_learned_env_follows_one_member_and_pays_their_mean():
    def dynamics(obs, action):
        return tensor([[[1.0, 0.0]], [[4.0, 4.0]], [[2.0, 5.0]]]).expand(3, 2, 2), None

    dynamics.with_reward, zeros = True, torch.zeros(2, 1)
    env = LearnedEnv(dynamics, done_fn=lambda previous, obs, action, following: following > 3)
    following, reward, done, uncertainty = env.step(zeros, zeros, zeros, tensor([1, 2]))
    assert (following.tolist(), reward.tolist(), done.tolist()) == ([[4], [2]], [3, 3], [True, False])
    assert uncertainty.tolist() == pytest.approx([math.hypot(1, 5)] * 2)
    with pytest.raises(ConfigError, match="one value for each row"):
        LearnedEnv(dynamics, reward_fn=lambda *_: 1.0).step(zeros, zeros, zeros, tensor([1, 2]))


def with_generated(expert, generated):
    expert.arrays["generated"] = generated.arrays
    return expert


@pytest.mark.parametrize(("belief", "weights"), [(0.5, (8, 2)), (0.01, (0, 1 / 0.9))])
def test_dmil_weights_both_likelihoods_by_the_discriminator(belief, weights):
    policy = make("dmil", model=with_critic(Level(sigma=1.0), None), train_f_steps=0)
    policy.discriminator = Formula(lambda rows: 0 * rows[:, :1] + math.log(belief / (1 - belief)))
    batch = with_generated(steps([0.0], next_obs=1.0), steps([math.tanh(1)], next_obs=-2.0))
    rows = [tensor([[0.0], [0.0]]), tensor([[0.0], [math.tanh(1)]]), tensor([[1.0], [-2.0]]), None]
    dynamics_nll = -policy.dynamics.log_density(*rows).flatten().detach().numpy()
    output, constant = policy.learn(batch), 0.5 * math.log(2 * math.pi)
    nll = constant, constant + 0.5 + math.log(1 - math.tanh(1) ** 2)
    assert output["policy_loss"] == pytest.approx(np.dot(weights, nll), rel=1e-4)
    assert output["dynamics_loss"] == pytest.approx(np.dot(weights, dynamics_nll), rel=1e-4)
    assert output["discriminator_loss"] == pytest.approx(-math.log(belief) - math.log(1 - belief))


def test_a_confidently_wrong_discriminator_still_learns():
    policy = make("dmil", train_f_steps=0)
    policy.discriminator.last.bias.data.fill_(-30)
    policy.learn(with_generated(steps([0.0]), steps([0.5])))
    assert policy.discriminator.last.bias.item() > -30


def test_dmils_actor_stands_still_while_the_dynamics_are_pretrained(caplog):
    policy = make("dmil", train_f_steps=3, alpha1=5)
    actor, dynamics = copy.deepcopy(policy.model.state_dict()), policy.dynamics.members[0].last.bias.clone()
    train(policy, steps([0.5], next_obs=1.0), 3)
    torch.testing.assert_close(policy.model.state_dict(), actor, rtol=0, atol=0)
    assert not torch.equal(dynamics, policy.dynamics.members[0].last.bias) and not policy.pretraining
    assert "below 10" in caplog.text


def test_dmil_generates_the_step_after_a_logged_one_on_schedule():
    policy = make("dmil", model=with_critic(Formula(lambda obs: (obs, 0 * obs + 1)), None), train_f_steps=2)
    policy.dynamics = Formula(lambda obs, action: ((obs + action)[None],))
    rows = {key: value.item() for key, value in policy.imagine(tensor([[0.25]]), tensor([[0.25]])).items()}
    third = 0.5 + math.tanh(0.5)
    assert rows == pytest.approx(
        {"obs": 0.5, "action": math.tanh(0.5), "next_obs": third, "next_action": math.tanh(third)}
    )
    counts = []
    for policy.update_count, kept in ((1, 0), (2, 0), (3, 400), (1000, 400)):
        counts.append(policy.rows_to_generate(400, kept, 400))
    assert counts == [0, 400, 0, 40]


def planned(reward, uncertainty=torch.zeros_like, value=None, done=None, threshold=1.0, plan=0.0, **settings):
    """Plan in a box of [-10, 10], with proposals around 0. The functions take actions in its units."""
    settings = {
        "pred_len": 1,
        "pop_size": 20_000,
        "maxq": False,
        "use_value_fn": False,
        "n_action_samples": 1,
    } | settings
    settings = PlanConfig(**{"noise_sigma": 0.5, "kappa": 2} | settings)

    def step(previous, obs, action, choice):
        taken = 10 * action[:, 0]
        return Prediction(
            10 * action, reward(taken), taken > math.inf if done is None else done(taken), uncertainty(taken)
        )

    models = Models(lambda obs: (0 * obs[None], 0 * obs[None] + 1e-4), value, step, threshold, 10.0)
    zero, earlier = torch.zeros(1, 1), torch.full((settings.pred_len, 1, 1), plan / 10)
    return (10 * Planner(settings, 1)(models, zero, earlier, zero)).flatten().tolist()


def test_the_plan_is_the_proposal_tilted_by_the_return():
    # N(0, 0.5^2) times exp(-2 (a - 0.3)^2) has precisions 4 and 4, so its mean is half-way.
    assert planned(lambda action: -((action - 0.3) ** 2)) == pytest.approx([0.15], abs=0.02)


def test_uncertain_rollouts_are_dropped_however_well_they_pay():
    assert planned(lambda action: action, uncertainty=lambda action: 2.0 * (action > 0))[0] < 0


def test_if_all_are_uncertain_the_least_uncertain_fifth_is_kept():
    # The mean of a normal's lowest fifth is -1.4 deviations.
    assert planned(torch.zeros_like, uncertainty=lambda action: 10 + action) == pytest.approx([-0.7], abs=0.02)


def test_the_critics_choose_among_proposals_and_value_the_horizon():
    def value(obs, action):
        return obs[:, 0] + 10 * action[:, 0]

    # The larger of two normal draws has a mean of 1 / sqrt(pi) deviations.
    found = planned(torch.zeros_like, value=value, maxq=True, n_action_samples=2)
    assert found == pytest.approx([0.5 / math.sqrt(math.pi)], abs=0.02)
    # exp(2 a) moves N(0, 0.5^2) by 2 * 0.25.
    assert planned(torch.zeros_like, value=value, use_value_fn=True) == pytest.approx([0.5], abs=0.03)


def test_nothing_accrues_after_the_end():
    def always(action):
        return action < math.inf

    found = planned(
        lambda action: action, value=lambda obs, action: 9 * obs[:, 0], done=always, pred_len=2, use_value_fn=True
    )
    assert found == pytest.approx([0.5, 0], abs=0.04)


def test_a_proposal_is_mixed_with_the_previous_plan():
    assert planned(torch.zeros_like, beta=0.25, plan=2.0) == pytest.approx([0.5], abs=0.02)


def test_each_env_keeps_its_own_plan_and_begins_with_the_behaviours_action():
    policy = make("mopp", settings={"plan.beta": 1, "plan.pred_len": 3, "plan.pop_size": 4})
    state = np.float32([[1, 0.9, 0.1, 0.2, 0.3], [0, 0, 0, 0, 0]])
    output, usual = policy.exploit(column([0, 0]), state), policy.model(torch.zeros(1, 1))[0].mean().item()
    assert output["action"][:, 0] == pytest.approx([0.1, usual])
    assert output["next_state"] == pytest.approx(np.array([[1, 0.1, 0.2, 0.3, 0.3], [1, *[usual] * 4]]))


@pytest.mark.slow
def test_mopps_critics_value_the_logged_behaviour_and_skip_rows_without_a_next_action():
    settings = {"discount_factor": 0.5, "plan.uncertainty_percentile": 100}
    policy = make("mopp", settings=settings, target_theta=0.2, learning_rate_q=falling(1e-2, 400))
    batch = steps([0.5, -0.5, 0.5], [1.0, 0.0, 99.0], terminated=False, next_action=column([-0.5, 0.5, 0.5]))
    batch.has_next_action = np.array([True, True, False])
    train(policy, batch, 400)
    # Q(0.5) = 1 + Q(-0.5) / 2 and Q(-0.5) = Q(0.5) / 2. The best policy's would be 2 and 1.
    values = policy.model.critic[0](torch.zeros(2, 1), tensor([[0.5], [-0.5]])).flatten()
    assert values.tolist() == pytest.approx([4 / 3, 2 / 3], abs=0.03)
    assert policy.threshold() == policy.model.uncertainties.max() > 0


@pytest.mark.parametrize("name", ["mopp", "dmil"])
def test_a_stand_in_for_a_terminal_observation_teaches_the_dynamics_nothing(name):
    losses = []
    for stand_in in (0.0, 9.0):
        batch = steps([0.0] * 3, next_obs=[1.0, 1.0, stand_in], next_action=column([0] * 3))
        batch.has_next_obs = np.array([True, True, False])
        losses.append(make(name).learn(batch)["dynamics_loss"])
    assert losses[0] == losses[1]
