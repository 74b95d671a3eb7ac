import json
import sys
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import torch

import ding_like
from ding_like.config import load_config
from ding_like.recipes import train
from ding_like.utils.errors import CheckpointError
from tests.entry.support import TINY, copy_tiny_run, succeed, write_config
from tests.processes import python

OBSERVATIONS = np.random.default_rng(0).normal(0, 3, (20, 4))


def test_a_run_gives_its_best_checkpoint_whose_actions_the_env_accepts():
    copy_tiny_run()
    act, env = ding_like.load_policy("run"), gymnasium.make("CartPole-v1")
    best = torch.load("run/ckpt/eval.pth.tar")["model"]
    assert all(torch.equal(weight, best[name]) for name, weight in act.policy.model.state_dict().items())
    obs, _ = env.reset(seed=0)
    assert env.action_space.contains(act(obs)) and act(obs) == act(obs.tolist()) == act(obs.astype(np.float64))


def test_nested_observations_go_in_raw_and_actions_keep_their_start():
    succeed("train", write_config(), "env.env_id=my_envs:Nested")
    act = ding_like.load_policy(Path("run/ckpt/final.pth.tar"))
    with torch.no_grad():
        act.policy.model.head.last.bias[0] = 1e6
    assert act({"side": 1, "steps": np.float32([3])}) == -1


def test_an_observation_of_the_wrong_shape_is_refused():
    copy_tiny_run()
    with pytest.raises(ValueError, match=r"\(4,\)"):
        ding_like.load_policy("run")(OBSERVATIONS)


def test_loading_and_acting_leave_the_global_generator_alone():
    copy_tiny_run()
    before = torch.get_rng_state()
    ding_like.load_policy("run")(OBSERVATIONS[0])
    assert torch.equal(torch.get_rng_state(), before)


def test_a_new_process_acts_as_the_live_policy_with_its_normaliser_and_lopsided_bounds():
    observations = np.float32(1000 + OBSERVATIONS[:, :2])
    np.save("observations.npy", observations)
    expected = {}
    for name, more in (("ppo", {"collect": {"n_sample": 32}}), ("sac", {"random_collect_size": 32})):
        env = {"env_id": "my_envs:Far", "n_evaluator_episode": 0}
        policy = {"type": name, "obs_norm": True, "learn": {"batch_size": 16}, **more}
        live = train(
            load_config(
                {"version": 1, "exp_name": name, "max_env_step": 64, "env": env, "policy": policy},
                ["runtime.executor=eager"],
            )
        )
        unit = np.concatenate([live.exploit(obs[None])["action"] for obs in observations])
        # The bounds are (0, -2) to (10, 6). Unnormalised observations would barely differ, or saturate.
        expected[name] = [5, 2] + [5, 4] * unit
        assert np.abs(unit).max() < 1 and len(np.unique(unit)) == unit.size
        Path(name, "ckpt/final.pth.tar").rename(f"{name}.pth.tar")
    Path("my_envs.py").unlink()
    program = """
import json, numpy, ding_like
acts = {name: ding_like.load_policy(f"{name}.pth.tar") for name in ("ppo", "sac")}
print(json.dumps({name: [act(obs).tolist() for obs in numpy.load("observations.npy")] for name, act in acts.items()}))
"""
    for name, actions in json.loads(python("-c", program).stdout).items():
        np.testing.assert_allclose(actions, expected[name], atol=1e-5)


def test_a_users_model_is_rebuilt_from_the_run_but_must_be_passed_with_a_checkpoint():
    live = train(load_config(TINY | {"policy": TINY["policy"] | {"model": {"type": "my_models:Net", "width": 5}}}))
    net = sys.modules.pop("my_models").Net
    with pytest.raises(CheckpointError, match=r"your own Net.*model="):
        ding_like.load_policy("run/ckpt/final.pth.tar")
    assert "my_models" not in sys.modules
    given = ding_like.load_policy("run/ckpt/final.pth.tar", model=net(width=5))
    assert [given(obs) for obs in OBSERVATIONS] == live.model(torch.tensor(OBSERVATIONS).float()).argmax(1).tolist()
    assert ding_like.load_policy("run").policy.model[0].out_features == 5
    with pytest.raises(CheckpointError, match="shape"):
        ding_like.load_policy("run/ckpt/final.pth.tar", model=net(width=6))


def test_a_missing_path_is_refused():
    with pytest.raises(CheckpointError, match="no run or checkpoint at nowhere"):
        ding_like.load_policy("nowhere")


@pytest.mark.parametrize(
    "env",
    [
        {"env_id": "Pendulum-v1"},
        {"env_id": "Pendulum-v1", "manager": {"type": "subprocess"}},
        {"type": "pendulum"},
    ],
)
def test_act_scale_leaves_the_actions_on_the_envs_own_scale(env):
    env = env | {"act_scale": True, "n_evaluator_episode": 0}
    policy = {"type": "ppo", "collect": {"n_sample": 16}, "learn": {"batch_size": 16, "epoch_per_collect": 1}}
    live = train(
        load_config(
            {"version": 1, "exp_name": "run", "max_env_step": 16, "env": env, "policy": policy},
            ["runtime.executor=eager"],
        )
    )
    unit = live.exploit(np.float32([[1, 0, 5]]))["action"][0]
    assert unit != 0 and ding_like.load_policy("run/ckpt/final.pth.tar")([1, 0, 5]) == pytest.approx(2 * unit)
    succeed("resume", "run", "max_env_step=32")
    succeed("eval", "run", "--episodes", 1)


@pytest.mark.parametrize(("value", "word"), [(np.nan, "NaN"), (np.inf, "inf")])
def test_an_observation_that_is_not_finite_is_refused(value, word):
    copy_tiny_run()
    with pytest.raises(ValueError, match=f"obs holds {word}"):
        ding_like.load_policy("run")([0, value, 0, 0])
