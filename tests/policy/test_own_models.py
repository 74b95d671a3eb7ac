import copy
from pathlib import Path

import numpy as np
import pytest
import torch
from gymnasium import spaces
from torch import nn

from ding_like.model import VAC, ContinuousQAC
from ding_like.policy import DQNPolicy, PPOPolicy
from ding_like.utils.errors import ConfigError, PipelineError
from ding_like.utils.registry import MODEL_REGISTRY
from tests.policy.support import Critic, Net, actor_critic, assert_same_weights, collected, make


class ModalNet(Net):
    def forward(self, obs, mode):
        logit, value = super().forward(obs)
        actor, critic = {"logit": logit}, {"value": value}
        return {"compute_actor": actor, "compute_critic": critic, "compute_actor_critic": actor | critic}[mode]


class ModalQAC(nn.Module):
    """`actor_uses` and `critic_uses` say who passes observations through `shared`, and `homes` who holds it."""

    def __init__(self, actor_uses=False, critic_uses=False, homes=()):
        super().__init__()
        self.actor, self.critic, self.uses = Net(lambda mu, sigma, _: [mu, sigma]), Critic(), (actor_uses, critic_uses)
        if any(self.uses):
            self.shared = nn.Linear(3, 3)
        for home in homes:
            getattr(self, home).shared = self.shared

    def forward(self, inputs, mode):
        if mode == "compute_actor":
            return {"logit": self.actor(self.shared(inputs) if self.uses[0] else inputs)}
        return {"q_value": self.critic(self.shared(inputs["obs"]) if self.uses[1] else inputs["obs"], inputs["action"])}


FORMS = {
    "dqn": [lambda: Net(lambda q, *_: q), lambda: Net(lambda q, *_: {"logit": q})],
    "ppo": [
        lambda: Net(lambda logit, _, value: (logit, value[:, 0])),
        lambda: Net(lambda logit, _, value: {"logit": logit, "value": value}),
        lambda: ModalNet(lambda logit, _, value: (logit, value)),
    ],
    "ppo_box": [
        lambda: Net(lambda mu, sigma, value: ((mu, sigma.expand_as(mu)), value[:, 0])),
        lambda: Net(lambda mu, sigma, value: {"logit": {"mu": mu, "sigma": sigma}, "value": value}),
        lambda: ModalNet(lambda mu, sigma, value: ([mu, sigma], value)),
    ],
    "sac": [
        actor_critic,
        lambda: actor_critic(lambda mu, sigma, _: {"mu": mu, "sigma": sigma}, lambda a, b: (a[:, 0], b[:, 0])),
        ModalQAC,
    ],
}


@pytest.mark.parametrize("name", FORMS)
def test_every_form_of_one_network_learns_the_same_weights(name):
    models = []
    for form in FORMS[name]:
        torch.manual_seed(0)
        models.append(form())
        untrained, policy = copy.deepcopy(models[-1]), make(name, models[-1])
        policy.learn(collected(policy))
        assert policy.exploit(np.ones((5, 3), np.float32))["action"].shape[0] == 5
        assert not torch.equal(list(models[-1].parameters())[-1], list(untrained.parameters())[-1])
        assert_same_weights(models[-1], models[0], atol=0)


def test_sac_takes_a_single_critic():
    policy = make("sac", actor_critic(critic=lambda first, _: first))
    assert policy.learn(collected(policy))["priority"].shape == (12,)


@pytest.mark.parametrize("homes", [(), ("actor", "critic")])
def test_a_shared_encoder_learns_from_the_critics_alone(homes):
    def encoder_moves(stopped):
        model = ModalQAC(True, True, homes)
        policy, before = make("sac", model, learn={stopped: {"start": 0, "end": 0, "decay": 1}}), model.shared.bias + 0
        policy.learn(collected(policy))
        return not torch.equal(model.shared.bias, before)

    assert encoder_moves("learning_rate_policy") and not encoder_moves("learning_rate_q")


@pytest.mark.parametrize(
    ("name", "model", "message"),
    [
        ("dqn", lambda: nn.Linear, "must be an instance of torch.nn.Module"),
        ("dqn", nn.Identity, "no trainable parameters"),
        ("dqn", lambda: nn.LazyLinear(2), "lazy layers.*Call it once"),
        ("dqn", lambda: nn.Linear(4, 2), "Linear does not fit DQNPolicy on observations of shape 3"),
        ("dqn", lambda: nn.Linear(3, 5), r"shape \(3, 2\), but is \(3, 5\)"),
        ("dqn", lambda: Net(lambda q, *_: {"q": q}), "under the key 'logit'"),
        ("dqn", lambda: nn.Sequential(nn.ReLU(inplace=True), nn.Linear(3, 2)), "changes its input in place"),
        ("ppo", lambda: nn.Linear(3, 2), r"must return \(logit, value\)"),
        ("ppo", lambda: Net(lambda logit, *_: {"logit": logit}), "value must be.*missing"),
        ("ppo", lambda: Net(lambda logit, _, value: {"logits": logit, "value": value}), "logit must be.*missing"),
        ("ppo", lambda: Net(lambda logit, _, value: (value, logit)), r"logit must be a tensor of shape \(3, 2\)"),
        ("ppo", lambda: Net(lambda logit, *_: (logit, logit)), r"value must be a tensor of shape \(3,\)"),
        ("ppo_box", lambda: Net(lambda mu, _, value: (mu, value)), "logit must be mu and sigma"),
        ("ppo_box", lambda: Net(lambda mu, sigma, value: ((mu, sigma.log()), value)), "if it is a logarithm"),
        ("sac", lambda: nn.Linear(3, 2), "needs the submodules `actor` and `critic`"),
        ("sac", lambda: actor_critic(lambda mu, *_: mu), r"returns one tensor.*\(mu, sigma\)"),
        ("sac", lambda: actor_critic(lambda mu, sigma, _: (mu, sigma.log())), "if it is a logarithm"),
        ("sac", lambda: actor_critic(critic=lambda *both: torch.cat(both, 1)), "each critic's value"),
        ("sac", lambda: ContinuousQAC(3, 2, "regression"), "reparameterization"),
        ("sac", lambda: ModalQAC(actor_uses=True), "Only the actor uses shared.weight"),
        ("sac", lambda: ModalQAC(True, True, ["actor"]), "The critic uses actor.shared.weight"),
    ],
)
def test_a_wrong_model_is_refused_before_training(name, model, message):
    with pytest.raises(ConfigError, match=message):
        make(name, model())


def test_a_transposed_output_is_refused_whatever_the_number_of_actions():
    model = Net(lambda logit, _, value: torch.cat([logit, value], 1).T)
    with pytest.raises(ConfigError, match="the action values must be"):
        make("dqn", model, actions=spaces.Discrete(3))


def test_a_wrong_model_is_refused_without_an_env_too():
    policy = DQNPolicy({"model": {"obs_shape": 3, "action_shape": 2}}, nn.Linear(3, 5))
    with pytest.raises(ConfigError, match="the action values must be"):
        policy.eval_mode.forward({0: np.zeros(3)})


def test_a_stock_model_brings_its_own_shapes():
    policy = PPOPolicy({}, VAC(3, 2, "continuous"))
    assert policy.collect_mode.forward({0: np.zeros(3)})[0]["action"].shape == (2,)


def test_import_names_register_a_model(monkeypatch):
    monkeypatch.setattr(MODEL_REGISTRY, "_entries", dict(MODEL_REGISTRY._entries))
    monkeypatch.syspath_prepend(Path.cwd())
    Path("registers_a_model.py").write_text(
        "from ding_like.utils import MODEL_REGISTRY\n"
        "from tests.policy.support import OwnQ\n"
        "MODEL_REGISTRY.register('own_q')(OwnQ)\n"
    )
    model = {"type": "own_q", "import_names": ["registers_a_model"], "obs_shape": 3, "action_shape": 2, "width": 7}
    assert DQNPolicy({"model": model}).model.layers[0].out_features == 7


def test_batch_norm_is_refused_where_a_batch_is_one_row():
    settings = {"model": {"obs_shape": 3, "action_shape": 2, "norm_type": "BN"}, "learn": {"batch_size": 1}}
    with pytest.raises(ConfigError, match="batch_size of 2 or more"):
        DQNPolicy(settings).require_spaces()


def test_habits_from_other_policies_and_optimisers_get_a_hint():
    policy = PPOPolicy({"model": {"obs_shape": 3, "action_shape": 2}})
    with pytest.raises(PipelineError, match="explores without `eps`"):
        policy.collect_mode.forward({0: torch.zeros(3)}, eps=0.1)
    with pytest.raises(AttributeError, match="as a schedule"):
        policy.optimizer.param_groups[0]["lr"] = 1
