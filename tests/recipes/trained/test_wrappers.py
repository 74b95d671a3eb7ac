"""A loaded, exported or scored policy meets the env as it did in training."""

import json
import shutil
from collections import namedtuple
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces
from gymnasium import wrappers as gw

import ding_like
from ding_like.config import load_config
from ding_like.envs import BaseEnvManagerV2, create_env_manager, make_env
from ding_like.framework import OnlineRLContext, ding_init, task
from ding_like.framework import middleware as mw
from ding_like.policy import PPOPolicy
from ding_like.policy.checkpoint import acting_state, save_checkpoint
from ding_like.utils import POLICY_REGISTRY
from ding_like.utils.errors import ConfigError, PipelineError
from tests.entry.support import refused, succeed
from tests.paths import FIXTURES
from tests.policy.support import BOX, SMALL, make, perturb

STORED = FIXTURES / "checkpoints"
RESCALED = {"type": "RescaleAction", "kwargs": {"min_action": 0.0, "max_action": 1.0}}
STACKED = {"type": "FrameStackObservation", "kwargs": {"stack_size": 3}}
UNIT = {"type": "RescaleObservation", "kwargs": {"min_obs": -1.0, "max_obs": 3.0}}


def script(env=(), build=None, name="ppo"):
    """Save an untrained policy as `run`, in the config's env or in the one of `build`."""
    section = {"env_id": "Pendulum-v1", "evaluator_env_num": 1, "n_evaluator_episode": 0, **dict(env)}
    cfg = load_config({"exp_name": "run", "runtime": {"executor": "eager"}, "env": section, "policy": {"type": name}})
    ding_init(cfg)
    with task.start(ctx=OnlineRLContext()):
        manager = create_env_manager(cfg.env, "evaluator") if build is None else BaseEnvManagerV2([build])
        kind = POLICY_REGISTRY.get(name)
        model = kind.complete_model_config(SMALL[PPOPolicy], manager.observation_space, manager.action_space)
        perturb(policy := kind(cfg.policy | {"model": model}))
        task.use(mw.interaction_evaluator(cfg, policy.eval_mode, manager)).use(mw.CkptSaver(policy, "run"))
        task.run(max_step=1)
    return shutil.copy("run/ckpt/final.pth.tar", "copy.pth.tar")


def speeds(act, env):
    found = []
    for seed in range(2):
        obs, _ = env.reset(seed=seed)
        act.reset()
        for _ in range(6):
            obs = env.step(act(obs))[0]
            found.append(env.unwrapped.state[1])
    return found


def assert_both_faces_agree(source, wrapped):
    with pytest.raises(ConfigError, match=r'faces="wrapped" for .* faces="raw" for'):
        ding_like.load_policy(source)
    behind = speeds(ding_like.load_policy(source, faces="wrapped"), wrapped)
    assert speeds(ding_like.load_policy(source, faces="raw"), gymnasium.make("Pendulum-v1")) == pytest.approx(behind)


@pytest.mark.parametrize(
    ("source", "wrappers"),
    [
        ("copy.pth.tar", [RESCALED]),
        ("run", ["my_wrappers:Countdown"]),
        ("copy.pth.tar", [UNIT, "TimeAwareObservation", "ClipAction", STACKED, "FlattenObservation"]),
        ("run", ["my_wrappers:Halved", "my_wrappers:Costly", "my_wrappers:Nudged", "my_wrappers:negated", RESCALED]),
    ],
)
def test_a_policy_acts_alike_on_either_side_of_its_wrappers(source, wrappers):
    script({"env_wrapper": wrappers})
    assert_both_faces_agree(source, make_env({"env_id": "Pendulum-v1", "env_wrapper": wrappers}))


def test_facing_the_raw_env_builds_no_wrapper_that_it_does_not_need():
    script({"env_wrapper": ["my_wrappers:Diary", "my_wrappers:Halved"]})
    Path("diary.txt").write_text("training")
    ding_like.load_policy("run", faces="raw")
    assert Path("diary.txt").read_text() == "training"


def test_a_scripts_wrappers_count_too():
    def build():
        return gw.RescaleAction(gymnasium.make("Pendulum-v1"), np.float32([-1]), np.float32([3]))

    assert_both_faces_agree(script(build=build), build())


@pytest.mark.parametrize("source", ["v1_wrapped", "v1_wrapped/ckpt/final.pth.tar"])
def test_format_1_knows_its_wrappers_from_the_config(source):
    assert_both_faces_agree(STORED / source, make_env({"env_id": "Pendulum-v1", "env_wrapper": [RESCALED]}))


def test_wrappers_that_change_neither_side_need_no_choice():
    limit = {"type": "TimeLimit", "kwargs": {"max_episode_steps": 9}}
    source = script({"env_wrapper": [limit, "RecordEpisodeStatistics", "my_wrappers:Costly"], "act_scale": True})
    actions = [ding_like.load_policy(source, faces=faces)([1, 0, 1]) for faces in (None, "raw", "wrapped")]
    assert actions[0] == actions[1] == actions[2]


@pytest.mark.parametrize(
    ("source", "wrapper", "reason"),
    [
        ("run", "my_wrappers:Peeking", "Peeking cannot be applied: it needs the env"),
        ("run", "my_wrappers:Centred", "Centred cannot be applied: .* keeps state between episodes"),
        ("run", "my_wrappers:Informed", r"Informed cannot be applied: it reads info\['wind'\]"),
        ("run", {"type": "MaxAndSkipObservation", "kwargs": {"skip": 2}}, "steps the env 2 times"),
        ("copy.pth.tar", "my_wrappers:Halved", "Halved is or takes code of your own"),
    ],
)
def test_a_wrapper_that_cannot_be_applied_is_named(source, wrapper, reason):
    script({"env_wrapper": [wrapper]})
    with pytest.raises(ConfigError, match=f'{reason}.*faces="wrapped"'):
        ding_like.load_policy(source, faces="raw")


@pytest.mark.parametrize(("name", "wrappers"), [("recurrent_ppo", []), ("ppo", [STACKED, "FlattenObservation"])])
def test_what_remembers_its_episode_does_not_act_before_a_reset(name, wrappers):
    act = ding_like.load_policy(script({"env_wrapper": wrappers}, name=name), faces="raw")
    with pytest.raises(PipelineError, match=r"reset\(\) before each episode"):
        act([1, 0, 1])
    act.reset()
    assert act([0, 1, 1]) != act([1, 0, 1]) != act([1, 0, 1])


class Panel(gymnasium.Env):
    observation_space = spaces.Dict(
        dial=spaces.Box(-5, 5, (2, 2)), mode=spaces.Discrete(3, start=1), spare=spaces.Box(0, 1, (1,))
    )
    action_space = spaces.Box(2, 6, (2,))


def panel():
    env = gw.FlattenObservation(gw.FilterObservation(Panel(), ["dial", "mode"]))
    return gw.ClipAction(gw.RescaleAction(gw.RescaleObservation(env, -1.0, 1.0), 0.0, 1.0))


@pytest.mark.parametrize("file", ["a.pt2", "a.onnx", "a.c"])
@pytest.mark.slow
def test_an_export_holds_the_wrappers_if_it_faces_the_raw_env(file):
    source = script(build=panel)
    assert "--faces raw" in refused("export", source, "--out", file) and not Path(file).exists()
    inputs = json.loads(succeed("export", source, "--out", file, "--faces", "raw", "--json"))["inputs"]
    assert list(inputs) == ["obs.dial", "obs.mode", "obs.spare"]
    if file.endswith(".pt2"):
        obs = {"dial": np.float32([[0, 5], [-5, 2.5]]), "mode": 3, "spare": np.float32([1])}
        wrapped = ding_like.load_policy(source, faces="wrapped")([0, 1, -1, 0.5, -1, -1, 1])
        output = torch.export.load(file).module()({f"obs.{key}": torch.tensor(obs[key])[None] for key in obs})
        np.testing.assert_allclose(output["action"][0], 2 + 4 * wrapped.clip(0, 1), atol=1e-5)


def test_a_wrapper_that_no_file_can_hold_is_named():
    source = script({"env_wrapper": [STACKED, "FlattenObservation"]})
    message = refused("export", source, "--out", "a.pt2", "--faces", "raw")
    assert "cannot hold FrameStackObservation" in message and "--faces wrapped" in message


@pytest.mark.parametrize("command", [("export", "--out", "a.pt2"), ("eval", "--video", "a.gif")])
def test_an_existing_output_is_refused(command):
    Path(command[2]).write_text("mine")
    assert "--force" in refused(command[0], script(), *command[1:]) and Path(command[2]).read_text() == "mine"


def pendulum(**kwargs):
    return gymnasium.make("Pendulum-v1", **kwargs)


@pytest.mark.parametrize(
    ("build", "words", "recorded"),
    [
        (lambda: pendulum(g=3.0), "kwargs {'g': 3.0}", "Pendulum-v1(g=3"),
        (lambda: pendulum(max_episode_steps=7), "max_episode_steps 7", "Pendulum-v1(max_episode_steps=7)"),
        (lambda: gw.ClipReward(pendulum(), -1, 0), "wrappers [ClipReward(", None),
    ],
)
def test_eval_refuses_the_configs_env_if_a_script_built_another(build, words, recorded):
    for source in (script(build=build), "run"):
        if recorded and source == "run":  # Its config.yaml names the script's env.
            assert recorded in succeed("eval", source, "--episodes", 1)
        else:
            assert words in (message := refused("eval", source)) and "env.env_id=Pendulum-v1" in message
    assert "on Pendulum-v1" in succeed("eval", source, "env.env_id=Pendulum-v1", "--episodes", 1)


def test_eval_takes_the_configs_env_if_a_script_built_the_same():
    source = script(build=pendulum)
    assert "on Pendulum-v1 " in succeed("eval", source, "--episodes", 1)
    assert "on Pendulum-v1(g=3)" in succeed("eval", source, "env.kwargs.g=3", "--episodes", 1)


class Sized(gymnasium.Env):
    observation_space = action_space = BOX

    def __init__(self, size=1):
        self.cells = size**2


def test_eval_does_not_guess_the_arguments_of_a_class_that_a_script_built():
    script({"env_id": f"{__name__}:Sized"}, lambda: Sized(5))
    assert "did not record its value of size" in refused("eval", "run")
    assert "may have trained the policy in another env" in refused("eval", "copy.pth.tar")


def test_eval_refuses_a_script_of_format_1_until_the_env_is_named():
    assert "a script built its own" in refused("eval", STORED / "v1_script")
    assert "on CartPole-v1" in succeed("eval", STORED / "v1_script", "env.env_id=CartPole-v1", "--episodes", 1)


def with_columns(*names):
    policy = make("sac")
    policy.origin = {"obs": list(names)}
    save_checkpoint(Path("a.pth.tar"), policy, acting_state(policy))
    return ding_like.load_policy("a.pth.tar")


def test_named_entries_are_read_by_their_names():
    pd = pytest.importorskip("pandas")
    act, row = with_columns("heat", "flow", "level"), {"level": 3.0, "when": "noon", "heat": 1.0, "flow": -2.0}
    frame, wanted = pd.DataFrame([row]), act([1, -2, 3])
    rows = (row, frame, frame.iloc[0], next(frame.itertuples()), frame.to_records()[0], pd.Series([1, -2, 3]))
    assert all(np.array_equal(act(each), wanted) for each in rows) and not np.allclose(act([3, 1, -2]), wanted)
    output = act.policy.eval_mode.forward({0: frame.iloc[0]})
    np.testing.assert_allclose(output[0]["action"], wanted)
    with pytest.raises(ValueError, match="lacks 'flow'"):
        act(frame.rename(columns={"flow": "speed"}).iloc[0])
    with pytest.raises(ValueError, match="a name twice"):
        act(pd.Series([1, 2, 3, 4], ["heat", "flow", "level", "heat"]))


def test_a_column_of_vectors_is_read_by_its_name():
    act = with_columns("place[0]", "place[1]", "heat")
    assert np.array_equal(act({"heat": 3, "place": [1, 2]}), act([1, 2, 3]))


def test_without_known_names_the_first_row_gives_the_order():
    act = with_columns()
    first = act(namedtuple("Row", "a b c")(1, 2, 3))
    assert np.array_equal(act(namedtuple("Row", "c a b")(3, 1, 2)), first)
    with pytest.raises(ValueError, match="without names"):
        act({"a": 1, "b": 2, "c": 3})
