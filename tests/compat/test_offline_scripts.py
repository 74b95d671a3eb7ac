"""From a trained policy to a file to an offline run, through DI-engine's scripts and entry functions."""

# ruff: noqa: C408 (configs are written as their users write them)

import json
import runpy
from pathlib import Path
from typing import ClassVar

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces

from ding_like import entry
from ding_like.config import compile_config, load_config
from ding_like.data import create_dataset, load_dataset
from ding_like.entry import collect_demo_data, serial_pipeline, serial_pipeline_offline
from ding_like.envs import BaseEnvManagerV2, DingEnvWrapper
from ding_like.framework import ding_init, task
from ding_like.framework.context import OfflineRLContext, OnlineRLContext
from ding_like.framework.middleware import (
    CkptSaver,
    StepCollector,
    interaction_evaluator,
    offline_data_fetcher,
    offline_data_saver,
    offline_logger,
    trainer,
)
from ding_like.model import QAC, ContinuousQAC
from ding_like.policy import CQLPolicy, SACPolicy
from ding_like.utils import POLICY_REGISTRY, ConfigError, DataError, PipelineError, set_pkg_seed
from tests.compat.configs import OFFLINE, pair, write_config
from tests.entry.support import slow

h5py = pytest.importorskip("h5py")
pytestmark = pytest.mark.filterwarnings("ignore:.*is out of date")


class Dial(gym.Env):
    """Shows the last action, which lies between 2 and 10, and pays it."""

    observation_space, action_space = spaces.Box(0, 10, (3,)), spaces.Box(2, 10, (1,))

    def reset(self, *, seed=None, options=None):
        self.steps = 0
        return np.zeros(3, np.float32), {}

    def step(self, action):
        self.steps += 1
        return np.float32([action[0], self.steps, 0]), float(action[0]), False, self.steps == 5, {}


def dials(cfg, count, act_scale):
    make = [lambda: DingEnvWrapper(Dial(), dict(act_scale=act_scale)) for _ in range(count)]
    return BaseEnvManagerV2(env_fn=make, cfg=cfg.env.manager)


def compiled_without_env(algorithm, **changes):
    main, create = pair(algorithm, **changes)
    del create["env"]
    return compile_config(main, create_cfg=create, auto=True, evaluator=None)


def collect_by_script(act_scale, iterations=1):
    """Return the actions that the policy chose."""
    collect = dict(n_sample=40, save_path="./made/expert.pkl", data_type="hdf5", state_dict_path="sac.pth.tar")
    cfg, chosen = compiled_without_env("sac", exp_name="made", policy=dict(collect=collect)), []
    torch.save({"model": ContinuousQAC(**cfg.policy.model).state_dict()}, "sac.pth.tar")
    with task.start(async_mode=False, ctx=OnlineRLContext()):
        collector_env = dials(cfg, 2, act_scale)
        set_pkg_seed(cfg.seed, use_cuda=cfg.policy.cuda)
        policy = SACPolicy(cfg.policy, model=ContinuousQAC(**cfg.policy.model), enable_field=["collect"])
        policy.collect_mode.load_state_dict(torch.load(cfg.policy.collect.state_dict_path, map_location="cpu"))
        task.use(StepCollector(cfg, policy.collect_mode, collector_env))
        task.use(lambda ctx: chosen.extend(ctx.trajectories.action.flatten().tolist()))
        task.use(offline_data_saver(cfg.policy.collect.save_path, data_type="hdf5"))
        task.run(max_step=iterations)
    return chosen


def train_by_script(path, act_scale):
    """Make one pass over 40 rows. Return the batch and the update's output."""
    cfg = compiled_without_env("cql", policy=dict(collect=dict(data_path=path), learn=dict(batch_size=40)))
    ding_init(cfg)
    with task.start(async_mode=False, ctx=OfflineRLContext()):
        evaluator_env = dials(cfg, cfg.env.evaluator_env_num, act_scale)
        set_pkg_seed(cfg.seed, use_cuda=cfg.policy.cuda)
        dataset = create_dataset(cfg)
        policy = CQLPolicy(cfg.policy, model=QAC(**cfg.policy.model))
        task.use(interaction_evaluator(cfg, policy.eval_mode, evaluator_env))
        task.use(offline_data_fetcher(cfg, dataset))
        task.use(trainer(cfg, policy.learn_mode))
        task.use(CkptSaver(policy, cfg.exp_name, train_freq=100))
        task.use(offline_logger())
        task.run(max_step=1)
    return task.ctx.train_data, task.ctx.train_output, policy


@pytest.mark.quick_cases(1)
@pytest.mark.parametrize("scaled_in_training", [False, True])
@pytest.mark.parametrize("scaled_in_collecting", [False, True])
def test_actions_keep_their_scale_from_the_collector_to_the_file_to_cql(scaled_in_collecting, scaled_in_training):
    chosen = collect_by_script(scaled_in_collecting)
    with h5py.File("made/expert_demos.hdf5") as file:
        # The reward is the action as the env got it: 6 + 4 times the policy's.
        assert file["action"][:].ravel() == pytest.approx(file["reward"][:].ravel())
        assert sorted(file["action"][:].ravel()) == pytest.approx(6 + 4 * np.sort(chosen), abs=1e-5)
    batch, _, _ = train_by_script("./made/expert_demos.hdf5", scaled_in_training)
    assert sorted(batch.action.flatten().tolist()) == pytest.approx(sorted(chosen), abs=1e-5)


def test_the_saver_keeps_every_collection_with_episodes_whole():
    collect_by_script(act_scale=True, iterations=3)
    assert load_dataset("made/expert.pkl").episode_lengths.tolist() == [5] * 24


def test_the_saver_writes_no_pickle():
    with pytest.raises(PipelineError, match="data_type='hdf5'"):
        offline_data_saver("expert.pkl", data_type="naive")


def write_as_di_engine_does(path, obs, action, reward, done, next_obs):
    """Five gzipped arrays and nothing else. `done` is set at time limits too."""
    with h5py.File(path, "w") as file:
        for name, array in dict(obs=obs, action=action, reward=reward, done=done, next_obs=next_obs).items():
            file.create_dataset(name, data=array, compression="gzip")


@pytest.mark.parametrize("act_scale", [False, True])
def test_di_engines_own_file_holds_what_its_wrapped_env_was_given(act_scale):
    unit, steps = np.linspace(-0.9, 0.9, 40, dtype=np.float32)[:, None], np.arange(40, dtype=np.float32)[:, None] % 5
    true = 6 + 4 * unit
    next_obs = np.hstack([true, steps + 1, 0 * steps])
    obs = np.roll(next_obs, 1, 0) * (steps > 0)
    write_as_di_engine_does("theirs_demos.hdf5", obs, unit if act_scale else true, true, steps[:, 0] == 4, next_obs)
    batch, output, policy = train_by_script("theirs_demos.hdf5", act_scale)
    assert 6 + 4 * batch.action.flatten().numpy() == pytest.approx(batch.reward.flatten().numpy(), abs=1e-5)
    assert {"total_loss", "cur_lr_q", "cur_lr_p", "alpha", "td_error", "target_q_value"} <= output.keys()
    assert len(output["priority"]) == 40
    state = policy.learn_mode.state_dict()
    assert {"model", "target_model", "optimizer_q", "optimizer_policy", "optimizer_alpha"} <= state.keys()
    QAC(**policy.cfg.model).load_state_dict(torch.load("run/ckpt/final.pth.tar", map_location="cpu")["model"])


def weights_for(config):
    cfg = load_config(config)
    set_pkg_seed(0)
    policy = POLICY_REGISTRY.resolve(cfg.policy.type)(cfg.policy)
    return policy, policy.collect_mode.state_dict()


def demos(algorithm, count=50, seed=0, path="expert.pkl", **changes):
    config = pair(algorithm, **changes)
    policy, state = weights_for(config)
    return policy, load_dataset(collect_demo_data(config, seed, count, path, state_dict=state))


@pytest.mark.quick_cases(4)
@pytest.mark.parametrize("count", [1, 7, 23, 24.0])
@pytest.mark.parametrize("algorithm", ["sac", *slow("ppo", "r2d2")])
def test_exactly_so_many_transitions_are_collected(algorithm, count):
    _, dataset = demos(algorithm, count, env=dict(collector_env_num=3))
    assert len(dataset) == count
    assert algorithm != "sac" or len(dataset.returns) == min(count, 3)  # No piece begins a new episode.
    assert [path.name for path in Path().iterdir()] == ["expert_demos.hdf5"]


def test_q_learning_demonstrates_single_greedy_steps():
    changes = dict(nstep=3, other=dict(eps=dict(collect=0.9)))
    policy, dataset = demos("qrdqn", policy=changes)
    assert (dataset.columns["action"].ravel() == policy.exploit(dataset.columns["obs"].copy())["action"]).all()
    assert dataset.columns["reward"].tolist() == [1] * 50


def test_td3_demonstrates_with_its_exploring_noise_in_true_torques():
    policy, dataset = demos("td3", 400, policy=dict(collect=dict(noise_sigma=0.1)))
    noise = dataset.columns["action"] - 2 * policy.exploit(dataset.columns["obs"].copy())["action"]
    assert noise.std() == pytest.approx(2 * 0.1, rel=0.15)


def test_the_seed_decides_the_demonstrations():
    first, again, other = (demos("sac", 50, seed, f"{n}.pkl")[1].fingerprint for n, seed in enumerate((3, 3, 4)))
    assert first == again != other


def test_a_generation_config_names_the_weights_and_the_file(caplog):
    trained = serial_pipeline(pair("dqn"), max_train_iter=2)
    collect = dict(save_path="made/expert.pkl", data_type="hdf5", model_path="run/ckpt/final.pth.tar", collect_count=9)
    hook = dict(learner=dict(hook=dict(load_ckpt_before_run="elsewhere.tar")))
    config = pair("dqn", policy=dict(collect=collect, learn=hook))
    caplog.clear()
    columns = load_dataset(collect_demo_data(list(config), seed=0, collect_count=30)).columns
    assert (columns["action"].ravel() == trained.exploit(columns["obs"].copy())["action"]).all()
    assert Path("made/expert_demos.hdf5").exists() and "_path" not in caplog.text
    assert entry.eval(config, load_path="run") > 0


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (dict(collect_count=0), "collect_count"),
        (dict(collect_count=2.5), "collect_count"),
        (dict(collect_count="10"), "collect_count"),
        (dict(collect_count=5, state_dict={}), "expert_data_path"),
        (dict(collect_count=5, expert_data_path="a.pkl"), "state_dict_path"),
    ],
)
def test_collecting_names_what_it_lacks(arguments, message):
    with pytest.raises(ConfigError, match=message):
        collect_demo_data(pair("sac"), seed=0, **arguments)


class Switches(DingEnvWrapper):
    steps: ClassVar = []

    def __init__(self, cfg):
        env = gym.make("CartPole-v1")
        act = lambda action: self.steps.append(action) or action[0]  # noqa: E731
        super().__init__(gym.wrappers.TransformAction(env, act, spaces.MultiDiscrete([2, 2])))


def test_actions_that_no_dataset_holds_are_refused_before_any_step():
    config = dict(policy=dict(type="ppo", model=dict(obs_shape=4, action_shape=[2, 2])))
    with pytest.raises(DataError, match="Discrete or Box"):
        collect_demo_data(config, 0, 5, "a.pkl", (Switches, [{}], []), state_dict=weights_for(config)[1])
    assert not Switches.steps


@pytest.mark.quick_cases(1)
@pytest.mark.parametrize("algorithm", OFFLINE)
def test_a_config_file_run_as_a_script_trains_for_its_epochs(algorithm):
    demos("sac" if algorithm in ("cql", "td3_bc") else "dqn", 64)
    call = (
        "from ding_like.entry import serial_pipeline_offline; "
        "policy, stop = serial_pipeline_offline([main_config, create_config], seed=0)"
    )
    names = runpy.run_path(str(write_config(*pair(algorithm), call)), run_name="__main__")
    # Three passes over 64 rows, 16 at a time.
    assert names["policy"].update_count == json.loads(Path("run/result.json").read_text())["train_iter"] == 12
    assert names["stop"] is False
    assert np.isfinite(entry.eval("my_config.py", load_path="run"))


@pytest.mark.quick_cases(2)
@pytest.mark.parametrize(
    ("changes", "limit", "updates", "expected"),
    [
        ({}, 5, 5, True),
        ({}, int(1e10), 12, False),
        (dict(env=dict(stop_value=1), policy=dict(eval=dict(evaluator=dict(eval_freq=3)))), None, 4, True),
        (dict(env=dict(stop_value=1)), None, 12, True),  # Only the last evaluation finds that out.
    ],
)
def test_stop_says_whether_the_score_or_the_limit_was_reached(changes, limit, updates, expected):
    demos("dqn", 64)
    policy, stop = serial_pipeline_offline(pair("discrete_cql", **changes), max_train_iter=limit)
    assert (policy.update_count, stop) == (updates, expected)


def test_offline_statistics_are_those_of_the_file():
    obs = demos("sac", 64)[1].columns["obs"].copy()
    statistics = dict(use_norm=True, offline_stats=dict(use_offline_stats=True))
    policy, _ = serial_pipeline_offline(pair("td3_bc", env=dict(norm_obs=statistics)), max_train_iter=1)
    expected = (obs - obs.mean(0)) / (obs.std(0) + 1e-3)
    assert policy.preprocess(torch.from_numpy(obs)).numpy() == pytest.approx(expected, abs=1e-3)


def test_each_entry_refuses_the_other_kind_of_config():
    with pytest.raises(ConfigError, match=r"^cql learns from logged data\. Call serial_pipeline_offline"):
        serial_pipeline(pair("cql"), max_env_step=100)
    with pytest.raises(ConfigError, match=r"^sac learns from an env\. Call serial_pipeline,"):
        serial_pipeline_offline(pair("sac", policy=dict(collect=dict(data_path="a.hdf5"))))
    assert not list(Path().iterdir())
