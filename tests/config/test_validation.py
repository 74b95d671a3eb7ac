import numpy as np
import pytest

from ding_like.config import load_config
from ding_like.config.checks.policy import validate_policy
from ding_like.config.schema import OffPolicyConfig, OffPolicyOtherConfig, ReplayConfig
from ding_like.policy.dqn import DQNPolicy
from ding_like.policy.ppo import PPOPolicy
from ding_like.utils import POLICY_REGISTRY, ConfigError
from tests.config.helpers import minimal, refusal, write


def test_a_misspelt_key_is_refused_with_its_full_name_and_the_nearest():
    assert refusal(minimal() | {"sead": 1}) == "Unknown key 'sead'. Did you mean 'seed'?"
    nested = "Unknown key 'policy.learn.batch_sise'. Did you mean 'policy.learn.batch_size'?"
    assert refusal(minimal(learn={"batch_sise": 1})) == nested
    assert refusal(minimal(), "policy.learn.batch_sise=1") == nested


@pytest.mark.parametrize(
    ("algorithm", "key", "home"),
    [
        ("dqn", "policy.learning_rate", "policy.learn.learning_rate"),
        ("dqn", "policy.lr", "policy.learn.learning_rate"),
        ("sac", "policy.learn.learning_rate", "policy.learn.learning_rate_policy"),
        ("dqn", "policy.gamma", "policy.discount_factor"),
        ("ppo", "policy.total_timesteps", "max_env_step"),
        ("ppo", "gama", "policy.discount_factor"),
        ("ppo", "policy.n_envs", "env.collector_env_num"),
        ("ppo", "policy.learn.ent_coef", "policy.learn.entropy_weight"),
        ("sac", "policy.learn.ent_coef", "policy.learn.alpha"),
        ("dqn", "policy.dueling", "policy.model.dueling"),
        ("dqn", "policy.model.duelling", "policy.model.dueling"),
        ("dqn", "policy.model.batch_size", "policy.learn.batch_size"),
        ("dqn", "env.manager.typ", "env.manager.type"),
    ],
)
def test_a_misplaced_key_is_pointed_to_its_home(algorithm, key, home):
    assert f"Unknown key '{key}'. Did you mean '{home}'?" in refusal(minimal(algorithm), f"{key}=1")


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("policy.discount_factor=1.5", "policy.discount_factor should be less than or equal to 1, but is 1.5."),
        ("policy.learn.batch_size=0", "policy.learn.batch_size should be greater than or equal to 1, but is 0."),
        ("max_env_step=1.5", "max_env_step should be a whole number, but is 1.5."),
        ("seed=true", "seed should be a number, not true or false, but is True."),
        ("env.stop_value=.nan", "env.stop_value should be a number, but is nan."),
        ("policy.cuda=maybe", "policy.cuda should be true or false, but is 'maybe'."),
        ("env.act_scale=2", "env.act_scale should be true or false, but is 2."),
        ("policy.learn=3", "policy.learn should be a section of keys and values, but is 3."),
        ("env=CartPole-v1", "env should be a section of keys and values, but is 'CartPole-v1'."),
        ("policy.learn.learning_rate=-1", "policy.learn.learning_rate should be greater than 0, but is -1."),
        (
            "policy.learn.learning_rate=fast",
            "policy.learn.learning_rate should be a number, or a schedule such as {start: 1e-3, end: 0}, "
            "but is 'fast'.",
        ),
        (
            "policy.learn.learning_rate.end=-1",
            "policy.learn.learning_rate.end should be greater than or equal to 0, but is -1.",
        ),
        (
            "policy.learn.learning_rate.strat=1",
            "Unknown key 'policy.learn.learning_rate.strat'. Did you mean 'policy.learn.learning_rate.start'?",
        ),
        ("policy.model.head_layer_num=1.5", "policy.model.head_layer_num should be a whole number, but is 1.5."),
        ("middleware=[{use: 'm:f', after: a, before: b}]", "middleware.0: it has both `after` and `before`. Keep one."),
        ("middleware=[{after: a}]", "middleware.0.use is missing. Add it."),
        ("middleware=[{use: 'm:f', aftr: a}]", "Unknown key 'middleware.0.aftr'. Did you mean 'middleware.0.after'?"),
        ("policy.type=dnq", "policy.type: Unknown algorithm 'dnq'. Did you mean 'dqn'?"),
    ],
)
def test_one_mistake_gives_one_message(override, message):
    assert refusal(minimal(), override) == message


@pytest.mark.parametrize(
    ("overrides", "words"),
    [
        (["policy.priority_IS_weight=true"], "policy.priority is false"),
        (["policy.other.replay_buffer.replay_buffer_size=63"], "batch_size is 128"),
        (["policy.other.eps.decay=null", "max_env_step=null"], "Set policy.other.eps.decay, or max_env_step"),
        (["policy.learn.learning_rate.end=0", "max_train_iter=9"], "learning_rate.decay, or max_env_step"),
        (["policy.model.obs_shape=[4,0]"], "policy.model.obs_shape.1 should be a size of 1 or more"),
        (["policy.type=null"], "policy.type is missing"),
        (["policy.type=json:loads"], "not a policy"),
        (["policy.import_names=no_such_module"], "policy.import_names: There is no module 'no_such_module'"),
    ],
)
def test_settings_that_cannot_work_are_refused(overrides, words):
    assert words in refusal(minimal(), *overrides)


def test_the_same_settings_pass_once_they_fit():
    fitting = ["policy.priority_IS_weight=true", "policy.priority=true", "policy.other.eps.decay=null"]
    cfg = load_config(minimal(), [*fitting, "max_env_step=9", "policy.other.replay_buffer.replay_buffer_size=128"])
    assert cfg.policy.other.eps.decay is None


def test_all_problems_are_reported_at_once():
    keys = ["sead", "env.collector_env_num", "policy.learn.batch_size", "policy.unroll_len", "policy.model.dueling"]
    header, *lines = refusal(minimal(), *(f"{key}=-1" for key in keys)).splitlines()
    assert header == "The config has 5 problems:"
    assert all(any(key in line for line in lines) for key in keys)


def test_a_misspelt_policy_section_is_named():
    assert "Unknown key 'polcy'. Did you mean 'policy'?" in refusal({"polcy": {"type": "dqn"}})


def test_keys_that_are_not_text_are_refused_where_a_name_is_needed():
    assert refusal(minimal() | {1: 2}) == "The key 1 in 'the config' should be a name."
    assert refusal(minimal() | {"env": {"kwargs": {3: 2}}}) == "The key 3 in 'env.kwargs' should be a name."
    assert refusal(minimal(learn={None: 2})) == "The key None in 'policy.learn' should be a name."


def test_a_dotted_key_in_a_file_is_explained():
    assert "section of its own" in refusal(minimal() | {"policy.cuda": True})


def test_a_heading_with_nothing_under_it_takes_the_defaults():
    path = write(
        "c.yaml", "exp_name: default_experiment\nenv:\nmiddleware:\npolicy:\n  type: dqn\n  learn:\n  model:\n"
    )
    assert load_config(path) == load_config(minimal())


def test_a_newer_format_asks_for_an_upgrade_and_nothing_else():
    message = refusal({"version": 3, "new_section": {}})
    assert message.endswith("Upgrade ding_like.")
    assert "new_section" not in message


def test_a_mapping_that_contains_itself_is_refused():
    source = minimal()
    source["env"] = source
    assert "contains itself" in refusal(source)


def test_validate_policy_translates_and_is_idempotent():
    settings = validate_policy(PPOPolicy, {"collect": {"discount_factor": np.float32(0.5), "unroll_len": 1}}, True)
    assert (settings.discount_factor, settings.learn.epoch_per_collect) == (0.5, 10)
    assert validate_policy(PPOPolicy, settings) == validate_policy(PPOPolicy, settings.model_dump()) == settings
    assert validate_policy(PPOPolicy, load_config(minimal("ppo", discount_factor=0.5)).policy) == settings


def test_validate_policy_names_full_keys_and_leaves_the_model_to_the_caller():
    with pytest.raises(ConfigError, match=r"policy\.learn\.batch_size should be"):
        validate_policy(DQNPolicy, {"learn": {"batch_size": 0}})
    with pytest.raises(ConfigError, match=r"Give it cfg\.policy"):
        validate_policy(DQNPolicy, load_config(minimal()))
    assert validate_policy(DQNPolicy, {"model": {"own_width": 3}}).model == {"own_width": 3}


class OwnConfig(OffPolicyConfig):
    unroll_len: int = 1
    label: str = ""
    other: OffPolicyOtherConfig = OffPolicyOtherConfig(replay_buffer=ReplayConfig(replay_buffer_size=777))


class OwnPolicy(DQNPolicy):
    Config = OwnConfig


def test_a_users_schema_keeps_its_own_keys_text_and_defaults():
    POLICY_REGISTRY.register("own")(OwnPolicy)
    cfg = load_config("own", ["policy.unroll_len=4", "policy.label=007", "policy.other.replay_buffer.alpha=1"])
    assert (cfg.exp_name, cfg.policy.unroll_len, cfg.policy.label) == ("runs/own_seed0", 4, "007")
    assert cfg.policy.other.replay_buffer.replay_buffer_size == 777
