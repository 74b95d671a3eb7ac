import math

import pytest
import torch
from torch import nn

from ding_like.model import DQN, VAC, ContinuousQAC
from ding_like.utils.errors import ConfigError


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def linear_sizes(module):
    return [(layer.in_features, layer.out_features) for layer in module.modules() if isinstance(layer, nn.Linear)]


def learners(model, output):
    """The model's top-level parts that `output` depends on."""
    model.zero_grad()
    output.sum().backward()
    return {name.split(".")[0] for name, parameter in model.named_parameters() if parameter.grad is not None}


@pytest.mark.parametrize(("dueling", "expected"), [(True, [8.0, 9.0, 13.0]), (False, [1.0, 2.0, 6.0])])
def test_a_dueling_head_centres_each_rows_advantages(dueling, expected):
    model = DQN(1, 3, [], dueling=dueling, head_layer_num=0)
    model.head.last.load_state_dict({"weight": torch.tensor([[1.0], [2.0], [6.0]]), "bias": torch.zeros(3)})
    if dueling:
        model.value_head.last.load_state_dict({"weight": torch.tensor([[10.0]]), "bias": torch.zeros(1)})
    # 10 + (1, 2, 6) - 3. The maximum would subtract 6, and a mean over both rows 4.5.
    assert model(torch.tensor([[1.0], [2.0]]))["logit"][0].tolist() == expected


@pytest.mark.parametrize("dueling", [True, False])
def test_init_bias_shifts_the_action_values(dueling):
    q = DQN(2, 3, [8], dueling=dueling, init_bias=50.0)(torch.zeros(1, 2))["logit"]
    assert q[0].tolist() == pytest.approx([50] * 3, abs=2)


def test_layer_sizes_follow_the_arguments():
    dqn = DQN(4, 2, [16, 8], dueling=False, head_hidden_size=5, head_layer_num=2)
    assert linear_sizes(dqn) == [(4, 16), (16, 8), (8, 5), (5, 5), (5, 2)]
    vac = VAC(4, 2, encoder_hidden_size_list=[8], actor_head_layer_num=0, critic_head_hidden_size=5)
    assert linear_sizes(vac) == [(4, 8), (8, 2), (8, 5), (5, 1)]
    qac = ContinuousQAC(4, 3, "reparameterization", actor_head_hidden_size=8, critic_head_layer_num=0)
    assert linear_sizes(qac) == [(4, 8), (8, 8), (8, 6), (7, 64), (64, 1)]


@pytest.mark.parametrize("activation", ["Tanh", nn.Tanh, nn.Tanh()])
def test_a_hidden_layer_is_linear_norm_activation_dropout(activation):
    model = DQN(4, 2, [8], activation=activation, norm_type="LN", dropout=0.1)
    assert [type(layer) for layer in model.head] == [nn.Linear, nn.LayerNorm, nn.Tanh, nn.Dropout, nn.Linear]


@pytest.mark.parametrize(
    ("shape", "channels", "features"),
    [
        ((4, 84, 84), 4, 64 * 7 * 7),
        ((84, 84, 3), 3, 64 * 7 * 7),
        ((1, 36, 36), 1, 64),
        ((10, 8, 4), 4, 16 * 8 * 6),
        ((1, 2, 2), 1, 16),
    ],
)
def test_images_are_convolved_with_channels_first_or_last(shape, channels, features):
    model = DQN(shape, 2, [8])
    assert next(layer for layer in model.modules() if isinstance(layer, nn.Conv2d)).in_channels == channels
    assert linear_sizes(model)[0] == (features, 8)
    assert model(torch.rand(5, *shape))["logit"].shape == (5, 2)


def test_a_dict_is_joined_in_the_order_of_its_shapes():
    encoder = DQN({"b": (), "a": {"grid": (2, 2)}}, 2, []).encoder
    obs = {"a": {"grid": torch.tensor([[[1.0, 2.0], [3.0, 4.0]]])}, "b": torch.tensor([9.0])}
    assert encoder(obs).tolist() == [[9, 1, 2, 3, 4]]


@pytest.mark.parametrize("own_encoder", [False, True])
@pytest.mark.parametrize("shared", [True, False])
def test_vac_shares_its_encoder_only_if_asked(shared, own_encoder):
    model = VAC(4, 2, share_encoder=shared, encoder=nn.Linear(4, 138) if own_encoder else None)
    obs = torch.randn(5, 4)
    actor, critic = model(obs, "compute_actor"), model(obs, "compute_critic")
    torch.testing.assert_close(model(obs, "compute_actor_critic"), actor | critic)
    assert critic["value"].shape == (5,)
    assert learners(model, actor["logit"]) == {"encoder", "actor_head"}
    assert learners(model, critic["value"]) == {"encoder" if shared else "critic_encoder", "critic_head"}


def test_vac_deviations_and_bound():
    obs = 1000 * torch.randn(5, 4)

    def logit(**arguments):
        return VAC(4, 2, "continuous", **arguments)(obs)["logit"]

    independent, fixed = logit(), logit(sigma_type="fixed", fixed_sigma_value=0.25, bound_type="tanh")
    assert independent["sigma"].requires_grad and independent["sigma"].tolist() == [[1, 1]] * 5
    assert not fixed["sigma"].requires_grad and fixed["sigma"][0].tolist() == pytest.approx([0.25] * 2)
    assert fixed["mu"].abs().max() <= 1 < independent["mu"].abs().max()
    conditioned = logit(sigma_type="conditioned")["sigma"]
    assert 0 < conditioned.min() < conditioned.max() <= math.exp(2) + 1e-5


def test_orthogonal_weights_have_the_usual_gains():
    model = VAC(4, 2, encoder_hidden_size_list=[8])
    model.initialise_orthogonally()
    for layer, gain in [(model.encoder.dense[0], 2**0.5), (model.actor_head.last, 0.01), (model.critic_head.last, 1)]:
        assert torch.linalg.svdvals(layer.weight).tolist() == pytest.approx([gain] * min(layer.weight.shape), rel=1e-4)
        assert not layer.bias.any()


def test_orthogonal_weights_never_replace_the_users():
    loaded, saved, encoder = VAC(4, 2), VAC(4, 2).state_dict(), nn.Linear(4, 8)
    loaded.load_state_dict(saved)
    loaded.initialise_orthogonally()
    torch.testing.assert_close(loaded.state_dict(), saved)
    weight = encoder.weight.clone()
    VAC(4, 2, encoder=encoder).initialise_orthogonally()
    assert torch.equal(encoder.weight, weight)


def test_qac_outputs():
    obs, action = 1000 * torch.randn(5, 4), torch.randn(5, 2)
    twin = ContinuousQAC(4, 2, "reparameterization", twin_critic=True)
    mu, sigma = twin(obs, "compute_actor")["logit"]
    first, second = twin({"obs": obs, "action": action}, "compute_critic")["q_value"]
    assert mu.shape == sigma.shape == (5, 2) and sigma.min() > 0
    assert first.shape == (5,) and not torch.allclose(first, second)
    single = ContinuousQAC(4, 2, "regression")
    assert single(obs, "compute_actor")["action"].abs().max() <= 1
    assert single({"obs": obs, "action": action}, "compute_critic")["q_value"].shape == (5,)


@pytest.mark.parametrize(
    ("model", "arguments", "message"),
    [
        (DQN, {"activation": "rellu"}, "Did you mean 'relu'"),
        (DQN, {"norm_type": "GN"}, "norm_type: 'GN' is unknown. Choose from: LN, BN, null"),
        (VAC, {"action_space": "hybrid"}, "action_space: 'hybrid'"),
        (VAC, {"bound_type": "Tanh"}, "bound_type: 'Tanh'"),
        (VAC, {"sigma_type": "learned"}, "sigma_type: 'learned'"),
        (ContinuousQAC, {"action_space": "continuous"}, "regression, reparameterization"),
    ],
)
def test_an_unknown_choice_is_refused(model, arguments, message):
    with pytest.raises(ConfigError, match=message):
        model(4, 2, **arguments)


def test_an_unknown_mode_is_refused():
    for model in VAC(4, 2), ContinuousQAC(4, 2, "regression"):
        with pytest.raises(ValueError, match="not 'actor'"):
            model(torch.zeros(1, 4), "actor")
