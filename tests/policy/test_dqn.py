import copy

import numpy as np
import pytest
import torch
from gymnasium import spaces
from torch import nn
from torch.nn import functional

from ding_like.utils import Batch
from ding_like.utils.errors import PipelineError, TrainingError
from tests.policy.support import Net, assert_same_weights, collected, make, perturb


@pytest.mark.parametrize("dueling", [True, False])
@pytest.mark.parametrize(
    ("learn", "weighted"),
    [
        ({}, False),
        ({"double": False}, False),
        ({}, True),
        ({"loss": "huber", "grad_clip_value": 0.3}, True),
        ({"target_update_freq": None, "target_theta": 0.2}, False),
        ({"ignore_done": True}, False),
    ],
)
def test_updates_match_a_reference(learn, weighted, dueling):
    learn = {"learning_rate": 0.01, "target_update_freq": 3} | learn
    flags = {"priority": True, "priority_IS_weight": weighted}
    policy = make("dqn", arguments={"dueling": dueling}, discount_factor=0.9, learn=learn, **flags)
    perturb(policy.target_model)  # So that the two networks prefer different actions.
    online, target = copy.deepcopy(policy.model), copy.deepcopy(policy.target_model)
    optimizer = torch.optim.Adam(online.parameters(), 0.01)
    for step in range(1, 8):
        batch = collected(policy, seed=step)
        batch.priority_IS = torch.rand(len(batch))
        before = batch.copy()
        output = policy.learn(batch)
        np.testing.assert_equal(batch.arrays, before.arrays)

        with torch.no_grad():
            best = (online if learn.get("double", True) else target)(batch.next_obs)["logit"].argmax(1, keepdim=True)
            goes_on = ~batch.terminated | learn.get("ignore_done", False)
            wanted = batch.reward + 0.9 * goes_on * target(batch.next_obs)["logit"].gather(1, best)[:, 0]
        q = online(batch.obs)["logit"].gather(1, batch.action[:, None])[:, 0]
        losses = (functional.huber_loss if "loss" in learn else functional.mse_loss)(q, wanted, reduction="none")
        loss = (losses * batch.priority_IS if weighted else losses).mean()
        optimizer.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(online.parameters(), learn.get("grad_clip_value", np.inf))
        optimizer.step()
        share = learn.get("target_theta", float(step % 3 == 0))
        old = target.state_dict()
        target.load_state_dict({key: (1 - share) * old[key] + share * new for key, new in online.state_dict().items()})

        assert output["total_loss"] == pytest.approx(loss.item(), rel=1e-4)
        assert output["priority"] == pytest.approx((wanted - q).abs().tolist(), abs=1e-4)
        assert_same_weights(policy.model, online)
        assert_same_weights(policy.target_model, target)


def value_is_the_observation(**cfg):
    model = nn.Linear(1, 1, bias=False)
    nn.init.ones_(model.weight)
    return make("dqn", model, spaces.Box(-20, 20, (1,)), spaces.Discrete(1), discount_factor=0.9, **cfg)


ONE_STEP = {"obs": [[2.0]], "next_obs": [[10.0]], "action": [0], "reward": [1.0]}


@pytest.mark.parametrize(
    ("terminated", "truncated", "target"), [(False, True, 10.0), (True, False, 1.0), (True, True, 1.0)]
)
def test_a_time_limit_bootstraps_from_the_final_observation(terminated, truncated, target):
    output = value_is_the_observation().learn(Batch(ONE_STEP, terminated=[terminated], truncated=[truncated]))
    # 1 + 0.9 * 10, or the reward alone. Bootstrapping from the step's own observation would give 2.8.
    assert output["total_loss"] == pytest.approx((target - 2) ** 2)


def test_n_step_rows_bring_their_own_discount_and_single_steps_are_refused():
    policy, batch = value_is_the_observation(nstep=3), Batch(ONE_STEP, done=[False])
    with pytest.raises(PipelineError, match=r"nstep is 3, but these rows are single steps.*buffer.draw"):
        policy.learn(batch)
    batch.discount = [0.5]
    assert policy.learn(batch)["priority"].tolist() == [1 + 0.5 * 10 - 2]


def test_the_loss_uses_scaled_rewards_and_the_batch_keeps_raw_ones():
    policy, batch = value_is_the_observation(reward_norm=True), Batch(ONE_STEP, done=[True])
    policy.track_rewards(Batch(reward=[-4.0, 4.0], done=[True, True]))
    assert policy.learn(batch)["priority"].tolist() == [2 - 1 / 4]
    assert batch.reward.tolist() == [1.0]


def test_a_column_of_importance_weights_is_refused():
    policy = make("dqn", priority=True, priority_IS_weight=True)
    batch = collected(policy)
    batch.arrays["priority_IS"] = np.ones((12, 1), np.float32)
    with pytest.raises(ValueError, match=r"priority_IS \(12, 1\)"):
        policy.learn(batch)


@pytest.mark.parametrize("eps", [0, 0.3, 1])
def test_epsilon_is_the_share_of_uniform_actions(eps):
    model = nn.Linear(3, 3)
    model.bias.detach().copy_(torch.tensor([1.0, 9.0, 3.0]))
    policy = make("dqn", model, actions=spaces.Discrete(3))
    action = policy.explore(np.zeros((20_000, 3), np.float32), eps=eps)["action"]
    shares = np.bincount(action, minlength=3) / len(action)
    assert shares == pytest.approx([eps / 3, 1 - 2 * eps / 3, eps / 3], abs=0.02)


def test_exploring_without_epsilon_names_the_middleware():
    with pytest.raises(PipelineError, match="eps_greedy_handler"):
        make("dqn").explore(np.zeros((1, 3), np.float32))


def test_a_rate_that_has_fallen_to_zero_stops_the_weights():
    policy = make("dqn", learn={"learning_rate": {"start": 0.01, "end": 0, "decay": 100}})
    policy.set_env_step(25)
    assert policy.learn(collected(policy))["cur_lr"] == pytest.approx(0.0075)
    policy.set_env_step(100)
    before = copy.deepcopy(policy.model)
    policy.learn(collected(policy))
    assert_same_weights(policy.model, before, atol=0)


def test_batch_norm_and_dropout_act_only_in_updates():
    policy = make("dqn", arguments={"norm_type": "BN", "dropout": 0.5}, learn={"target_update_freq": 2})
    for seed in range(2):
        policy.learn(collected(policy, seed=seed, centre=5))
    trained, obs = copy.deepcopy(policy.model), np.ones((1, 3), np.float32)
    assert trained.encoder.dense[1].running_mean.abs().max() > 0.1
    assert_same_weights(policy.target_model, trained, atol=0)
    np.testing.assert_equal(policy.explore(obs, eps=0), policy.exploit(obs))
    np.testing.assert_equal(policy.exploit(obs), policy.exploit(obs))
    assert_same_weights(policy.model, trained, atol=0)
    policy.learn(collected(policy))
    assert_same_weights(policy.target_model, trained, atol=0)


def test_a_loss_that_is_not_finite_stops_training():
    policy = make("dqn", Net(lambda q, *_: q))
    batch = collected(policy)
    batch.reward[3] = np.nan
    with pytest.raises(TrainingError, match="loss of update 1 is nan"):
        policy.learn(batch)
