import copy

import numpy as np
import pytest
import torch
from gymnasium import spaces
from torch import nn
from torch.distributions import Categorical, Independent, Normal

from ding_like.utils import Batch
from ding_like.utils.errors import PipelineError
from tests.policy.support import Net, assert_same_weights, collected, make, perturb


def distribution_of(logit):
    return Independent(Normal(logit["mu"], logit["sigma"]), 1) if isinstance(logit, dict) else Categorical(logits=logit)


@torch.no_grad()
def reference_targets(model, batch, scale, ignore_done):
    value, next_value = (scale * model(obs)["value"] for obs in (batch.obs, batch.next_obs))
    advantage, later = torch.zeros(len(batch)), 0.0
    for t in reversed(range(len(batch))):
        bootstrap = 0.0 if batch.terminated[t] and not ignore_done else next_value[t]
        later = batch.reward[t] + 0.9 * bootstrap - value[t] + (0.0 if batch.done[t] else 0.9 * 0.8 * later)
        advantage[t] = later
    return advantage, advantage + value


@pytest.mark.parametrize("name", ["ppo", "ppo_box"])
@pytest.mark.parametrize("option", [None, "recompute_adv", "value_norm", "adv_norm", "ignore_done", "all"])
def test_updates_match_a_reference(name, option):
    on = {key: option in (key, "all") for key in ("recompute_adv", "value_norm", "adv_norm", "ignore_done")}
    recompute = on.pop("recompute_adv")
    learn = {"learning_rate": 0.01, "batch_size": 6, "epoch_per_collect": 3, "clip_ratio": 0.05}
    learn |= {"value_weight": 0.7, "entropy_weight": 0.1, **on}
    policy = make(name, discount_factor=0.9, recompute_adv=recompute, learn=learn, collect={"gae_lambda": 0.8})
    perturb(policy.model)
    model, shuffler = copy.deepcopy(policy.model), copy.deepcopy(policy.learn_noise)
    optimizer = torch.optim.Adam(model.parameters(), 0.01, eps=1e-5)
    scale, all_returns, clipped = 1.0, [], 0.0
    for seed in range(2):
        batch = collected(policy, seed=seed)
        before = batch.copy()
        outputs = iter(policy.learn(batch))
        np.testing.assert_equal(batch.arrays, before.arrays)

        old_logp = distribution_of(model(batch.obs)["logit"]).log_prob(batch.action).detach()
        for epoch in range(3):
            if epoch == 0 or recompute:
                advantage, returns = reference_targets(model, batch, scale, on["ignore_done"])
            if epoch == 0 and on["value_norm"]:
                all_returns += returns.tolist()
                scale = float(np.std(all_returns))
            for rows in shuffler.permutation(12).reshape(2, 6):
                heads, adv = model(batch.obs[rows]), advantage[rows]
                distribution = distribution_of(heads["logit"])
                adv = (adv - adv.mean()) / adv.std() if on["adv_norm"] else adv
                ratio = (distribution.log_prob(batch.action[rows]) - old_logp[rows]).exp()
                loss = torch.max(-adv * ratio, -adv * ratio.clamp(0.95, 1.05)).mean()
                loss = loss + 0.7 * nn.functional.mse_loss(heads["value"], returns[rows] / scale)
                loss = loss - 0.1 * distribution.entropy().mean()
                optimizer.zero_grad()
                loss.backward()
                nn.utils.clip_grad_norm_(model.parameters(), 0.5)
                optimizer.step()
                output = next(outputs)
                assert output["total_loss"] == pytest.approx(loss.item(), abs=1e-3)
                clipped += output["clipfrac"]
        assert next(outputs, None) is None
        assert_same_weights(policy.model, model)
    assert clipped > 0


def value_is_the_first_feature(**cfg):
    model = Net(lambda logit, _, value: (logit, value))
    model.layer.load_state_dict({"weight": torch.eye(3).flip(0), "bias": torch.zeros(3)})
    return make("ppo", model, discount_factor=0.9, collect={"gae_lambda": 0.8}, **cfg)


def three_steps(**columns):
    obs = np.full((3, 3), 2, np.float32)
    return Batch({"obs": obs, "next_obs": obs.copy(), "reward": [1, 1, 1], "done": [False] * 3} | columns)


@pytest.mark.parametrize(
    ("ending", "ignore_done", "expected"),
    [
        ("terminated", False, [0.08, -1.0, 0.8]),  # 1 - 2, and 0.8 + 0.72 * -1 before it.
        ("truncated", False, [3.32, 3.5, 0.8]),  # 1 + 0.9 * 5 - 2, and 0.8 + 0.72 * 3.5 before it.
        ("terminated", True, [3.32, 3.5, 0.8]),  # Running on into the next episode would give 4.076, not 3.5.
    ],
)
def test_advantages_at_an_episode_end(ending, ignore_done, expected):
    batch = three_steps()
    batch[ending][1], batch.next_obs[1] = True, 5.0
    policy = value_is_the_first_feature(learn={"ignore_done": ignore_done})
    assert policy.collect_mode.get_train_sample(batch).adv.tolist() == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("columns", [{"episode_step": [0, 1, 5]}, {"env_data_id": [0, 0, 1]}])
def test_no_advantage_crosses_a_gap_left_by_dropped_or_shuffled_rows(columns):
    batch = three_steps(traj_flag=[False, False, True], **columns)
    assert value_is_the_first_feature().estimate_advantages(batch)["adv"] == pytest.approx([1.376, 0.8, 0.8])
    assert batch.traj_flag.tolist() == [False, False, True]


def test_advantages_use_scaled_rewards():
    policy = value_is_the_first_feature(reward_norm=True)
    batch = policy.collect_mode.get_train_sample(three_steps(reward=[-3, 0, 3], done=[True] * 3))
    assert batch.adv.tolist() == pytest.approx([reward / 6**0.5 - 2 for reward in (-3, 0, 3)])


def test_nearly_constant_returns_keep_the_critics_targets_small():
    policy = make("ppo", learn={"epoch_per_collect": 1})
    batch = collected(policy)
    batch.adv = 1 + 1e-5 * torch.randn(12) - batch.value
    # Targets of 1 / 0.1, where dividing by the deviation alone would give 1e5.
    assert policy.learn(batch)[0]["value_loss"] == pytest.approx(10**2, rel=0.3)


@pytest.mark.parametrize("name", ["ppo", "ppo_box"])
def test_the_first_ratio_is_one_while_the_observation_statistics_move(name):
    policy = make(name, obs_norm=True)
    perturb(policy.model)
    for collection in range(1, 4):
        first = policy.learn(collected(policy, centre=3 * collection))[0]
        assert first["approx_kl"] == pytest.approx(0, abs=1e-6) and first["clipfrac"] == 0
        assert policy.preprocess.leaves[0].moments.count == 12 * collection


def test_a_gaussian_action_is_stored_unclipped():
    policy = make("ppo_box", actions=spaces.Box(-1, 1, (1,)))
    output = policy.run_eagerly("act", np.zeros((1, 3), np.float32), np.array([[1.7]], np.float32))
    assert output["action"].item() == pytest.approx(1.7)
    assert output["logp"].item() == pytest.approx(-(1.7**2 + np.log(2 * np.pi)) / 2)
    assert policy.actions.to_env(output["action"])[0].tolist() == [1.0]


def test_discrete_actions_follow_the_softmax_and_never_take_a_masked_one():
    odds = torch.tensor([1.0, 0.0, 2.0, 7.0])
    model = Net(lambda _, __, value: (0 * value + odds.log(), value))
    policy = make("ppo", model, actions=spaces.Discrete(4), learn={"entropy_weight": 0.1})
    action = policy.explore(np.zeros((20_000, 3), np.float32))["action"]
    assert np.bincount(action) / len(action) == pytest.approx([0.1, 0, 0.2, 0.7], abs=0.015)
    assert 1 not in action
    entropy = -sum(share * np.log(share) for share in (0.1, 0.2, 0.7))
    assert policy.learn(collected(policy))[-1]["entropy_loss"] == pytest.approx(entropy)


def test_the_kl_stop_leaves_the_collection_at_the_first_large_step():
    def divergences(target_kl):
        torch.manual_seed(0)
        policy = make("ppo", learn={"learning_rate": 0.01, "batch_size": 16, "target_kl": target_kl})
        return [output["approx_kl"] for output in policy.learn(collected(policy, 64))]

    free = divergences(None)
    limit = max(free) / 2
    stop = next(index for index, kl in enumerate(free) if kl > limit)
    assert len(free) == 40 and 0 < stop < 39
    assert divergences(limit / 1.5) == free[: stop + 1]


def test_schedules_reach_the_update():
    def learned(step, **learn):
        torch.manual_seed(0)
        policy = make("ppo", learn=learn)
        policy.set_env_step(step)
        policy.learn(collected(policy))
        return policy.model

    halfway = {"learning_rate": 0.02, "clip_ratio": 0.01, "entropy_weight": 0.5}
    schedules = {key: {"start": 2 * value, "end": 0, "decay": 100} for key, value in halfway.items()}
    assert_same_weights(learned(50, **schedules), learned(0, **halfway), atol=0)


def test_a_remainder_of_one_row_is_used_in_a_full_minibatch():
    seen = []
    policy = make("ppo", learn={"batch_size": 64, "epoch_per_collect": 1})
    batch = collected(policy, 65)
    policy.model.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0][:, 0].tolist()))
    policy.learn(batch)
    assert [len(rows) for rows in seen] == [64, 64]
    assert {*seen[0], *seen[1]} == set(batch.obs[:, 0].tolist())
    assert all(parameter.isfinite().all() for parameter in policy.parameters())


@pytest.mark.parametrize(("column", "cure"), [("adv", "gae_estimator"), ("traj_flag", "recompute_adv=false")])
def test_a_missing_column_names_its_cure(column, cure):
    policy = make("ppo")
    batch = collected(policy)
    del batch.arrays[column]
    with pytest.raises(PipelineError, match=f"lacks {column}.*{cure}"):
        policy.learn(batch)


@pytest.mark.parametrize("orthogonal", [True, False])
def test_ppo_param_init_starts_with_even_odds(orthogonal):
    logit = make("ppo", learn={"ppo_param_init": orthogonal}).exploit(np.zeros((1, 3), np.float32))["logit"]
    assert (not logit.any()) == orthogonal


@pytest.mark.parametrize("share_encoder", [True, False])
def test_collected_values_are_the_critics_whether_or_not_it_runs_at_each_step(share_encoder):
    policy, obs = make("ppo", arguments={"share_encoder": share_encoder}), torch.randn(2, 3)
    perturb(policy.model)
    output = policy.collect_mode.forward(dict(enumerate(obs)))
    assert ("value" in policy.data_spec.recorded) == share_encoder
    assert [output[env]["value"].item() for env in (0, 1)] == pytest.approx(policy.model(obs)["value"].tolist())


def test_advantages_reuse_a_value_only_where_the_observation_is_the_same():
    policy = make("ppo", discount_factor=0.9, learn={"value_norm": False}, collect={"gae_lambda": 0.8})
    perturb(policy.model)
    batch = collected(policy)
    batch.next_obs[:-1] = batch.obs[1:]
    batch.next_obs[4, 2] += 1
    expected, _ = reference_targets(policy.model, batch, 1.0, ignore_done=False)
    np.testing.assert_allclose(policy.estimate_advantages(batch)["adv"], expected, atol=1e-5)
