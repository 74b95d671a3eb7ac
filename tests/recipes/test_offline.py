"""Offline runs as the command line and scripts make them."""

import json
import shutil
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces

import ding_like
from ding_like.config import load_config
from ding_like.data import create_dataset, load_dataset
from ding_like.policy.checkpoint import read_checkpoint
from ding_like.utils import DataError
from tests.entry.support import executor_of, refused, result_of, rows_of, slow, snapshot_of, succeed
from tests.policy.offline.logs import log_of

PENDULUM = {"env_id": "Pendulum-v1", "collector_env_num": 2}
TINY = ("exp_name=run", "max_train_iter=4", "policy.learn.batch_size=16", "ope.method=none", "runtime.threads=1")
ONLINE = (
    "runtime.threads=1",
    "max_env_step=null",
    "max_train_iter=1",
    "env.n_evaluator_episode=0",
    "policy.random_collect_size=300",
)


def write_log(rewards=True):
    """A valve, whose logged openings run from 10 to 50, in a file without spaces."""
    rng = np.random.default_rng(0)
    rows = [
        f"{step // 20},{a:.3f},{b:.3f},{c:.3f},{10 + 40 * (step % 5) / 4}" + f",{-abs(a):.3f}" * rewards
        for step, (a, b, c) in enumerate(rng.normal(size=(100, 3)))
    ]
    Path("log.csv").write_text("\n".join(["episode,obs_0,obs_1,obs_2,action" + ",reward" * rewards, *rows, ""]))
    return "data.path=log.csv", "data.action_type=continuous"


@pytest.mark.quick_cases(2)
@pytest.mark.parametrize("name", ["bc", "dmil", "iql", *slow("cql", "doge", "mopp", "td3_bc")])
def test_with_no_env_the_spaces_come_from_the_data_and_the_run_resumes_from_anywhere(name, monkeypatch):
    assert "at 4 updates" in succeed("train", name, *write_log(), *TINY)
    (act := ding_like.load_policy("run")).reset()
    action = act(np.zeros(3))
    assert action.shape == (1,) and 10 <= action[0] <= 50
    monkeypatch.chdir("run/ckpt")
    succeed("resume", "..", "max_train_iter=6")
    assert (result_of("..")["train_iter"], result_of("..")["trained_env_step"]) == (6, 96)
    assert set(rows_of("..", "train")[0]) >= {"train_iter", "total_loss"} and "env_step" not in rows_of("..")[0]


@pytest.mark.parametrize("name", ["bc", "cql"])
@pytest.mark.parametrize("env", [[], ["env.env_id=CartPole-v1"]])
def test_discrete_actions_pick_the_discrete_form(name, env):
    succeed("train", name, f"data.path={log_of({'env_id': 'CartPole-v1'}, steps=64)}", *TINY, *env)
    assert load_config("run/config.yaml").policy.type == f"discrete_{name}"
    assert json.loads(succeed("eval", "run", "env.env_id=CartPole-v1", "--json"))["return_mean"] > 5


def test_so_they_do_for_an_algorithm_that_an_override_names():
    assert load_config("iql", ["policy.type=cql", "env.env_id=CartPole-v1"]).policy.type == "discrete_cql"


def test_train_epoch_ends_the_run():
    succeed("train", "bc", *write_log(), *TINY[::2], "ope.method=none", "policy.learn.train_epoch=2")
    assert result_of("run")["train_iter"] == 12  # Twice 95 rows, by 16.
    executor = executor_of("run")
    assert not any(executor["steps"].values())  # The default max_train_iter alone would be worth compiling.


def test_a_run_does_not_resume_on_other_data():
    succeed("train", "bc", *write_log(), *TINY)
    assert "other data" in refused("resume", "run", "data.holdout=0.2", "max_train_iter=8")
    Path("log.csv").write_text(Path("log.csv").read_text().replace("\n0,", "\n0,1", 1))
    assert "other data" in refused("resume", "run", "max_train_iter=8")
    assert snapshot_of("run")["context"]["ctx.train_iter"] == 4


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["iql"], "data.path=FILE"),
        (["iql", "data.path=log.csv", "max_env_step=9"], "Set max_train_iter"),
        (["iql", "data.path=log.csv"], "data.columns.reward"),
        (["iql", "data.pth=log.csv"], "Did you mean 'data.path'"),
        (["iql", "data.path=log.csv", "simulator.env_id=Pendulum-v1"], "Only h2o"),
        (["iql", "data.path=log.csv", "env.env_id=CartPole-v1"], "discrete_bc or discrete_cql"),
        (["h2o", "data.path=log.csv"], "simulator.env_id"),
        (["cql", "data.path=log.csv", "policy.learn.with_lagrange=true"], "lagrange_thresh of 0 or more"),
        (["sac", "data.path=log.csv", "env.env_id=Pendulum-v1"], "init_from=RUN"),
        (["bc", "data.path=log.csv", "env.env_id=Pendulum-v1"], "the env's own units"),
        (["bc", "data.path=log.csv", "ope.method=env"], "env.env_id"),
    ],
)
def test_a_mistake_is_named_and_leaves_the_folder_free(arguments, message):
    offline = [] if arguments[0] == "sac" else write_log(rewards=False)[1:]
    assert message in refused("train", *arguments, *offline, "exp_name=run")
    assert not Path("run/config.yaml").exists()


class Valve(gymnasium.Env):
    """Pays its opening."""

    observation_space, action_space = spaces.Box(-9, 9, (3,)), spaces.Box(0, 100, (1,))

    def reset(self, *, seed=None, options=None):
        return np.zeros(3, np.float32), {}

    def step(self, action):
        return np.zeros(3, np.float32), float(action[0]), True, False, {}


@pytest.mark.parametrize("scaled", [[], ["env.act_scale=true"]])
def test_a_policy_with_the_datas_bounds_acts_the_same_in_an_env_with_wider_ones(scaled):
    succeed("train", "bc", *write_log(), *TINY)
    assert "ding-like ope" in refused("eval", "run")
    score = json.loads(succeed("eval", "run", f"env.env_id={__name__}:Valve", *scaled, "--json"))
    assert score["return_mean"] == pytest.approx(ding_like.load_policy("run")(np.zeros(3))[0], rel=1e-5)


def test_h2o_collects_on_schedule_from_the_simulator_and_stores_the_clean_action():
    settings = ["policy.rollout_sim_freq=3", "policy.rollout_sim_num=10", "policy.max_traj_length=4"]
    settings += ["env.env_id=Pendulum-v1", "simulator.kwargs.g=0", "policy.joint_noise_std=0.3"]
    succeed("train", "h2o", f"data.path={log_of(PENDULUM, steps=64)}", *TINY, *settings)
    (rows,) = [each["ring"]["columns"] for each in _buffers(snapshot_of("run")["state"])]
    assert rows["episode_step"].tolist() == [0, 1, 2, 3, 0, 1, 2, 3, 0, 1] * 2 and not rows["terminated"].any()
    executed = (rows["next_obs"][:, 2] - rows["obs"][:, 2]) / 0.3  # Without gravity, the spin gains 0.3 a.
    assert 0.1 < np.std(executed - rows["action"][:, 0]) < 0.5


def _buffers(tree):
    if isinstance(tree, dict) and "ring" in tree:
        yield tree
    elif isinstance(tree, dict | list | tuple):
        for branch in tree.values() if isinstance(tree, dict) else tree:
            yield from _buffers(branch)


@pytest.mark.quick_cases(1)
@pytest.mark.parametrize(
    ("offline", "online", "env"),
    [
        *(pytest.param(name, "sac", "Pendulum-v1", marks=pytest.mark.slow) for name in ("bc", "cql")),
        ("iql", "sac", "Pendulum-v1"),
        ("cql", "dqn", "CartPole-v1"),
        *slow(("td3_bc", "td3", "Pendulum-v1"), ("bc", "discrete_sac", "CartPole-v1")),
    ],
)
def test_a_finished_offline_run_starts_an_online_one(offline, online, env):
    succeed("train", offline, f"data.path={log_of({'env_id': env}, steps=64)}", *TINY)
    succeed("train", online, f"env.env_id={env}", "init_from=run", "exp_name=online", *ONLINE)
    before = json.loads(succeed("eval", "run", f"env.env_id={env}", "--json", "--episodes", 1))
    first = ding_like.load_policy("run").policy.model.state_dict()
    last = read_checkpoint(Path("online/ckpt/final.pth.tar"))
    assert max((last["model"][key] - value).abs().max() for key, value in first.items()) < 0.02
    assert last["preprocess"]["leaves.0.moments.count"] > 300 + 60 and np.isfinite(before["return_mean"])
    shutil.rmtree("run")
    succeed("resume", "online", "max_train_iter=9")


def test_networks_that_do_not_fit_name_the_algorithm_that_does():
    succeed("train", "td3_bc", f"data.path={log_of(PENDULUM, steps=64)}", *TINY)
    assert "Train td3." in refused("train", "sac", "env.env_id=Pendulum-v1", "init_from=run", "exp_name=online")
    assert "obs_shape is 3" in refused("train", "td3", "env.env_id=MountainCarContinuous-v0", "init_from=run")


@pytest.mark.parametrize("scaled", [[], ["env.act_scale=true"]])
def test_collect_writes_what_minari_opens_and_the_env_confirms(scaled):
    minari = pytest.importorskip("minari")
    succeed("train", "sac", "env.env_id=Pendulum-v1", "exp_name=run", *ONLINE, *scaled)
    assert "450 transitions in 3 episodes" in succeed(
        "collect", "run", "--steps", "4.5e2", "--out", "out/swing-v0", "--epsilon", "0.5"
    )
    episodes = list(minari.MinariDataset("out/swing-v0/data").iterate_episodes())
    assert [(len(each.rewards), each.truncations[-1]) for each in episodes] == [(200, True), (200, True), (50, True)]
    (cos, sin, spin), torque = episodes[0].observations[:-1].T, episodes[0].actions[:, 0]
    assert episodes[0].rewards == pytest.approx(
        -(np.arctan2(sin, cos) ** 2 + 0.1 * spin**2 + 0.001 * torque**2), abs=1e-4
    )
    assert np.abs(torque).max() > 1.5 and len(load_dataset("out/swing-v0")) == 450
    assert "out/swing-v0" in refused("collect", "run", "--steps", "1", "--out", "out/swing-v0")


def test_data_info_tells_what_training_would_read():
    write_log()
    facts = json.loads(succeed("data", "info", "log.csv", "data.columns.obs=obs_1", "--json"))
    assert (facts["episodes"], facts["transitions"], facts["columns"]["obs"]["shape"]) == (5, 95, [1])
    text = succeed("data", "info", "log.csv", "data.action_type=continuous")
    assert all(part in text for part in ("episodes      5", "obs_2", "10 to 50", "Warning:"))
    assert "data.columns" in refused("data", "info", "log.csv", "policy.type=bc")


@pytest.mark.parametrize("env", [None, "Pendulum-v1"])
def test_bounds_that_come_from_the_data_are_announced_unless_an_env_gives_them(env, caplog):
    Path("log.csv").write_text(f"obs_0,obs_1,obs_2,action\n0,0,0,0.5\n0,0,0,-0.5\n0,0,{bool(env) + 1},0.1\n")
    create_dataset({"data": {"path": "log.csv"}, "env": {"env_id": env}})
    assert ("data.action_low" in caplog.text) == (env is None)


def test_a_path_that_a_script_sets_after_compiling_is_the_one_that_is_read():
    cfg = load_config("bc", write_log())
    cfg.policy.collect.data_path = "other.csv"
    with pytest.raises(DataError, match=r"other\.csv"):
        create_dataset(cfg)


def test_di_engines_n_step_files_are_refused():
    with pytest.importorskip("h5py").File("steps.hdf5", "w") as file:
        file.update(obs=np.ones((4, 1)), action=np.ones((4, 1)), reward=np.ones((4, 3)), done=np.zeros(4))
    assert "Collect again with nstep=1" in refused("data", "info", "steps.hdf5")


def test_a_resume_keeps_the_bounds_and_warns_of_another_judge(caplog):
    succeed("train", "bc", *write_log(), *TINY[:3], "data.holdout=0.2", "ope.method=holdout")
    assert "other bounds" in refused("resume", "run", "data.action_low=-100")
    succeed("resume", "run", "ope.method=fqe", "ope.fqe.updates=4")
    assert "After a change of ope, earlier scores are not comparable" in caplog.text


def test_a_log_with_its_columns_in_another_order_is_refused():
    write_log()
    text = Path("log.csv").read_text()
    Path("log.csv").write_text(text.replace("obs_0,obs_1,obs_2", "obs_a,obs_b,obs_c"))
    Path("other.csv").write_text(text.replace("obs_0,obs_1,obs_2", "obs_b,obs_a,obs_c"))
    succeed("train", "bc", "data.path=log.csv", "data.action_type=continuous", *TINY)
    assert ding_like.load_policy("run").policy.origin["bounds_guessed"]
    assert "in the order 'obs_a', 'obs_b'" in refused("ope", "run/ckpt/final.pth.tar", "--data", "other.csv")
    assert "data.columns.obs" in refused(
        "train", "bc", "data.path=other.csv", "data.action_type=continuous", "init_from=run"
    )


def test_a_run_of_the_same_kind_starts_with_the_networks_beside_the_model():
    succeed("train", "iql", *write_log(), *TINY)
    succeed("train", "iql", *write_log(), *TINY[1:], "exp_name=more", "init_from=run", "seed=1")
    first, second = (read_checkpoint(Path(run, "ckpt/final.pth.tar"))["value"] for run in ("run", "more"))
    torch.testing.assert_close(first, second, rtol=0, atol=4 * 3e-4 + 1e-4)


def add_bonus(ctx):
    ctx.train_data.reward += 1


def test_a_middleware_that_changes_the_batch_too_late_is_refused():
    command, use = ("train", "iql", *write_log(), *TINY), f"use: '{__name__}:add_bonus'"
    assert "`after: fetcher`" in refused(*command, f"middleware=[{{{use}}}]")
    succeed(*command, f"middleware=[{{{use}, after: fetcher}}]")
