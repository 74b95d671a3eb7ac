import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from gymnasium import spaces
from torch import nn

import ding_like
from ding_like.model import DQN, VAC, ContinuousQAC
from ding_like.policy import DQNPolicy, PPOPolicy, SACPolicy
from ding_like.policy.checkpoint import acting_state, read_checkpoint, rebuild_policy, save_checkpoint
from ding_like.utils.errors import CheckpointError, ConfigError
from ding_like.utils.registry import MODEL_REGISTRY
from tests.policy.support import ALGORITHMS, BOX, CHOICE, VECTOR, OwnQ, collected, make

OBS = np.random.default_rng(0).normal(size=(20, 3)).astype(np.float32)
SHAPES = {"obs_shape": 3, "action_shape": 2}
OWN = {"type": "tests.policy.support:OwnQ", "width": 7, **SHAPES}
PATH = Path("policy.pth.tar")


def saved(policy):
    save_checkpoint(PATH, policy, acting_state(policy))
    return read_checkpoint(PATH)


def assert_acts_alike(first, second, obs=OBS):
    np.testing.assert_equal(first.exploit(obs), second.exploit(obs))


@pytest.mark.parametrize("name", ALGORITHMS)
def test_a_checkpoint_acts_as_the_policy_did(name):
    policy = make(name, obs_norm=True, reward_norm=True)
    policy.learn(collected(policy, centre=1))
    random_state = torch.get_rng_state()
    assert_acts_alike(rebuild_policy(saved(policy), None, {}), policy)
    assert torch.equal(torch.get_rng_state(), random_state)


def test_an_acting_state_is_small_and_outlives_updates():
    policy = make("dqn")
    state = acting_state(policy)
    policy.learn(collected(policy))
    assert state.keys() == {"spaces", "model"}
    assert not torch.equal(state["model"]["head.2.bias"], policy.model.state_dict()["head.2.bias"])


def test_a_new_process_needs_only_the_file_for_raw_observations_and_asymmetric_bounds():
    policy = make("sac", actions=spaces.Box(np.float32([0, -2]), np.float32([10, 6])), obs_norm=True)
    policy.learn(collected(policy, centre=1000))
    saved(policy)
    code = f"import ding_like; print(*ding_like.load_policy('{PATH}')([1000.5, 999, 1001]))"
    root = str(Path(ding_like.__file__).parents[1])
    printed = subprocess.check_output([sys.executable, "-c", f"import sys; sys.path.append({root!r}); {code}"])
    action = policy.exploit(np.float32([[1000.5, 999, 1001]]))["action"][0]
    assert list(map(float, printed.split())) == pytest.approx(action * [5, 4] + [5, 2])


@pytest.mark.parametrize("bound", [True, False])
@pytest.mark.parametrize(
    ("kind", "model", "actions"),
    [
        (DQNPolicy, lambda: DQN(np.int64(3), np.int64(2), (5,), dueling=False, activation=nn.Tanh()), CHOICE),
        (DQNPolicy, lambda: DQN(3, 2, activation=nn.LeakyReLU(0.5)), CHOICE),
        (PPOPolicy, lambda: VAC((3,), 2, "continuous", False, bound_type="tanh", activation=nn.ELU), BOX),
        (SACPolicy, lambda: ContinuousQAC(3, 2, "reparameterization", norm_type="LN"), BOX),
    ],
)
def test_a_scripts_stock_model_is_rebuilt_from_its_own_arguments(kind, model, actions, bound):
    learn = {"learning_rate_q" if kind is SACPolicy else "learning_rate": {"start": np.float32(0.1), "end": 0}}
    policy = kind({"model": {"activation": "gelu", **SHAPES}, "learn": learn}, model())
    if bound:
        policy.bind(VECTOR, actions)
    assert_acts_alike(rebuild_policy(saved(policy), None, {}), policy)


class Doubled(DQN):
    def forward(self, obs):
        return super().forward(2 * obs)


def altered():
    model = DQN(3, 2)
    model.head[1] = nn.Tanh()
    return model


@pytest.mark.parametrize(
    ("name", "model"),
    [
        ("dqn", lambda: OwnQ(3, 2)),
        ("dqn", lambda: Doubled(3, 2)),
        ("dqn", lambda: DQN(3, 2, activation=nn.Hardtanh(0, 2))),
        ("dqn", altered),
        ("ppo_box", lambda: VAC(3, 2, "continuous", encoder=nn.Linear(3, 4))),
    ],
)
def test_a_model_that_plain_arguments_do_not_describe_must_be_passed(name, model):
    policy = make(name, model())
    saved(policy)
    with pytest.raises(CheckpointError, match=rf"your own ({type(policy.model).__name__}|encoder).*model=\.\.\."):
        ding_like.load_policy(PATH)
    assert_acts_alike(ding_like.load_policy(PATH, model=model()).policy, policy)


def test_another_network_is_refused():
    with pytest.raises(CheckpointError, match="was saved with shape"):
        rebuild_policy(saved(make("dqn", OwnQ(3, 2))), OwnQ(3, 2, width=5), {})


def test_an_import_path_counts_only_from_a_trusted_config():
    policy = DQNPolicy({"model": OWN})
    content = saved(policy)
    with pytest.raises(CheckpointError, match="your own OwnQ"):
        rebuild_policy(content, None, {})
    assert_acts_alike(rebuild_policy(content, None, {"model": OWN}), policy)


def test_a_live_argument_of_a_users_model_is_never_replaced_by_text():
    content = saved(DQNPolicy({"model": OWN | {"activation": nn.Hardtanh(0, 2)}}))
    with pytest.raises(CheckpointError, match="your own OwnQ"):
        rebuild_policy(content, None, {"model": OWN})


def test_a_registered_model_is_rebuilt_from_the_checkpoint_alone(monkeypatch):
    monkeypatch.setitem(MODEL_REGISTRY._entries, "own_q", OwnQ)
    policy = DQNPolicy({"model": OWN | {"type": "own_q"}})
    assert_acts_alike(rebuild_policy(saved(policy), None, {}), policy)


@pytest.mark.parametrize(
    ("section", "key", "value", "refused"),
    [
        (None, "type", "leaves_a_mark:Thing", True),
        ("model", "type", "leaves_a_mark:Thing", True),
        ("model", "activation", "leaves_a_mark:Thing", True),
        (None, "import_names", ["leaves_a_mark"], False),
        ("model", "import_names", ["leaves_a_mark"], False),
    ],
)
def test_what_a_checkpoint_names_is_never_imported(section, key, value, refused, monkeypatch):
    monkeypatch.syspath_prepend(Path.cwd())
    Path("leaves_a_mark.py").write_text("open('mark', 'w').close()\nThing = object\n")
    content = saved(make("dqn"))
    (content["policy"][section] if section else content["policy"])[key] = value
    if refused:
        with pytest.raises((CheckpointError, ConfigError)):
            rebuild_policy(content, None, {})
    else:
        rebuild_policy(content, None, {})
    assert not Path("mark").exists()
