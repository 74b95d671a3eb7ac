"""Each setting is applied, refused, or recorded in config.yaml as it ran."""

import gymnasium
import pytest

from ding_like import recipes
from ding_like.config import compile_config, load_config
from ding_like.data import DequeBuffer
from ding_like.data.buffer.middleware import PriorityExperienceReplay
from ding_like.envs import BaseEnvManagerV2, create_env_manager
from ding_like.framework import Middleware, OnlineRLContext, ding_init, task
from ding_like.framework import middleware as mw
from ding_like.model import DQN
from ding_like.policy import DQNPolicy
from ding_like.recipes.runs import config_to_resume
from ding_like.utils import CheckpointError, ConfigError

TINY = {
    "version": 1,
    "exp_name": "run",
    "runtime": {"executor": "eager", "progress": False},
    "env": {"env_id": "CartPole-v1", "n_evaluator_episode": 0},
    "policy": {"type": "dqn", "model": {"encoder_hidden_size_list": [4]}, "learn": {"batch_size": 4}},
}


def started(*overrides):
    ding_init(cfg := load_config(TINY, overrides))
    return cfg


def script(cfg, *, model=None, envs=None, buffer=None, more=(), steps=2, after_policy=None, before_run=None):
    with task.start(ctx=OnlineRLContext()):
        policy = DQNPolicy(cfg.policy, model)
        envs = envs or create_env_manager(cfg.env, "collector")
        if after_policy:
            after_policy(cfg)
        buffer = DequeBuffer(cfg.policy.other.replay_buffer.replay_buffer_size) if buffer is None else buffer
        task.use(mw.eps_greedy_handler(cfg)).use(mw.StepCollector(cfg, policy.collect_mode, envs))
        task.use(mw.data_pusher(cfg, buffer)).use(mw.OffPolicyLearner(cfg, policy.learn_mode, buffer))
        for middleware in more:
            task.use(middleware)
        if before_run:
            before_run(cfg)
        task.run(max_step=steps)
    return policy


def setting(key, value):
    def edit(cfg):
        *sections, name = key.split(".")
        for section in sections:
            cfg = cfg[section]
        cfg[name] = value

    return edit


def recorded():
    return load_config("run/config.yaml")


@pytest.mark.parametrize(
    ("moment", "key", "value"),
    [
        ("after_policy", "policy.learn.learning_rate", 0.5),
        ("after_policy", "policy.discount_factor", 0.5),
        ("after_policy", "policy.model.encoder_hidden_size_list", [9]),
        ("after_policy", "env.kwargs.max_episode_steps", 3),
        ("after_policy", "seed", 7),
        ("after_policy", "exp_name", "other"),
        ("after_policy", "runtime.resume", True),
        ("before_run", "policy.learn.batch_size", 2),
        ("before_run", "policy.collect.n_sample", 2),
        ("before_run", "policy.other.eps.end", 0.5),
    ],
)
def test_an_edit_that_comes_too_late_is_refused(moment, key, value):
    with pytest.raises(ConfigError, match=f"cfg.{key} was changed after"):
        script(started(), **{moment: setting(key, value)})


def test_an_edit_that_reaches_all_its_readers_applies():
    policy = script(started(), after_policy=setting("policy.learn.batch_size", 6))
    assert len(task.ctx.train_data) == recorded().policy.learn.batch_size == policy.cfg.learn.batch_size == 6


def test_an_edit_during_the_run_is_refused_and_one_after_it_is_not():
    cfg, halve = started(), setting("policy.learn.learning_rate", 5e-4)
    with pytest.raises(ConfigError, match=r"learning_rate cannot change during task\.run"):
        script(cfg, more=[lambda ctx: halve(cfg)])
    halve(cfg)
    assert cfg.policy.learn.learning_rate == 5e-4


def test_the_file_of_compile_config_follows_the_scripts_edits():
    cfg = compile_config(TINY)
    cfg.policy.learn.learning_rate = 0.25
    script(cfg)
    assert task.ctx.train_output[-1]["cur_lr"] == recorded().policy.learn.learning_rate == 0.25


def test_parts_that_the_script_builds_by_hand_are_recorded():
    cfg = started("max_env_step=1000", "policy.learn.learning_rate={start: 0.1, end: 0}")
    envs = BaseEnvManagerV2([lambda: gymnasium.make("CartPole-v1", max_episode_steps=9)] * 2, {"step_timeout": 7})
    buffer = DequeBuffer(50)
    buffer.use(PriorityExperienceReplay(buffer, False, 0.3))
    script(cfg, model=DQN(4, 2, [6], dueling=False), envs=envs, buffer=buffer, more=[mw.termination_checker(16)])
    ran = recorded()
    assert (ran.env.collector_env_num, ran.env.manager.step_timeout, ran.env.kwargs) == (2, 7, {"max_episode_steps": 9})
    assert (ran.policy.model.encoder_hidden_size_list, ran.policy.model.dueling) == ([6], False)
    replay = ran.policy.other.replay_buffer
    assert (replay.replay_buffer_size, replay.alpha, ran.policy.priority) == (50, 0.3, True)
    assert (ran.max_env_step, ran.policy.learn.learning_rate.decay) == (16, 1000)


def test_another_env_than_the_configs_is_recorded_and_its_ignored_arguments_are_refused():
    def by_hand(name):
        return BaseEnvManagerV2([lambda: gymnasium.make(name)])

    with pytest.raises(ConfigError, match=r"env\.kwargs\.sutton_barto_reward is set, but"):
        script(started("env.kwargs.sutton_barto_reward=true"), envs=by_hand("CartPole-v1"))
    with pytest.warns(DeprecationWarning, match="out of date"):
        script(started(), envs=by_hand("CartPole-v0"))
        assert recorded().env.env_id == "CartPole-v0"


@pytest.mark.parametrize(("budget", "ends_at"), [("max_env_step=24", 24), ("max_train_iter=6", 16)])
def test_the_users_budget_ends_a_script_without_a_checker(budget, ends_at):
    script(started(budget), steps=10)
    assert task.ctx.env_step == ends_at


def test_the_users_warm_up_applies_and_a_shipped_one_is_recorded_as_unused():
    script(started("policy.random_collect_size=20"), steps=1)
    assert task.ctx.env_step == recorded().policy.random_collect_size == 20
    ding_init(cfg := load_config("dqn", ["env.env_id=CartPole-v1", "exp_name=shipped", "runtime.executor=eager"]))
    script(cfg, steps=1)
    ran = load_config("shipped/config.yaml")
    assert (task.ctx.env_step, ran.policy.random_collect_size, ran.max_env_step) == (8, 0, None)


def count(ctx):
    ctx.info_for_logging["rows"] = ctx.env_step


@pytest.mark.parametrize(
    "override",
    [
        f"middleware=[{{use: '{__name__}:count'}}]",
        "reward_model={}",
        "policy.other.her={}",
        "policy.collect.n_episode=2",
        "runtime.profile=true",
        "runtime.collectors=2",
    ],
)
def test_a_key_that_the_script_would_ignore_is_refused(override):
    with pytest.raises(ConfigError, match=f"{override.partition('=')[0]} is set, but this script ignores it"):
        script(load_config(TINY, [override]))


def test_a_listed_middleware_that_the_script_uses_itself_is_fine():
    script(started(f"middleware=[{{use: '{__name__}:count'}}]"), more=[count])
    assert len(recorded().middleware) == 1


@pytest.mark.parametrize(
    ("idle", "switch"),
    [
        ("policy.learn.target_theta=0.1", "policy.learn.target_update_freq=null"),
        ("policy.other.replay_buffer.alpha=0.2", "policy.priority=true"),
        ("env.manager.workers=2", "env.manager.type=base"),
    ],
)
def test_a_key_that_another_leaves_idle_is_refused_unless_the_user_has_set_both(idle, switch):
    with pytest.raises(ConfigError, match=f"{idle.partition('=')[0]} does nothing unless {switch.partition('=')[0]}"):
        recipes.train(load_config(TINY, ["max_env_step=8", idle]))
    assert recipes.train(load_config(TINY, ["max_env_step=8", idle, switch])).update_count == 3


def test_a_resume_refuses_what_counts_only_at_the_start_and_records_the_executor_that_it_keeps(tmp_path):
    recipes.train(load_config(TINY, ["max_env_step=8"]))
    for override in ("init_from=elsewhere", "policy.random_collect_size=4"):
        with pytest.raises(CheckpointError, match=f"began with {override.partition('=')[0]}"):
            recipes.train(config_to_resume(tmp_path / "run", [override]))
    recipes.train(config_to_resume(tmp_path / "run", ["max_env_step=16", "runtime.executor=compiled"]))
    assert (recorded().runtime.executor, recorded().max_env_step) == ("eager", 16)


class Fading(Middleware):
    state = ("weight",)

    def __init__(self, weight=1.0, rate=0.5):
        self.weight, self.rate = weight, rate

    def __call__(self, ctx):
        self.weight *= self.rate


def test_a_resume_refuses_an_argument_that_the_snapshot_would_overwrite(tmp_path):
    recipes.train(load_config(TINY, ["max_env_step=8", f"middleware=[{{use: '{__name__}:Fading'}}]"]))
    with pytest.raises(CheckpointError, match=r"middleware\.0\.args\.weight has changed"):
        recipes.train(config_to_resume(tmp_path / "run", ["middleware.0.args.weight=3"]))
    recipes.train(config_to_resume(tmp_path / "run", ["middleware.0.args.rate=0.9"]))
    assert recorded().middleware[0].args == {"rate": 0.9}
