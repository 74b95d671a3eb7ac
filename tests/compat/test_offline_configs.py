"""DI-engine's configs for offline algorithms and for collecting data: what they mean here."""

# ruff: noqa: C408 (configs are written as their users write them)

from pathlib import Path

import pytest

from ding_like.config import compile_config, load_config
from ding_like.config.tree import lookup
from ding_like.framework import ding_init, task
from ding_like.model import QRDQN
from ding_like.policy import DiscreteCQLPolicy
from ding_like.utils import ConfigError
from dizoo.classic_control import PendulumEnv
from tests.compat.configs import OFFLINE, pair

pytestmark = pytest.mark.filterwarnings("ignore:.*is out of date")

STATISTICS = dict(use_norm=True, offline_stats=dict(use_offline_stats=True))


def bare(algorithm, env, **policy):
    return dict(policy=policy), dict(env=dict(type=env), policy=dict(type=algorithm))


def settings(section, names):
    return {name: lookup(section, tuple(name.split("."))) for name in names}


@pytest.mark.parametrize(
    ("algorithm", "env", "expected"),
    [
        (
            "cql",
            "pendulum",
            {"obs_norm": False, "discount_factor": 0.99, "eval.evaluator.eval_freq": 1000}
            | {f"model.{part}_head_hidden_size": 256 for part in ("actor", "critic")}
            | {"model.twin_critic": True, "model.action_space": "reparameterization", "model.sigma_type": "clamp"}
            | {f"learn.learning_rate_{part}": 3e-4 for part in ("q", "policy", "alpha")}
            | {"learn.batch_size": 256, "learn.target_theta": 0.005, "learn.alpha": 0.2, "learn.auto_alpha": True}
            | {"learn.target_entropy": None, "learn.min_q_weight": 1, "learn.num_actions": 10}
            | {"learn.with_lagrange": False, "learn.lagrange_thresh": -1, "learn.with_q_entropy": False},
        ),
        (
            "discrete_cql",
            "cartpole",
            {"obs_norm": False, "discount_factor": 0.97, "model.type": "qrdqn", "model.num_quantiles": 32}
            | {"learn.batch_size": 64, "learn.learning_rate": 1e-3, "learn.target_update_freq": 100},
        ),
        (
            "td3_bc",
            "pendulum",
            {"obs_norm": False, "learn.learning_rate_actor": 1e-3, "learn.learning_rate_critic": 1e-3}
            | {"learn.alpha": 2.5, "learn.actor_update_freq": 2, "eval.evaluator.eval_freq": 5000},
        ),
        (
            "bc",
            "cartpole",
            {"type": "discrete_bc", "obs_norm": False, "learn.batch_size": 32, "learn.learning_rate": 1e-5}
            | {"model.encoder_hidden_size_list": [128, 128, 64], "model.actor_head_hidden_size": 64},
        ),
    ],
)
def test_what_a_config_leaves_out_takes_di_engines_default(algorithm, env, expected):
    assert settings(load_config(bare(algorithm, env, learn={})).policy, expected) == expected


def test_a_config_in_our_form_keeps_our_defaults_and_gets_no_notice(caplog):
    policy = load_config({"env": {"type": "pendulum"}, "policy": {"type": "td3_bc"}}).policy
    assert policy.obs_norm and policy.learn.learning_rate_actor == 3e-4
    assert "type" not in load_config({"env": {"type": "cartpole"}, "policy": {"type": "discrete_cql"}}).policy.model
    assert not caplog.records


def test_an_algorithm_that_di_engine_lacks_does_not_take_its_parents_defaults():
    assert load_config(bare("doge", "pendulum")).policy.obs_norm


@pytest.mark.parametrize("algorithm", OFFLINE)
def test_the_saved_config_means_the_same_and_needs_no_notice(algorithm, caplog):
    main, create = pair(algorithm)
    cfg = compile_config(main, create_cfg=create, auto=True)
    assert cfg.data.path == "expert_demos.hdf5" and cfg.policy.discount_factor == 0.93
    assert caplog.text.count("accepted but do nothing") == 1
    caplog.clear()
    saved = load_config("run/config.yaml")
    assert not caplog.records
    assert saved == load_config((main, create))


@pytest.mark.parametrize(("algorithm", "word"), [("cql", "samples one"), ("td3_bc", "clips"), ("bc", "SGD")])
def test_a_difference_in_the_update_is_announced(algorithm, word, caplog):
    load_config(pair(algorithm))
    assert caplog.text.count(word) == 1


def test_a_script_builds_the_quantile_model_from_the_section_and_so_does_the_policy():
    main, create = pair("discrete_cql")
    cfg = compile_config(main, create_cfg=create, auto=True)
    assert len(QRDQN(**cfg.policy.model).tau) == len(DiscreteCQLPolicy(cfg.policy).model.tau) == 8


def test_offline_statistics_become_the_policys_normaliser():
    cfg = load_config(pair("td3_bc", env=dict(norm_obs=STATISTICS, norm_reward=dict(use_norm=False))))
    assert cfg.policy.obs_norm and not {"norm_obs", "norm_reward"} & cfg.env.keys()
    assert not load_config(pair("td3_bc", env=dict(norm_obs=dict(STATISTICS, use_norm=False)))).policy.obs_norm


class OwnPendulum(PendulumEnv):
    def __init__(self, cfg):
        assert not cfg["norm_obs"]["use_norm"], "The observations would be scaled twice."
        super().__init__()


def test_an_env_of_the_users_keeps_its_key_but_does_not_normalise_too():
    main, create = pair("td3_bc", env=dict(norm_obs=STATISTICS))
    del create["env"]
    assert compile_config(main, create_cfg=create, env=OwnPendulum).policy.obs_norm
    assert load_config("run/config.yaml").policy.obs_norm


def test_continuous_cloning_by_regression_is_the_squared_error():
    model = dict(action_space="regression", actor_head_layer_num=3)
    policy = load_config(bare("bc", "pendulum", continuous=True, loss_type="mse_loss", model=model)).policy
    assert (policy.type, policy.learn.loss, policy.model.actor_head_layer_num) == ("bc", "mse", 3)


def test_continuous_decides_the_kind_of_cloning_where_the_script_builds_the_envs():
    model = dict(obs_shape=4, action_shape=2, head_hidden_size=24, head_layer_num=2, dueling=True)
    policy = load_config((dict(policy=dict(continuous=False, model=model)), dict(policy=dict(type="bc")))).policy
    assert policy.type == "discrete_bc"
    assert (policy.model.actor_head_hidden_size, policy.model.actor_head_layer_num) == (24, 1)


def test_a_d4rl_config_needs_only_an_env_and_a_file():
    main = dict(
        env=dict(env_id="Pendulum-v1", use_act_scale=True),
        policy=dict(learn=dict(data_path=None), collect=dict(data_type="d4rl", data_path=None)),
    )
    create = dict(env_manager=dict(cfg_type="BaseEnvManagerDict", type="base"), policy=dict(type="cql"))
    cfg = load_config((main, create), ["policy.collect.data_type=hdf5", "policy.collect.data_path=medium.hdf5"])
    assert cfg.env.act_scale and cfg.data.path == "medium.hdf5"


@pytest.mark.parametrize(
    ("config", "message"),
    [
        (bare("cql", "pendulum", collect=dict(data_type="naive")), "pickles.*Set the key to 'hdf5'"),
        (bare("sac", "pendulum", collect=dict(data_type="naive")), "pickles.*Set the key to 'hdf5'"),
        (bare("cql", "pendulum", collect=dict(data_type="d4rl")), "Fetch D4RL's HDF5 file"),
        (bare("cql", "pendulum", priority=True), "no replay buffer"),
        (bare("td3_bc", "pendulum", reward_batch_norm=True), "policy.reward_norm"),
        (bare("bc", "pendulum", continuous=True, loss_type="l1_loss"), "only 'mse_loss'"),
        (bare("bc", "pendulum", continuous=False), "the action space decides"),
        (bare("bc", "cartpole", continuous=True), "the action space decides"),
        (bare("bc", "cartpole", learn=dict(lr_decay=True)), "start, end, decay"),
        (bare("bc", "cartpole", learn=dict(ce_label_smooth=True)), "ce_label_smooth"),
        (bare("iql", "pendulum", learn=dict(tau=0.7, beta=3)), "(?s)learn.expectile.*learn.temperature"),
        (bare("sac", "pendulum", collect=dict(data_path="a.hdf5")), "policy.collect.data_path"),
        (pair("td3_bc", env=dict(norm_obs=dict(use_norm=True))), "set policy.obs_norm=true"),
        (pair("td3_bc", env=dict(norm_obs=STATISTICS), policy=dict(obs_norm=False)), "Keep only the second"),
        (pair("td3_bc", env=dict(norm_reward=dict(use_norm=True))), "set policy.reward_norm=true"),
        (pair("cql", data=dict(path="other.hdf5")), "data_path is 'expert_demos.hdf5', but data.path is"),
    ],
)
def test_what_would_change_the_learning_is_refused(config, message):
    with pytest.raises(ConfigError, match=message):
        load_config(config)


def test_a_script_reads_its_paths_back_and_they_are_not_saved(caplog):
    own = dict(save_path="out/expert.pkl", state_dict_path="a.tar", model_path="b.tar", collect_count=5)
    main, create = bare("sac", "pendulum", collect=dict(own, data_type="hdf5"))
    cfg = compile_config(main, create_cfg=create, auto=True, evaluator=None)
    assert {name: getattr(cfg.policy.collect, name) for name in own} == own and cfg.policy.collect.data_type == "hdf5"
    with task.start():
        ding_init(cfg)
    assert not caplog.records and "expert.pkl" not in Path(cfg.exp_name, "config.yaml").read_text()


def test_a_script_reads_the_data_path_that_the_run_uses():
    main, create = pair("cql")
    cfg = compile_config(main, create_cfg=create, overrides=["data.path=other.hdf5"])
    assert cfg.policy.collect.data_path == "other.hdf5"


def test_only_a_config_for_collecting_may_keep_the_learners_loading_hook():
    learn = dict(learner=dict(hook=dict(load_ckpt_before_run="a.tar")))
    load_config(bare("ddpg", "pendulum", learn=learn, collect=dict(save_path="expert.pkl")))
    with pytest.raises(ConfigError, match=r"runtime\.resume"):
        load_config(bare("ddpg", "pendulum", learn=learn))
