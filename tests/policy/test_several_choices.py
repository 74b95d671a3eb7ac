"""MultiDiscrete and MultiBinary actions, beyond what the contract test covers."""

import math

import numpy as np
import pytest
import torch
from gymnasium import spaces
from gymnasium.vector import SyncVectorEnv

from ding_like.envs import BatchedEnvManager, VectorEnvManager
from ding_like.policy import PPOPolicy
from ding_like.spaces import action_spec
from ding_like.utils.errors import ConfigError, EnvError
from tests.executor.test_parity import TRACING, assert_parity
from tests.policy.runs import ENVS, config, learned
from tests.policy.switchboard import Echo, Switchboard

# The first entry's probabilities are (1/4, 3/4), and the second's (1/2, 1/4, 1/4).
LOGIT = torch.tensor([[1.0, 3.0, 10.0, 5.0, 5.0]]).log()


@pytest.fixture
def policy():
    return PPOPolicy({"model": {"obs_shape": 1, "action_shape": [2, 3]}})


def test_probabilities_multiply_and_entropies_add(policy):
    logit = LOGIT.clone().requires_grad_()
    distribution = policy.actions.distribution(logit)
    logp, entropy = distribution.log_prob(torch.tensor([[1, 2]])), distribution.entropy()
    # One softmax over all five logits would give 3/24 * 5/24.
    assert logp.item() == pytest.approx(math.log(3 / 4 * 1 / 4))
    assert entropy.item() == pytest.approx((math.log(4) / 4 + 3 / 4 * math.log(4 / 3)) + 1.5 * math.log(2))
    # Each entry's gradient is its one-hot choice minus its probabilities.
    (gradient,) = torch.autograd.grad(logp + 0 * entropy, logit)
    assert gradient[0].tolist() == pytest.approx([-1 / 4, 1 / 4, -1 / 2, -1 / 4, 3 / 4])
    assert policy.acting.greedy(policy.actions, {"logit": LOGIT}, None)["action"].tolist() == [[1, 0]]


def test_entries_are_drawn_independently(policy):
    noise = torch.from_numpy(np.random.default_rng(0).random((20_000, 5), np.float32))
    action = policy.acting.explore(policy.actions, {"logit": LOGIT.expand(20_000, 5)}, None, noise)["action"]
    shares = torch.bincount(3 * action[:, 0] + action[:, 1]) / 20_000
    assert shares.tolist() == pytest.approx(np.outer([1 / 4, 3 / 4], [1 / 2, 1 / 4, 1 / 4]).ravel(), abs=0.01)


@pytest.mark.parametrize("manager", ["base", "subprocess"])
def test_ppo_learns_multi_binary_actions(manager):
    act = learned("ppo", "switchboard:Switchboard", 480, f"env.manager.type={manager}", binary=True)
    assert [act(lamp).tolist() for lamp in (0, 1)] == [[1, 0, 1], [0, 1, 1]]


def test_a_mask_covers_the_choices_of_all_entries():
    act = learned("ppo", "switchboard:Guarded", 480)
    assert act(0, action_mask=[1, 1, 1, 1, 1, 0, 1, 0, 0, 1]).tolist() == [[-1, 5], [1, 0]]


def test_an_entry_with_no_legal_choice_is_refused():
    with pytest.raises(EnvError, match="allows no action"):
        learned("ppo", "switchboard:Guarded", 100, trapped=True)


def test_vector_and_batched_envs_get_the_spaces_own_values():
    batched = BatchedEnvManager(Echo(), 2)
    batched.launch()
    assert batched.advance(np.array([[0, 1], [2, 0]])).next_obs.tolist() == [[-1, 6], [1, 5]]
    vector = VectorEnvManager(SyncVectorEnv([Switchboard] * 2))
    vector.launch()
    right = np.array([[0, 0, 3, 0], [2, 1, 0, 0]])
    assert vector.advance(right[vector.observations]).reward.tolist() == [1, 1]


@pytest.mark.parametrize("action", [[[2, 0]], [[0, -1]], [[0.0, 1.0]], [[0, 1, 0]]])
def test_an_action_outside_the_choices_is_refused(action):
    with pytest.raises(ValueError, match="Actions must"):
        action_spec(spaces.MultiDiscrete([2, 3])).to_env(np.array(action))


@pytest.mark.parametrize("shape", [5, 6, [3, 2]])
def test_another_action_shape_is_refused(shape):
    with pytest.raises(ConfigError, match=r"needs \[2, 3\]"):
        PPOPolicy.complete_model_config({"action_shape": shape}, spaces.Discrete(2), spaces.MultiDiscrete([2, 3]))


@pytest.mark.parametrize("executor", TRACING)
def test_traced_equals_eager(executor, monkeypatch):
    settings = config("ppo", ENVS["multi_discrete"], 128, 3e-4)
    assert_parity(monkeypatch, settings, executor, ["policy.learn.batch_size=16"], steps=400)


def test_random_actions_keep_to_the_mask_of_each_entry():
    policy = PPOPolicy({"model": {"obs_shape": 1, "action_shape": [2, 3]}})
    seen = spaces.Dict(observation=spaces.Box(0, 1, (1,)), action_mask=spaces.MultiBinary(5))
    policy.bind(seen, spaces.MultiDiscrete([2, 3]))
    obs = {"observation": np.zeros((50, 1), np.float32), "action_mask": np.tile([0, 1, 1, 0, 1], (50, 1))}
    action = policy.act_at_random(obs, np.random.default_rng(0))["action"]
    assert set(map(tuple, action.tolist())) == {(1, 0), (1, 2)}
