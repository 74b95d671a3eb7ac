"""The updates of the algorithms beyond DQN, PPO and SAC, against values derived by hand or by a plain reference."""

import copy
import math

import numpy as np
import pytest
import torch
from gymnasium import spaces
from torch import nn

from ding_like.model import C51DQN, IQN, ContinuousQAC, RainbowDQN
from ding_like.model.noisy import NoisyLinear
from ding_like.policy import A2CPolicy, C51Policy, DDPGPolicy, DiscreteSACPolicy, DQNPolicy, RainbowDQNPolicy, TD3Policy
from ding_like.utils import Batch
from ding_like.utils.errors import CheckpointError, ConfigError
from tests.policy.support import BOX, CHOICE, VECTOR, assert_same_weights, collected, perturb

MASKED = spaces.Dict(observation=VECTOR, action_mask=spaces.MultiBinary(3))


def bound(kind, cfg=(), model=None, observations=VECTOR, actions=CHOICE):
    cfg = dict(cfg, version=1)
    if model is None:
        cfg["model"] = kind.complete_model_config(cfg.get("model", {}), observations, actions)
    policy = kind(cfg, model)
    policy.bind(observations, actions)
    return policy


class Table(nn.Module):
    """The same outputs for every observation."""

    def __init__(self, values):
        super().__init__()
        self.values = nn.Parameter(torch.tensor(values))

    def forward(self, obs):
        return self.values.expand(len(obs), -1)


def one_step(next_mask, terminated=False):
    def obs(mask):
        return {"observation": np.zeros((1, 3), np.float32), "action_mask": np.int8([mask])}

    return Batch(obs=obs([1, 1, 1]), next_obs=obs(next_mask), action=[0], reward=[1.0], done=[terminated])


@pytest.mark.parametrize("double", [True, False])
@pytest.mark.parametrize(
    ("mask", "terminated", "error"), [([1, 0, 1], False, 1.5), ([0, 0, 0], True, 0.0), ([0, 0, 0], False, 0.0)]
)
def test_a_target_bootstraps_from_the_best_legal_action(double, mask, terminated, error):
    cfg = {"discount_factor": 0.5, "learn": {"double": double}}
    policy = bound(DQNPolicy, cfg, Table([1.0, 9.0, 3.0]), MASKED, spaces.Discrete(3))
    # 1 + 0.5 * 3 - 1; the illegal 9 would give 4.5. After termination, 1 - 1.
    assert policy.learn(one_step(mask, terminated))["priority"].tolist() == [error]


def test_discrete_sac_takes_expectations_over_the_legal_actions():
    model = nn.ModuleDict({"actor": Table([0.0, 5.0, math.log(3)]), "critic": Table([2.0, 9.0, 4.0])})
    policy = bound(
        DiscreteSACPolicy, {"discount_factor": 0.5, "learn": {"alpha": 0.5}}, model, MASKED, spaces.Discrete(3)
    )
    output = policy.learn(one_step([1, 0, 1]))
    # The legal actions have probabilities 1/4 and 3/4.
    soft_value = 0.25 * 2 + 0.75 * 4 - 0.5 * (0.25 * math.log(0.25) + 0.75 * math.log(0.75))
    assert output["td_error"] == pytest.approx(1 + 0.5 * soft_value - 2)
    probs = torch.tensor([0.0, 5.0, math.log(3)]).softmax(0)
    entropy = -(probs * probs.log()).sum().item()
    assert output["policy_loss"] == pytest.approx(-(probs @ torch.tensor([2.0, 9.0, 4.0])).item() - 0.5 * entropy)
    assert entropy < 0.5 * math.log(3) and policy.current_alpha(policy.settings.learn) > 0.5


@pytest.mark.parametrize("kind", [TD3Policy, DDPGPolicy])
def test_td3_and_ddpg_with_its_settings_match_a_reference(kind):
    learn = {"learning_rate_actor": 0.01, "learning_rate_critic": 0.02, "target_theta": 0.3, "noise_sigma": 0.6}
    learn |= {"noise": True, "actor_update_freq": 2} if kind is DDPGPolicy else {}
    policy = bound(kind, {"discount_factor": 0.9, "learn": learn, "model": {"twin_critic": True}}, actions=BOX)
    perturb(policy.target_model)
    model, target, rng = (copy.deepcopy(each) for each in (policy.model, policy.target_model, policy.learn_noise))
    actor, critic = torch.optim.Adam(model.actor.parameters(), 0.01), torch.optim.Adam(model.critic.parameters(), 0.02)

    def descend(optimizer, loss):
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()

    for step in range(1, 5):
        batch = collected(policy, seed=step)
        assert ("actor_loss" in policy.learn(batch)) == (step % 2 == 0)
        noise = (0.6 * torch.from_numpy(rng.standard_normal((12, 2), np.float32))).clamp(-0.5, 0.5)
        following = (target.actor(batch.next_obs).tanh() + noise).clamp(-1, 1)
        lowest = torch.minimum(*(each(batch.next_obs, following)[:, 0] for each in target.critic))
        wanted = batch.reward + 0.9 * ~batch.terminated * lowest
        descend(critic, sum((each(batch.obs, batch.action)[:, 0] - wanted).square().mean() for each in model.critic))
        if step % 2 == 0:
            descend(actor, -model.critic[0](batch.obs, model.actor(batch.obs).tanh()).mean())
            for ours, theirs in zip(target.parameters(), model.parameters(), strict=True):
                ours.lerp_(theirs.detach(), 0.3)
    assert_same_weights(policy.model, model, atol=1e-4)
    assert_same_weights(policy.target_model, target, atol=1e-4)


def test_a2c_follows_the_plain_policy_gradient():
    policy = bound(A2CPolicy, {"learn": {"entropy_weight": 0.1, "value_weight": 0.7}})
    batch, model = collected(policy), copy.deepcopy(policy.model)
    (output,) = policy.learn(batch)
    heads = model(batch.obs)
    distribution = torch.distributions.Categorical(logits=heads["logit"])
    gain = (distribution.log_prob(batch.action) * batch.adv).mean() + 0.1 * distribution.entropy().mean()
    assert output["total_loss"] == pytest.approx((0.7 * batch.adv.square().mean() - gain).item(), rel=1e-4)


def test_a_noisy_layer_factorises_its_noise():
    layer = NoisyLinear(2, 1, std_init=math.sqrt(2))
    nn.init.zeros_(layer.weight), nn.init.zeros_(layer.bias)
    # Signed roots: (2, -1) for the inputs, 3 for the output, -2 for the bias, whose sigma is sqrt(2).
    output = layer(torch.tensor([[1.0, 10.0]]), torch.tensor([4.0, -1.0, 9.0, -4.0]))
    assert output.item() == pytest.approx(3 * (2 - 10) - 2 * math.sqrt(2))


def test_noise_is_for_exploring_and_learning_only():
    policy, obs = bound(RainbowDQNPolicy), np.ones((1, 3), np.float32)
    assert (policy.exploit(obs)["logit"] == policy.exploit(obs)["logit"]).all()
    assert (policy.explore(obs, eps=0)["logit"] != policy.explore(obs, eps=0)["logit"]).all()
    model = RainbowDQN(3, 2).train()
    assert (model(torch.ones(1, 3))["logit"] != model(torch.ones(1, 3))["logit"]).all()


def test_rainbow_without_its_six_ingredients_is_plain_dqn():
    model, learn = {"dueling": False, "noise": False}, {"double": False}
    off = {"model": model | {"distributional": False}, "nstep": 1, "priority": False, "priority_IS_weight": False}
    rainbow = bound(RainbowDQNPolicy, off | {"learn": learn})
    dqn = bound(DQNPolicy, {"model": model, "learn": learn, "discount_factor": 0.99})
    for network in (dqn.model, dqn.target_model):
        network.load_state_dict(rainbow.model.state_dict(), strict=False)
    for seed in range(3):
        batch = collected(dqn, seed=seed)
        assert rainbow.learn(batch)["total_loss"] == dqn.learn(batch)["total_loss"]


def test_dueling_atoms_are_centred_over_the_actions():
    model = C51DQN(3, 2, dueling=True, n_atom=5)
    features = model.encoder(obs := torch.randn(4, 3))
    advantage, value = model.head(features).view(4, 2, 5), model.value_head(features)[:, None]
    expected = (value + advantage - advantage.mean(1, keepdim=True)).softmax(2)
    torch.testing.assert_close(model(obs)["distribution"], expected)


def test_each_implicit_quantile_belongs_to_its_own_row_and_fraction():
    model, obs, fractions = IQN(3, 2), torch.randn(4, 3), torch.rand(4, 5)
    torch.testing.assert_close(model(obs, fractions)["q"][2, :, 3], model(obs[2:3], fractions[2:3, 3:4])["q"][0, :, 0])


def test_an_empty_support_and_logits_for_probabilities_are_refused():
    with pytest.raises(ConfigError, match="v_min below v_max"):
        C51DQN(3, 2, v_min=1, v_max=1)

    class Logits(C51DQN):
        def forward(self, obs):
            return super().forward(obs) | {"distribution": self._heads(self.encoder(obs))}

    with pytest.raises(ConfigError, match="apply softmax"):
        bound(C51Policy, model=Logits(3, 2))


def test_a2c_takes_one_step_on_a_collection_that_was_rounded_up():
    policy = bound(A2CPolicy)
    assert [len(policy.learn(collected(policy, rows))) for rows in (66, 130)] == [1, 2]


def test_weights_are_not_loaded_under_other_atoms():
    state = bound(C51Policy).learn_mode.state_dict()
    with pytest.raises(CheckpointError, match="support has other values"):
        bound(C51Policy, {"model": {"v_max": 100}}).learn_mode.load_state_dict(state)


def test_a_model_that_would_lose_its_noise_or_its_second_critic_is_refused():
    class Deaf(RainbowDQN):
        def forward(self, obs):
            return super().forward(obs)

    with pytest.raises(ConfigError, match="no noise_size"):
        bound(DQNPolicy, model=nn.Sequential(NoisyLinear(3, 2)))
    with pytest.raises(ConfigError, match="unexpected keyword argument 'noise'"):
        bound(RainbowDQNPolicy, model=Deaf(3, 2))
    with pytest.raises(ConfigError, match="two critics"):
        bound(TD3Policy, model=ContinuousQAC(3, 2, "regression"), actions=BOX)
