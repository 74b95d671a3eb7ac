import copy
import math

import numpy as np
import pytest
import torch
from torch.distributions import Normal, TanhTransform, TransformedDistribution

from ding_like.utils.errors import ConfigError
from tests.policy.support import assert_same_weights, collected, make, perturb


def sample(model, obs, noise):
    mu, sigma = model(obs, "compute_actor")["logit"]
    squash = TanhTransform(cache_size=1)
    action = squash(mu + sigma * noise)
    return action, TransformedDistribution(Normal(mu, sigma), squash).log_prob(action).sum(1)


def critics(model, obs, action):
    values = model({"obs": obs, "action": action}, "compute_critic")["q_value"]
    return values if isinstance(values, list) else [values]


def smallest(values):
    return torch.min(values[0], values[-1])


def descend(optimizer, loss):
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()


@pytest.mark.parametrize(
    ("learn", "weighted", "twin"),
    [
        ({}, False, True),
        ({"auto_alpha": False}, False, True),
        ({"target_entropy": 1.3, "ignore_done": True}, True, True),
        ({}, False, False),
    ],
)
def test_updates_match_a_reference(learn, weighted, twin):
    rates = {"learning_rate_q": 0.01, "learning_rate_policy": 0.003, "learning_rate_alpha": 0.05}
    learn = rates | {"alpha": 0.5, "target_theta": 0.2} | learn
    flags = {"priority": True, "priority_IS_weight": weighted}
    policy = make("sac", arguments={"twin_critic": twin}, discount_factor=0.9, learn=learn, **flags)
    perturb(policy.target_model)  # Its actor too, which no target may use.
    model, target, rng = map(copy.deepcopy, (policy.model, policy.target_model, policy.learn_noise))
    log_alpha = torch.tensor(math.log(0.5), requires_grad=True)
    for_critic, for_actor, for_alpha = map(
        torch.optim.Adam, (model.critic.parameters(), model.actor.parameters(), [log_alpha]), rates.values()
    )
    for seed in range(6):
        batch = collected(policy, seed=seed)
        batch.priority_IS = torch.rand(len(batch))
        before = batch.copy()
        output = policy.learn(batch)
        np.testing.assert_equal(batch.arrays, before.arrays)

        noise, alpha = torch.from_numpy(rng.standard_normal((2, 12, 2), np.float32)), log_alpha.exp().item()
        with torch.no_grad():
            action, logp = sample(model, batch.next_obs, noise[0])
            soft_value = smallest(critics(target, batch.next_obs, action)) - alpha * logp
            wanted = batch.reward + 0.9 * (~batch.terminated | learn.get("ignore_done", False)) * soft_value
        errors = [value - wanted for value in critics(model, batch.obs, batch.action)]
        critic_loss = sum(((batch.priority_IS if weighted else 1) * error**2).mean() for error in errors)
        descend(for_critic, critic_loss)
        action, logp = sample(model, batch.obs, noise[1])
        policy_loss = (alpha * logp - smallest(critics(model, batch.obs, action))).mean()
        descend(for_actor, policy_loss)
        if learn.get("auto_alpha", True):
            descend(for_alpha, -(log_alpha * (logp.detach() + learn.get("target_entropy", -2))).mean())
        old = target.state_dict()
        target.load_state_dict({key: 0.8 * old[key] + 0.2 * new for key, new in model.state_dict().items()})

        reported = [output[key] for key in ("critic_loss", "policy_loss", "alpha")]
        assert reported == pytest.approx([critic_loss.item(), policy_loss.item(), alpha], abs=1e-4)
        assert output["priority"] == pytest.approx((sum(map(abs, errors)) / len(errors)).tolist(), abs=1e-4)
        assert_same_weights(policy.model, model)
        assert_same_weights(policy.target_model.critic, target.critic)


@pytest.mark.parametrize(("target_entropy", "direction"), [(10, 1), (-10, -1)])
def test_the_temperature_rises_when_the_entropy_is_too_low(target_entropy, direction):
    policy = make("sac", learn={"target_entropy": target_entropy, "learning_rate_alpha": 0.1})
    alphas = [policy.learn(collected(policy))["alpha"] for _ in range(2)]
    # Adam's first step has the size of its rate.
    assert alphas == pytest.approx([0.2, 0.2 * math.exp(0.1 * direction)], rel=1e-4)


def test_actions_are_squashed_draws_around_the_greedy_one():
    policy, obs = make("sac"), np.ones((20_000, 3), np.float32)
    mu, sigma = (part[0].tolist() for part in policy.model(torch.ones(1, 3), "compute_actor")["logit"])
    assert policy.exploit(obs[:1])["action"][0] == pytest.approx(np.tanh(mu))
    raw = np.arctanh(policy.explore(obs)["action"].astype(float))
    assert [*raw.mean(0), *raw.std(0)] == pytest.approx([*mu, *sigma], abs=0.04)


def test_the_critics_learn_scaled_rewards():
    policy = make("sac", reward_norm=True)
    batch = collected(policy)
    batch.terminated[:] = True
    scaled = batch.reward / policy.reward_scaler.moments.scale()
    expected = sum((value - scaled).square().mean() for value in critics(policy.model, batch.obs, batch.action))
    assert policy.learn(batch)["critic_loss"] == pytest.approx(expected.item())


def test_a_temperature_of_zero_must_be_fixed():
    with pytest.raises(ConfigError, match="auto_alpha=false"):
        make("sac", learn={"alpha": 0})
    policy = make("sac", learn={"alpha": 0, "auto_alpha": False})
    assert policy.learn(collected(policy))["alpha"] == 0
