"""Exported files act as the live policy does."""

import json
import os
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from gymnasium import spaces
from torch import nn

import ding_like
from ding_like.model.moments import RunningMoments
from ding_like.policy.checkpoint import acting_state, save_checkpoint
from ding_like.spaces import UnitBox
from ding_like.utils import POLICY_REGISTRY
from tests.entry.support import refused, succeed, write_config
from tests.paths import ROOT
from tests.policy.support import perturb
from tests.tools.export.c_programs import compiled

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
onnxruntime = pytest.importorskip("onnxruntime")

VECTOR, CHOICE = spaces.Box(990, 1010, (3,), np.float64), spaces.Discrete(4, start=-1)
LOPSIDED = spaces.Box(np.float32([0, -2]), np.float32([10, 6]))
MASKED = spaces.Dict(observation=VECTOR, action_mask=spaces.MultiBinary(4))
MIXED = spaces.Dict(
    camera=spaces.Box(0, 255, (6, 6, 3), np.uint8),
    pair=spaces.Tuple([spaces.Discrete(3, start=5), spaces.MultiDiscrete([2, 3])]),
    speed=VECTOR,
    action_mask=spaces.MultiBinary(4),
)
DISCRETE = {"c51", "discrete_bc", "discrete_cql", "discrete_sac", "dqn", "impala", "iqn", "qrdqn", "r2d2", "rainbow"}


def checkpoint(name, observations, actions, model=None, facts=(), **cfg):
    """Save a policy with random weights, whose normaliser expects observations near 1000."""
    torch.manual_seed(0)
    kind = POLICY_REGISTRY.get(name)
    cfg = {
        "version": 1,
        "obs_norm": True,
        "model": kind.complete_model_config(cfg.pop("sizes", {}), observations, actions),
        **cfg,
    }
    policy = kind(cfg, model)
    policy.bind(observations, actions)
    for module in policy.model.modules():
        if isinstance(module, nn.Linear) and module.in_features <= 16:  # More would saturate the actions.
            perturb(module)
    for module in policy.preprocess.modules():
        if isinstance(module, RunningMoments):
            module.observe(1000 + 5 * torch.randn(50, *module.mean.shape))
    save_checkpoint(Path("policy.pth.tar"), policy, acting_state(policy), **dict(facts))
    return "policy.pth.tar"


def files():
    return {path.name for path in Path().iterdir()}


def opened(file, result):
    if file.endswith(".c"):
        return compiled(file, result)
    if file.endswith(".pt2"):
        module = torch.export.load(file).module()
        return lambda inputs: {
            name: out.numpy() for name, out in module({name: torch.tensor(x) for name, x in inputs.items()}).items()
        }
    session = onnxruntime.InferenceSession(file)
    assert {port.shape[0] for port in (*session.get_inputs(), *session.get_outputs())} == {"batch"}
    return lambda inputs: dict(
        zip([port.name for port in session.get_outputs()], session.run(None, inputs), strict=True)
    )


def entry(obs, name):
    """Find in a raw observation what an input's name stands for."""
    if name == "action_mask":
        return obs[name]
    if isinstance(obs, dict) and obs.keys() == {"observation", "action_mask"}:
        obs = obs["observation"]
    for key in name.split(".")[1:]:
        obs = obs[int(key) if isinstance(obs, tuple) else key]
    return obs


def assert_acts_as_live(source, file, space, *overrides, model=None, rows=12, steps=3):
    """Play `rows` episodes at once in the file, which carries its own state, and one by one in `load_policy`."""
    result = json.loads(succeed("export", source, "--out", file, "--json", *overrides))
    run, live, ports = opened(file, result), ding_like.load_policy(source, model), dict(result["inputs"])
    space.seed(1)
    episodes, expected = [[space.sample() for _ in range(steps)] for _ in range(rows)], []
    for episode in episodes:
        live.reset()
        for obs in episode if "action_mask" in ports else ():
            obs["action_mask"][-1] |= not obs["action_mask"][-2:].any()
            obs["action_mask"][0] |= not obs["action_mask"][:2].any()
        expected.append([live(obs) for obs in episode])
    state = {"state": np.zeros((rows, ports.pop("state")["shape"][-1]), np.float32)} if "state" in ports else {}
    for step, wanted in enumerate(np.array(expected).swapaxes(0, 1)):
        inputs = {name: np.array([entry(e[step], name) for e in episodes], ports[name]["dtype"]) for name in ports}
        output = run(inputs | state)
        state = state and {"state": output["next_state"]}
        assert output["action"].dtype == wanted.dtype == result["outputs"]["action"]["dtype"]
        np.testing.assert_allclose(output["action"], wanted, atol=1e-3, rtol=0)
    assert len(np.unique(np.reshape(expected, (rows * steps, -1)), axis=0)) > 1 and result["differing_rows"] == 0
    return result


@pytest.mark.slow
@pytest.mark.parametrize("file", ["policy.onnx", "policy.pt2"])
def test_pixels_categories_a_mask_and_memory_go_in_by_name(file):
    source = checkpoint("r2d2", MIXED, CHOICE, sizes={"encoder_hidden_size_list": [8]})
    result = assert_acts_as_live(source, file, MIXED)
    assert {name: (port["dtype"], *port["shape"][1:]) for name, port in result["inputs"].items()} == {
        "obs.camera": ("uint8", 6, 6, 3),
        "obs.pair.0": ("int64",),
        "obs.pair.1": ("int64", 2),
        "obs.speed": ("float32", 3),
        "action_mask": ("int8", 4),
        "state": ("float32", 16),  # An LSTM of 8 keeps two vectors.
    }
    assert str(ROOT).encode() not in Path(file).read_bytes() and files() == {file, source}


@pytest.mark.quick_cases(1)
@pytest.mark.parametrize("file", ["policy.onnx", "policy.pt2"])
def test_actions_reach_the_bounds_inside_act_scale_and_the_critics_stay_out(file):
    sizes = {"actor_head_hidden_size": 8, "critic_head_hidden_size": 256}
    result = assert_acts_as_live(checkpoint("sac", VECTOR, UnitBox(LOPSIDED), sizes=sizes), file, VECTOR)
    assert result["bytes"] == Path(file).stat().st_size < 4 * 256 * 256  # One layer of one critic.


@pytest.mark.slow
@pytest.mark.parametrize("name", list(POLICY_REGISTRY))
def test_every_algorithm(name):
    observations, actions = (MASKED, CHOICE) if name in DISCRETE else (VECTOR, LOPSIDED)
    more = {"plan": {"pop_size": 10, "pred_len": 2, "n_action_samples": 3}} if name == "mopp" else {}
    source = checkpoint(name, observations, actions, **more)
    for file in ("policy.c", "policy.pt2", "policy.onnx"):
        assert_acts_as_live(source, file, observations)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("observations", "actions"),
    [
        (spaces.Discrete(9, start=2), spaces.MultiBinary([2, 2])),
        (
            spaces.Dict(observation=VECTOR, action_mask=spaces.MultiBinary(5)),
            spaces.MultiDiscrete([2, 3], start=[1, -4]),
        ),
        (spaces.Box(0, 255, (2, 36, 36), np.uint8), spaces.Box(-np.inf, np.inf, (2, 2), np.float64)),
        (spaces.Box(990, 1010, ()), spaces.Box(0, 1000, (2,), np.int32)),
    ],
)
def test_other_spaces(observations, actions):
    source = checkpoint("ppo", observations, actions, sizes={"encoder_hidden_size_list": [8]})
    for file in ("policy.c", "policy.onnx"):
        assert_acts_as_live(source, file, observations)


def test_a_trained_run_is_described_and_the_file_says_which_env_it_faces():
    succeed("train", write_config(), "env.env_wrapper=[TimeAwareObservation]")
    lines = succeed("export", "run", "--out", "new/policy.pt2", "--faces", "wrapped").splitlines()
    assert lines[0].endswith("from run/ckpt/eval.pth.tar")
    assert lines[1:3] == ["  input   obs: float32 [batch, 5]", "  output  action: int64 [batch]"]
    facts = {"ding_like.json": ""}
    torch.export.load("new/policy.pt2", extra_files=facts)
    assert json.loads(facts["ding_like.json"]) == {
        "format": "ding_like.policy",
        "version": "1",
        "algorithm": "dqn",
        "faces": "wrapped",
    }


class Own(nn.Module):
    def __init__(self, obs_shape=3, action_shape=4, habit="len"):
        super().__init__()
        self.layer, self.habit, self.calls = nn.Linear(obs_shape, action_shape), habit, 0

    def forward(self, obs):
        q, self.calls = self.layer(obs.view(len(obs), -1)), self.calls + 1
        if self.habit == "branch":
            return q if q.sum() > 0 else -q
        if self.habit == "rank":
            bonus = self.layer.bias[None].repeat_interleave(len(q), 0) + q[:, :2].repeat_interleave(2).view(-1, 4)
            return (q + bonus).round().argsort(dim=1, stable=True, descending=True).float()  # Rounding makes ties.
        if self.habit == "bessel":
            return torch.special.bessel_j0(q)
        return q.roll(self.calls, 1) if self.habit == "count" else q


OWN = f"policy.model.type={__name__}:Own"


def test_a_users_model_is_named_and_may_take_the_len_of_its_batch():
    source = checkpoint("dqn", VECTOR, CHOICE, Own())
    assert "policy.model.type=module:Class" in refused("export", source, "--out", "policy.pt2")
    assert_acts_as_live(source, "policy.pt2", VECTOR, OWN, model=Own())


@pytest.mark.slow
def test_stable_sorts_and_repeats_by_the_batch_size_reach_onnx():
    source = checkpoint("dqn", VECTOR, CHOICE, Own(habit="rank"))
    assert_acts_as_live(source, "policy.onnx", VECTOR, OWN, "policy.model.habit=rank", model=Own(habit="rank"))


@pytest.mark.parametrize(
    ("habit", "file", "reason"),
    [
        ("branch", "policy.pt2", "DQNPolicy with Own cannot be traced"),
        ("count", "policy.pt2", "acts differently on"),
        pytest.param("bessel", "policy.onnx", "Export to a .pt2 file", marks=pytest.mark.slow),
    ],
)
def test_a_model_that_cannot_be_exported_leaves_the_old_file(habit, file, reason):
    source = checkpoint("dqn", VECTOR, CHOICE, Own(habit=habit))
    Path(file).write_text("old")
    message = refused("export", source, "--out", file, "--force", OWN, f"policy.model.habit={habit}")
    assert reason in message and len(message.splitlines()) == 1
    assert Path(file).read_text() == "old" and files() == {file, source}


def test_bad_requests_name_their_fix(monkeypatch):
    source = checkpoint("dqn", VECTOR, CHOICE)
    assert "ends in .c, in .onnx, or in .pt2" in refused("export", source, "--out", "policy.pt")
    assert "builds no env" in refused("export", source, "--out", "a.pt2", "env.env_id=CartPole-v1")
    assert "export does not take 'seed'" in refused("export", source, "--out", "a.pt2", "seed=1")
    assert "from_pretrained" in refused("export", ROOT / "tests/fixtures/language_v2/run", "--out", "a.pt2")
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    monkeypatch.delenv("ORT_DISABLE_TELEMETRY")
    assert "ding_like[onnx]" in refused("export", source, "--out", "a.onnx")
    assert os.environ["ORT_DISABLE_TELEMETRY"] == "1" and files() == {source}
