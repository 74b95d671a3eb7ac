"""A run goes on with the defaults that it began with."""

import pytest

from ding_like.config import load_config
from ding_like.config.files.readers import read_file
from ding_like.config.files.saving import save_config
from ding_like.envs import create_env_manager
from ding_like.framework import OnlineRLContext, ding_init, task
from ding_like.framework import middleware as mw
from ding_like.model import VAC
from ding_like.policy import PPOPolicy
from ding_like.recipes import train
from ding_like.utils import CheckpointError
from tests.entry.support import refused, result_of, succeed, write_config
from tests.policy.support import assert_same_weights

UNVERSIONED = {
    "env": {"env_id": "CartPole-v1", "n_evaluator_episode": 0},
    "policy": {"type": "ppo", "collect": {"n_sample": 16}, "learn": {"epoch_per_collect": 1}},
    "runtime": {"executor": "eager", "progress": False},
}


def script(cfg, model=None):
    ding_init(cfg)
    with task.start(ctx=OnlineRLContext()):
        policy = PPOPolicy(cfg.policy, model)
        task.use(mw.StepCollector(cfg, policy.collect_mode, create_env_manager(cfg.env, "collector")))
        task.use(mw.gae_estimator(cfg, policy.collect_mode)).use(mw.multistep_trainer(policy.learn_mode))
        task.run(max_step=1)


@pytest.mark.parametrize("version", [1, 2])
def test_the_file_that_began_a_run_resumes_it_exactly(version):
    path = write_config(UNVERSIONED)
    straight = train(load_config(path, [f"version={version}", "max_env_step=32", "exp_name=straight"]))
    train(load_config(path, [f"version={version}", "max_env_step=16"]))
    resumed = train(cfg := load_config(path, ["max_env_step=32", "runtime.resume=true"]))
    assert (cfg.version, cfg.policy.obs_norm) == (version, version == 2)
    assert_same_weights(straight.model, resumed.model, atol=0)


def test_a_script_that_asks_to_resume_after_loading_is_told_the_version():
    script(load_config(UNVERSIONED | {"version": 1}))
    cfg = load_config(UNVERSIONED)
    cfg.runtime.resume = True
    with pytest.raises(CheckpointError, match=r"policy\.obs_norm=false.*add `version: 1`"):
        script(cfg)


def test_a_bare_name_resumes_the_run_that_it_began_as_version_1(tmp_path):
    command = ["train", "ppo", "env.env_id=CartPole-v1", "env.n_evaluator_episode=0", "exp_name=run"]
    command += ["policy.collect.n_sample=16", "runtime.executor=eager"]
    succeed(*command, "max_env_step=16")
    save_config(dict(read_file(tmp_path / "run/config.yaml")[0], version=1), "run/config.yaml")
    succeed(*command, "max_env_step=32", "runtime.resume=true")
    assert result_of("run")["env_step"] == 32


def test_spelling_out_a_models_default_is_no_change_to_it():
    succeed("train", write_config(UNVERSIONED, version=1, exp_name="run", max_env_step=16))
    assert "cannot resume" in refused("resume", "run", "policy.model.activation=tanh")
    succeed("resume", "run", "policy.model.activation=relu", "policy.model.share_encoder=true", "max_env_step=32")
    assert result_of("run")["env_step"] == 32


def test_the_saved_config_rebuilds_a_model_that_a_script_built_without_the_defaults():
    cfg = load_config(UNVERSIONED)
    cfg.policy.model = {"obs_shape": 4, "action_shape": 2}
    script(cfg, model := VAC(**cfg.policy.model))
    assert repr(VAC(**load_config("default_experiment/config.yaml").policy.model)) == repr(model)


def test_a_shipped_config_with_another_algorithm_resumes_with_the_defaults_that_it_had():
    overrides = ["policy.type=c51", "exp_name=run", "runtime.executor=eager", "env.n_evaluator_episode=0"]
    began = load_config("cartpole_dqn", [*overrides, "version=1", "max_env_step=1"])
    train(began)
    assert load_config("cartpole_dqn", overrides).policy != began.policy
    assert load_config("cartpole_dqn", [*overrides, "runtime.resume=true"]).policy == began.policy
