import math
from pathlib import Path

import pytest

from ding_like.config import compile_config, load_config, read_config
from ding_like.config.schema import Schedule
from ding_like.utils import MODEL_REGISTRY, POLICY_REGISTRY
from tests.config.helpers import minimal, refusal

FILES = Path(__file__).with_name("di_engine_files")


@pytest.mark.parametrize(
    ("name", "discount", "manager"),
    [
        ("cartpole_dqn", 0.97, "base"),
        ("cartpole_ppo", 0.9, "base"),
        ("pendulum_ppo", 0.9, "subprocess"),
        ("pendulum_sac", 0.98, "base"),
    ],
)
def test_a_config_file_loads_unchanged_and_builds_its_policy(name, discount, manager):
    path = FILES / f"{name}_config.py"
    main, create = read_config(path)
    cfg = compile_config(main, create_cfg=create, auto=True)
    assert (cfg.exp_name, f"{cfg.env.type}_{cfg.policy.type}") == (f"{name}_seed0", name)
    assert (cfg.policy.discount_factor, cfg.env.manager.type, cfg.env.import_names) == (discount, manager, [])
    policy_class = POLICY_REGISTRY.get(cfg.policy.type)
    model = MODEL_REGISTRY.get(policy_class.default_model)(**cfg.policy.model)
    assert policy_class(cfg.policy, model=model).settings.discount_factor == discount
    assert repr(load_config(path)) == repr(load_config([main, create])) == repr(cfg)


def test_each_layer_is_translated_before_the_merge():
    source = minimal("ppo", collect={"discount_factor": 0.5}, eval={"evaluator": {"stop_value": 7, "n_episode": 3}})
    cfg = load_config(source, ["policy.learn.discount_factor=0.25", "env.stop_value=8"])
    assert (cfg.policy.discount_factor, cfg.env.stop_value, cfg.env.n_evaluator_episode) == (0.25, 8, 3)
    assert cfg.policy.eval.evaluator == {"eval_freq": 800}


def test_two_spellings_in_one_layer_must_agree():
    assert load_config(minimal(discount_factor=0.5, learn={"discount_factor": 0.5})).policy.discount_factor == 0.5
    message = refusal(minimal(discount_factor=0.5, learn={"discount_factor": 0.9}))
    assert "policy.learn.discount_factor is 0.9, but policy.discount_factor is 0.5" in message
    assert "create_config.policy.type is 'ppo'" in refusal((minimal("dqn"), {"policy": {"type": "ppo"}}))


@pytest.mark.parametrize(
    ("theirs", "ours"), [("base_v2", "base"), ("subprocess_v2", "subprocess"), ("async_subprocess", "subprocess")]
)
def test_manager_types(theirs, ours):
    assert load_config((minimal(), {"env_manager": {"type": theirs}})).env.manager.type == ours
    assert load_config(minimal(), [f"env.manager.type={theirs}"]).env.manager.type == ours


def test_the_lr_scheduler_becomes_a_schedule_of_the_merged_settings():
    source = minimal("ppo", learn={"learning_rate": 0.1, "lr_scheduler": {"epoch_num": 10, "min_lr_lambda": 0.25}})
    cfg = load_config(source, ["policy.collect.n_sample=30", "policy.learn.learning_rate=0.4"])
    # Half of the 10 collections of 30 steps: half way from 0.4 to 0.25 * 0.4.
    assert Schedule(**cfg.policy.learn.learning_rate).at(150) == pytest.approx(0.25)
    assert load_config(source, ["policy.learn.lr_scheduler=null"]).policy.learn.learning_rate == 0.1
    assert "is a schedule too" in refusal(source, "policy.learn.learning_rate.end=0", "max_env_step=5")
    assert "n_episode" in refusal(source, "policy.collect.n_episode=2")
    assert "policy.learn.lr_scheduler.epoch_num should be" in refusal(source, "policy.learn.lr_scheduler.epoch_num=0")


def test_action_space_moves_into_the_model_for_ppo_only():
    assert load_config(minimal("ppo", action_space="continuous")).policy.model.action_space == "continuous"
    assert load_config(minimal("sac", action_space="continuous")).policy.model.action_space == "reparameterization"


@pytest.mark.parametrize(("kind", "expected"), [("clip_norm", 2.0), (None, None)])
def test_gradient_clip_type(kind, expected):
    source = minimal("ppo", learn={"grad_clip_type": kind, "grad_clip_value": 2.0})
    assert load_config(source).policy.learn.grad_clip_value == expected


def test_keys_that_do_nothing_are_dropped_with_one_notice(caplog):
    source = minimal(
        on_policy=False,
        learn={"learner": {"hook": {"log_show_after_iter": 5, "load_ckpt_before_run": ""}}},
        collect={"unroll_len": 1, "collector": {}},
        other={"replay_buffer": {"max_use": math.inf}},
    )
    cfg = load_config(source, ["env.manager.max_retry=3"])
    assert cfg == load_config(cfg) == load_config(minimal())
    (notice,) = caplog.records
    assert notice.name == "ding_like"
    assert all(key in notice.message for key in ("env.manager.max_retry", "hook.log_show_after_iter", "max_use"))


@pytest.mark.parametrize(
    ("algorithm", "override", "cure"),
    [
        ("dqn", "policy.collect.unroll_len=4", "single transitions"),
        ("iqn", "policy.noisy_net=true", "policy.other.eps"),
        ("dqn", "policy.multi_gpu=true", "policy.cuda"),
        ("dqn", "policy.on_policy=true", "learns from replay"),
        ("dqn", "policy.learn.resume_training=true", "runtime.resume"),
        ("dqn", "policy.learn.learner.hook.load_ckpt_before_run=a.pth.tar", "runtime.resume"),
        ("dqn", "policy.other.replay_buffer.max_staleness=16", "replay_buffer_size"),
        ("impala", "policy.priority=true", "uniformly"),
        ("impala", "policy.learn.grad_clip_type=clip_value", "clip_norm"),
        ("ppo", "policy.priority=true", "no replay buffer"),
        ("ppo", "policy.learn.update_per_collect=4", "epoch_per_collect"),
        ("ppo", "policy.learn.grad_clip_type=clip_value", "clip_norm"),
    ],
)
def test_a_value_that_would_change_learning_is_refused_with_the_cure(algorithm, override, cure):
    message = refusal(minimal(algorithm), override)
    assert message.startswith(override.partition("=")[0])
    assert cure in message


@pytest.mark.parametrize(
    ("create", "words"),
    [
        ({"env_manger": {"type": "base"}}, "Did you mean 'env_manager'?"),
        ({"env": {"typ": "cartpole"}}, "Unknown key 'create_config.env.typ'"),
        ({"env": "cartpole"}, "create_config.env should be a dict"),
        ({"replay_buffer": {"type": "elastic"}}, "not offered"),
        ({"collector": {"type": "episode"}}, "set policy.collect.n_episode"),
        (
            {"env": {"type": "smac", "import_names": ["dizoo.smac.envs.smac_env"]}},
            "from DI-engine's module dizoo.smac.envs.smac_env, which ding_like does not have",
        ),
    ],
)
def test_bad_create_configs_are_refused(create, words):
    assert words in refusal((minimal(), create))


def test_only_di_engines_imports_are_skipped():
    ours = ["dizoo.classic_control", "json"]
    source = minimal(model={"import_names": ["ding.model.template", *ours]})
    assert load_config(source).policy.import_names == ours


def test_noisy_net_and_grad_norm_find_their_homes():
    assert load_config(minimal("dqn"), ["policy.noisy_net=true"]).policy.model.noise is True
    cfg = load_config("cartpole_a2c", ["policy.learn.grad_norm=3", "policy.learn.epoch_per_collect=2"])
    assert cfg.policy.learn.grad_clip_value == 3 and "epoch_per_collect" not in cfg.policy.learn
