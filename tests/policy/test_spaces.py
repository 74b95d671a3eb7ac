import numpy as np
import pytest
import torch
from gymnasium import spaces
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple
from torch import nn

from ding_like.model import VAC
from ding_like.policy import DQNPolicy, PPOPolicy
from ding_like.utils.errors import ConfigError
from ding_like.utils.tree import tree_map
from tests.policy.support import ALGORITHMS, BOX, CHOICE, VECTOR, collected, make

BYTES = Box(0, 255, (1, 2, 2), np.uint8)
PAIR = [("b", Box(-9, 9, (1,))), ("a", Box(-9, 9, (1,)))]


def network_input(space, raw, **cfg):
    policy, seen = make("dqn", observations=space, **cfg), []
    policy.model.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0]))
    policy.eval_mode.forward({0: raw})

    def only_row(leaf):
        assert leaf.dtype == torch.float32
        return leaf[0].tolist()

    return tree_map(only_row, seen[0])


@pytest.mark.parametrize(
    ("space", "raw", "expected"),
    [
        (Discrete(3, start=-1), -1, [1, 0, 0]),
        (MultiDiscrete([[2, 3], [1, 2]], start=[[0, 5], [0, 0]]), [[1, 5], [0, 1]], [0, 1, 1, 0, 0, 1, 0, 1]),
        (MultiBinary(3), [1, 0, 1], [1, 0, 1]),
        (Box(-9, 9, (2,), np.float64), [0.5, -2], [0.5, -2]),
        (Box(-9, 9, ()), 0.5, [0.5]),
        (BYTES, [[[255, 0], [0, 255]]], [[[1, 0], [0, 1]]]),
        (Box(0, 10, (1, 2, 2), np.uint8), [[[10, 0], [0, 1]]], [[[10, 0], [0, 1]]]),
        (Dict(outer=Dict(n=Discrete(2)), x=Box(-9, 9, (1,))), {"x": [3], "outer": {"n": 1}}, None),
        (Tuple([Discrete(2), Box(-9, 9, (1,))]), (0, [3]), {"0": [1, 0], "1": [3]}),
    ],
)
def test_what_reaches_the_network(space, raw, expected):
    assert network_input(space, raw) == (expected or {"outer": {"n": [0, 1]}, "x": [3]})


def test_a_flat_obs_shape_joins_the_leaves_in_the_spaces_order():
    for raw in {"a": [1], "b": [2]}, {"b": [2], "a": [1]}:
        assert network_input(Dict(PAIR), raw, arguments={"obs_shape": 2}) == [2, 1]
    blackjack = Tuple([Discrete(32), Discrete(11), Discrete(2)])
    vector = network_input(blackjack, (20, 3, 1), arguments={"obs_shape": 45})
    assert len(vector) == 45 and np.flatnonzero(vector).tolist() == [20, 32 + 3, 43 + 1]


def test_a_leaf_declared_as_a_scalar_is_batched_flat():
    class Encoder(nn.Module):
        def forward(self, obs):
            assert obs["b"].ndim == 1
            return torch.cat([obs["b"].unsqueeze(1), obs["a"]], 1)

    policy = PPOPolicy({"obs_norm": True}, VAC({"b": (), "a": (1,)}, 2, encoder=Encoder()))
    policy.bind(Dict(PAIR), CHOICE)
    obs = policy.observations.stack([{"a": [1], "b": [2]}, {"a": [1], "b": [4]}])
    policy.preprocess.observe(obs)
    assert policy.preprocess(tree_map(torch.from_numpy, obs))["b"].tolist() == [-1, 1]


def test_obs_norm_leaves_images_and_categories_alone():
    policy = make("dqn", observations=Dict(image=BYTES, n=Discrete(2), x=Box(-9, 9, (1,))), obs_norm=True)
    obs = policy.observations.stack([{"image": np.full((1, 2, 2), 255), "n": 1, "x": [x]} for x in (2, 6)])
    policy.preprocess.observe(obs)
    encoded = tree_map(torch.Tensor.tolist, policy.preprocess(tree_map(torch.from_numpy, obs)))
    assert encoded == {"image": [[[[1, 1], [1, 1]]]] * 2, "n": [[0, 1]] * 2, "x": [[-1], [1]]}


@pytest.mark.parametrize(
    ("name", "keywords", "message"),
    [
        ("dqn", {"actions": BOX}, "needs discrete actions.*Use sac or ppo"),
        ("sac", {"actions": CHOICE}, "needs continuous actions.*Use dqn or ppo"),
        ("sac", {"actions": Box(np.float32([-1, -1]), np.float32([1, np.inf]))}, "Give it finite bounds"),
        ("dqn", {"actions": MultiDiscrete([2, 2])}, "needs discrete actions.*MultiDiscrete.*Use ppo"),
        ("ppo", {"observations": Dict(note=spaces.Text(5))}, "obs.note has a Text space"),
        ("dqn", {"arguments": {"obs_shape": 4}}, "obs_shape is 4, but the env's observations need 3"),
        ("dqn", {"arguments": {"action_shape": 3}}, "action_shape is 3.*needs 2"),
        ("ppo", {"arguments": {"action_space": "continuous"}}, "policy.model.action_space"),
    ],
)
def test_spaces_that_do_not_fit_are_refused_when_the_policy_is_built(name, keywords, message):
    with pytest.raises(ConfigError, match=message):
        make(name, **keywords)


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (VECTOR, Box(-1, 1, (4,))),
        (VECTOR, Discrete(3)),
        (Discrete(3), Discrete(3, start=1)),
        (MultiDiscrete([2, 3]), MultiDiscrete([3, 2])),
        (BYTES, Box(0, 1, (1, 2, 2))),
        (Dict(PAIR), Dict(PAIR[::-1])),
    ],
)
def test_a_second_env_with_other_observations_is_refused(first, second):
    policy = make("dqn", observations=first)
    with pytest.raises(ConfigError, match="Use an env with the same spaces"):
        policy.bind(second, CHOICE)


@pytest.mark.parametrize(
    ("first", "second"), [(CHOICE, Discrete(3)), (CHOICE, Discrete(2, start=1)), (BOX, Box(-2, 2, (2,))), (BOX, CHOICE)]
)
def test_a_second_env_with_other_actions_is_refused(first, second):
    with pytest.raises(ConfigError, match="Use an env with the same spaces"):
        make("ppo", actions=first).bind(VECTOR, second)


@pytest.mark.parametrize("name", ALGORITHMS)
def test_a_second_env_may_differ_in_its_observations_bounds_and_precision(name):
    policy = make(name)
    policy.bind(Box(-5, 5, (3,), np.float64), policy.actions.space)
    assert policy.observations.space == VECTOR


def test_statistics_survive_the_first_meeting_with_an_env():
    policy = DQNPolicy({"obs_norm": True, "model": {"obs_shape": 3, "action_shape": 2}})
    collected(policy, centre=1000)
    policy.bind(VECTOR, CHOICE)
    assert policy.preprocess(torch.full((1, 3), 1000.0)).abs().max() < 2


def test_a_policy_without_spaces_says_how_to_give_them():
    with pytest.raises(ConfigError, match=r"policy\.bind"):
        DQNPolicy({"model": {"obs_shape": None, "action_shape": 2}}).require_spaces()
    with pytest.raises(ConfigError, match=r"policy\.bind"):
        DQNPolicy({}, nn.Linear(3, 2)).eval_mode.forward({0: np.zeros(3)})
