"""`encoder`, `initial_std` and the lists of widths, in the stock models and policies."""

import copy
import math

import numpy as np
import pytest
import torch
from gymnasium import spaces
from torch import nn

from ding_like.model import DQN, DRQN, VAC, ContinuousQAC, RecurrentVAC
from ding_like.model.module_data import NotStorableError, module_from_data, module_to_data
from ding_like.policy import PPOPolicy
from ding_like.utils import POLICY_REGISTRY, ConfigError
from ding_like.utils.storage import load_file, save_file
from ding_like.utils.tree import tree_map
from tests.model.own_encoders import Assorted, Body
from tests.policy.support import ACTIONS, BOX, CHOICE, VECTOR, make

STOCK = [name for name in POLICY_REGISTRY if POLICY_REGISTRY.get(name).__module__.startswith("ding_like.")]
IMAGE = spaces.Box(0, 255, (36, 40, 3), np.uint8)


def widths(network):
    return [layer.out_features for layer in network if isinstance(layer, nn.Linear)]


@pytest.mark.parametrize("name", STOCK)
def test_each_network_of_each_algorithm_gets_its_own_copy_of_a_pretrained_encoder(name):
    kind, given = POLICY_REGISTRY.get(name), Body(3)
    actions, weight = ACTIONS[kind.action_kinds[0]], given.layer.weight.clone()
    policy = kind({"model": kind.complete_model_config({"encoder": given}, VECTOR, actions)})
    policy.bind(VECTOR, actions)
    bodies = [part for path, part in policy.named_modules(remove_duplicate=False) if path.endswith("encoder")]
    bodies = [part for part in bodies if list(part.parameters())]  # The heads of a recurrent model have an empty one.
    assert bodies and all(type(part) is Body and torch.equal(part.layer.weight, weight) for part in bodies)
    assert len({part.layer.weight.data_ptr() for part in (given, *bodies)}) == len(bodies) + 1


def test_a_factory_that_gives_one_module_again_shares_nothing():
    body = Body(3)
    model = ContinuousQAC(3, 2, "regression", twin_critic=True, encoder=lambda: body)
    assert len({id(part.layer.weight) for part in (body, model.actor.encoder, *(c.encoder for c in model.critic))}) == 4


def test_a_pretrained_stock_encoder_keeps_its_weights_under_ppo():
    trained = VAC(3, 2, encoder_hidden_size_list=[4]).encoder
    policy = make("ppo", arguments={"encoder": trained})
    assert torch.equal(policy.model.encoder.dense[0].weight, trained.dense[0].weight)


@pytest.mark.parametrize(
    ("name", "keywords", "space"),
    [
        ("mlp", {}, IMAGE),
        ("cnn", {"channels": [2, 2], "kernel_sizes": [3, 3], "strides": [2, 1]}, IMAGE),
        ("impala_cnn", {"channels": [2]}, spaces.Dict({"view": IMAGE, "speed": VECTOR})),
        ("conv1d", {}, spaces.Dict({"forecast": spaces.Box(-1, 1, (6, 2)), "mode": CHOICE})),
    ],
)
def test_a_named_encoder_sees_every_entry(name, keywords, space):
    torch.manual_seed(0)
    arguments = {"encoder": name, "encoder_kwargs": keywords | {"hidden_size_list": [7], "activation": "tanh"}}
    policy = make("dqn", observations=space, arguments=arguments)
    space.seed(0)
    obs = policy.preprocess(tree_map(torch.as_tensor, policy.observations.stack([space.sample()])))
    inputs = [leaf.requires_grad_() for leaf in (obs.values() if isinstance(obs, dict) else [obs])]
    features = policy.model.encoder(obs)
    assert features.shape == (1, 7)
    assert all(grad.any() for grad in torch.autograd.grad(features.sum(), inputs))


@pytest.mark.slow  # Importing SB3 takes a second.
@pytest.mark.parametrize("is_built", [False, True])
def test_an_sb3_extractor_gives_the_features_that_it_gives_in_sb3(is_built):
    layers = pytest.importorskip("stable_baselines3.common.torch_layers")
    from stable_baselines3.common.preprocessing import preprocess_obs

    space = spaces.Dict({"view": IMAGE, "speed": VECTOR, "mode": CHOICE})
    theirs = spaces.Dict({"view": spaces.Box(0, 255, (3, 36, 40), np.uint8), "speed": VECTOR, "mode": CHOICE})
    reference = layers.CombinedExtractor(theirs, cnn_output_dim=6)
    by_class = {"encoder": layers.CombinedExtractor, "encoder_kwargs": {"cnn_output_dim": 6}}
    policy = make("ppo", observations=space, arguments={"encoder": reference} if is_built else by_class)
    reference.load_state_dict(policy.model.encoder.extractor.state_dict())
    space.seed(0)
    obs = {key: torch.as_tensor(leaf) for key, leaf in policy.observations.stack([space.sample()] * 2).items()}
    expected = reference(preprocess_obs(obs | {"view": obs["view"].permute(0, 3, 1, 2)}, theirs))
    torch.testing.assert_close(policy.model.encoder(policy.preprocess(obs)), expected)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"encoder": "cnm"}, "policy.model.encoder: Unknown encoder 'cnm'. Did you mean 'cnn'"),
        ({"encoder": "cnn"}, "that have 3 axes, but their shape is 3"),
        ({"encoder": "mlp", "encoder_kwargs": {"hidden_size_list": [0]}}, "encoder_kwargs.hidden_size_list should"),
        ({"encoder": 3}, "Give a name, a class"),
        ({"encoder": nn.Linear}, "cannot call Linear: missing a required argument: 'in_features'"),
        ({"encoder": Body, "encoder_kwargs": {"widht": 2}}, "unexpected keyword argument 'widht'"),
        ({"encoder": Body(3), "encoder_kwargs": {"width": 2}}, "already built"),
        ({"encoder_kwargs": {"width": 2}}, "Set policy.model.encoder"),
        ({"encoder": Body(4)}, "Body, fails on observations of shape 3"),
        ({"encoder": nn.Unflatten(1, (3, 1))}, r"gives shape \[2, 3, 1\]"),
        ({"encoder": lambda: None}, "must give an nn.Module"),
        ({"initial_std": 0.5}, "These actions are discrete"),
    ],
)
def test_a_mistake_is_refused_with_its_fix(arguments, words):
    with pytest.raises(ConfigError, match=words):
        make("ppo", arguments=arguments)


def test_a_module_comes_back_from_a_file_with_its_ties_and_frozen_parts():
    module, obs = Assorted(3), torch.randn(4, 3)
    save_file("module.pt", "test", 1, {"module": module_to_data(module)})
    back = module_from_data(load_file("module.pt", "test", 1)["module"])
    assert torch.equal(back(obs), module(obs)) and torch.equal(copy.deepcopy(back)(obs), module(obs))
    assert back.second.weight is back.first.weight and not back.first.bias.requires_grad
    assert (back.training, back.norm.training) == (True, False)
    assert back.state_dict().keys() == module.state_dict().keys()


def test_what_no_file_can_hold_is_named():
    module = nn.Sequential(Assorted(3))
    module[0].function = lambda x: x
    with pytest.raises(NotStorableError, match=r"Sequential\.0\.function holds a function"):
        module_to_data(module)


@pytest.mark.parametrize("std", [0.05, 2.5])
def test_the_first_standard_deviation_is_the_one_asked_for_in_every_state(std):
    obs, sigmas = 3 * torch.randn(5, 3), []
    for kind in ("independent", "conditioned"):
        policy = make("ppo_box", arguments={"initial_std": std, "sigma_type": kind})
        sigmas.append(policy.model(obs)["logit"]["sigma"])
    for kind in ("clamp", "tanh"):
        model = ContinuousQAC(3, 2, "reparameterization", sigma_type=kind, initial_std=std)
        sigmas.append(model(obs, "compute_actor")["logit"][1])
    recurrent = RecurrentVAC(3, 2, "continuous", lstm_type=None, initial_std=std)
    sigmas.append(recurrent.decode(recurrent.encode(obs))["logit"]["sigma"])
    torch.testing.assert_close(torch.stack(sigmas), torch.full((5, 5, 2), std))


def test_a_first_standard_deviation_that_could_not_count_is_refused():
    with pytest.raises(ConfigError, match=r"collect\.noise_sigma"):
        ContinuousQAC(3, 2, "regression", initial_std=0.5)
    with pytest.raises(ConfigError, match="fixed_sigma_value"):
        VAC(3, 2, "continuous", sigma_type="fixed", initial_std=0.5)
    with pytest.raises(ConfigError, match=r"and 7\.4"):
        VAC(3, 2, "continuous", initial_std=math.exp(2))


def test_heads_take_unequal_widths():
    lists = {"actor_hidden_size_list": [7, 5], "critic_hidden_size_list": []}
    for heads in (VAC(3, 2, **lists), RecurrentVAC(3, 2, **lists).heads):
        assert (widths(heads.actor_head), widths(heads.critic_head)) == ([7, 5, 2], [1])
    for heads in (DQN(3, 2, head_hidden_size_list=[7, 5]), DRQN(3, 2, head_hidden_size_list=[7, 5]).heads):
        assert (widths(heads.head), widths(heads.value_head)) == ([7, 5, 2], [7, 5, 1])


class PassesOn(VAC):
    def __init__(self, obs_shape, action_shape, **others):
        super().__init__(obs_shape, action_shape, **others)


class Decides(VAC):
    def __init__(self, obs_shape, action_shape, **others):
        super().__init__(obs_shape, action_shape, "continuous", convolve=False, **others)


class OwnQAC(ContinuousQAC):
    pass


@pytest.mark.parametrize(
    ("name", "actions", "implied"),
    [("PassesOn", BOX, {"action_space": "continuous"}), ("PassesOn", CHOICE, {}), ("Decides", BOX, {})],
)
def test_a_subclass_gets_what_the_env_implies_unless_it_has_that_anyway(name, actions, implied):
    window = spaces.Box(-1, 1, (40, 40))
    section = PPOPolicy.complete_model_config({"type": f"{__name__}:{name}"}, window, actions)
    assert {key: section[key] for key in section.keys() - {"type", "obs_shape", "action_shape"}} == implied
    assert PPOPolicy.convolve_in(window, actions, section) is (name == "Decides")
    PPOPolicy({"model": section}).bind(window, actions)


def test_a_subclass_under_sac_gets_a_gaussian_actor_and_two_critics():
    model = make("sac", arguments={"type": f"{__name__}:OwnQAC"}).model
    assert type(model) is OwnQAC and model.stochastic and len(model.critic) == 2
