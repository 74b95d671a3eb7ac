"""Every number of an observation reaches a stock network's output, and stored networks stay as they were."""

import json
import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch
from gymnasium import spaces
from torch import nn

import ding_like
from ding_like import model as stock
from ding_like.config import load_config
from ding_like.config.compile import complete_config
from ding_like.config.files.sources import open_source
from ding_like.model.encoder import Encoder
from ding_like.reward_model import RndRewardModel
from ding_like.utils import POLICY_REGISTRY, Batch, CheckpointError, ConfigError
from ding_like.utils.storage import unpack
from ding_like.utils.tree import tree_leaves
from tests.entry.support import succeed
from tests.fixtures.window_env import Desk
from tests.paths import FIXTURES

WINDOW, GREY = spaces.Box(0, 1, (50, 40)), spaces.Box(0, 255, (50, 40), np.uint8)


def unseen(network, shape):
    """Count the inputs that no gradient comes back to."""
    obs = torch.rand(4, *shape, requires_grad=True)
    sum(output.square().sum() for output in tree_leaves(network(obs))).backward()
    return int((obs.grad.abs().sum(0) == 0).sum())


def convolutions(network):
    return sum(isinstance(layer, nn.Conv2d) for layer in network.modules())


def test_an_image_of_any_size_and_layout_is_seen_whole():
    rng = np.random.default_rng(0)
    for side in range(1, 62):
        picture = tuple(rng.permutation([side, int(rng.integers(side, 70))]).tolist())
        shape = [picture, (2, *picture), (*picture, 3), (2, *picture, 1)][rng.integers(4)]
        assert unseen(Encoder(shape, [4], "tanh"), shape) == 0, shape


@pytest.mark.parametrize("name", ["DQN", "C51DQN", "RainbowDQN", "QRDQN", "IQN", "VAC", "DiscreteQAC", "DRQN", "RND"])
def test_each_stock_network_sees_the_last_rows_and_columns(name):
    shape = (2, 43, 50)
    if name == "RND":
        network = RndRewardModel({"obs_shape": list(shape)}).networks.target
    else:
        network = getattr(stock, name)(shape, 2)
    calls = {"DiscreteQAC": lambda obs: network(obs, "compute_actor"), "DRQN": lambda obs: network.encode(obs)}
    assert unseen(calls.get(name, network), shape) == 0


@pytest.mark.parametrize("shape", [(4, 84, 84), (10, 10, 4)])
def test_the_atari_and_minatar_networks_take_the_image_as_it_is(shape):
    assert not list(Encoder(shape, [4]).buffers())


def configured(algorithm, observations, *overrides):
    actions = spaces.Box(-1, 1, (1,)) if algorithm in ("sac", "iql") else spaces.Discrete(2)
    source = open_source(
        {"policy": {"type": algorithm}} | ({"data": {"path": "log.npz"}} if algorithm == "iql" else {})
    )
    cfg = complete_config(source, overrides, (observations, actions))
    return POLICY_REGISTRY.resolve(algorithm)(cfg.policy)


@pytest.mark.parametrize("algorithm", ["dqn", "iqn", "ppo", "sac", "discrete_sac", "r2d2", "recurrent_ppo", "iql"])
def test_a_window_of_floats_is_no_image(algorithm):
    assert convolutions(configured(algorithm, WINDOW)) == 0


@pytest.mark.parametrize(
    ("observations", "overrides", "count"),
    [
        (GREY, [], 3),
        (spaces.Box(0, 1, (1, 50, 40)), [], 3),
        (WINDOW, ["policy.model.convolve=true"], 3),
        (GREY, ["policy.model.convolve=false"], 0),
        (spaces.Dict(camera=GREY, past=spaces.Tuple([WINDOW, spaces.Discrete(3)])), [], 3),
        (spaces.Dict(observation=WINDOW, action_mask=spaces.MultiBinary(2)), [], 0),
    ],
)
def test_what_is_convolved(observations, overrides, count):
    assert convolutions(configured("dqn", observations, *overrides).model) == count


def test_rnd_takes_no_window_for_an_image():
    assert [convolutions(RndRewardModel({}, observation_space=each).networks.model) for each in (WINDOW, GREY)] == [
        0,
        3,
    ]


def test_a_misspelt_entry_is_refused():
    with pytest.raises(ConfigError, match=r"convolve names \['widow'\]"):
        stock.DQN({"window": (50, 40)}, 2, convolve={"widow": False})


@pytest.fixture
def stored():
    """Unpack a run that cropped its picture and convolved its window. Its weights repeat, so that they compress."""
    zipfile.ZipFile(FIXTURES / "convolutions_v2.zip").extractall()
    env = Desk()
    seen = env.reset()[0], env.step(0)[0]
    obs = {key: np.stack([each[key] for each in seen]) for key in seen[0]}
    return json.loads(Path("expected.json").read_text()) | {"obs": obs}


def assert_values(run, stored, moment):
    values = ding_like.load_policy(f"{run}/ckpt/final.pth.tar").policy.exploit(stored["obs"])["logit"]
    np.testing.assert_allclose(values, stored[moment], atol=1e-5)


@pytest.mark.parametrize("command", [("resume", "run"), ("train", "first.json", "runtime.resume=true")])
def test_a_stored_run_keeps_its_network(stored, command):
    assert_values("run", stored, "before")
    succeed(*command, "max_env_step=12")
    succeed(*command, "max_env_step=16")
    assert_values("run", stored, "after")


def test_a_warm_start_keeps_the_stored_network_and_a_fresh_run_does_not(stored):
    succeed("train", "first.json", "init_from=run/ckpt/final.pth.tar", "exp_name=warm")
    assert_values("warm", stored, "before")
    assert load_config("run/config.yaml", ["exp_name=fresh"]).policy.model.convolve == {"window": False}


def test_weights_with_convolutions_name_the_setting_that_they_need(stored):
    policy = POLICY_REGISTRY.resolve("dqn")(load_config("first.json").policy)
    with pytest.raises(CheckpointError, match=r"Set policy\.model\.convolve=true"):
        policy.eval_mode.load_state_dict(torch.load("run/ckpt/final.pth.tar"))


def test_a_stored_rnd_model_keeps_its_networks(stored):
    settings = {"hidden_size_list": [4], "intrinsic_reward_type": "assign", "buffer_size": 4}
    state = unpack(torch.load("rnd.pt"))
    for _ in range(2):
        rnd = RndRewardModel(settings, observation_space=Desk.observation_space)
        rnd.load_state_dict(state)
        bonus, state = rnd.estimate(Batch(next_obs=stored["obs"], reward=[0.0, 0.0])).reward, rnd.state_dict()
        np.testing.assert_allclose(bonus, stored["bonus"], rtol=1e-4)
