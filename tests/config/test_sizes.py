"""Sizes that cannot fit, or would never end, are refused by name, and large jobs that fit are not."""

import re

import pytest

from ding_like.config import load_config
from ding_like.config.checks import sizes
from ding_like.config.checks.network_sizes import layers_of
from ding_like.utils import POLICY_REGISTRY, ConfigError

CARTPOLE, PENDULUM = "env.env_id=CartPole-v1", "env.env_id=Pendulum-v1"
ROOMY = "policy.other.replay_buffer.replay_buffer_size=1e10"


@pytest.fixture(autouse=True)
def sixteen_gigabytes(monkeypatch):
    monkeypatch.setattr(sizes, "machine_memory", lambda: 16 * 10**9)


def check(name, *overrides):
    sizes.require_room_to_train(load_config(name, overrides))


@pytest.mark.parametrize(
    ("name", "overrides"),
    [
        ("dqn", ["policy.model.encoder_hidden_size_list=[40000,40000]", CARTPOLE]),
        ("dqn", ["policy.model.encoder_hidden_size_list=[100000]", CARTPOLE]),  # The heads are as wide.
        ("dqn", ["policy.model.head_layer_num=1e9", CARTPOLE]),
        ("dqn", ["policy.learn.batch_size=1e8", ROOMY, CARTPOLE]),
        ("dqn", ["policy.nstep=1e9", CARTPOLE]),
        ("dqn", ["policy.learn.update_per_collect=1e12", CARTPOLE]),
        ("dqn", ["policy.collect.n_episode=1e9", CARTPOLE]),
        ("dqn", ["policy.random_collect_size=1e10", "max_env_step=null", CARTPOLE]),
        ("dqn", ["reward_model.hidden_size_list=[1000000,1000000]", CARTPOLE]),
        ("c51", ["policy.model.n_atom=1e9", CARTPOLE]),
        ("qrdqn", ["policy.model.num_quantiles=1e5", CARTPOLE]),
        ("r2d2", ["policy.model.lstm_size=1e5", CARTPOLE]),
        ("r2d2", ["policy.learn_unroll_len=1e9", CARTPOLE]),
        ("sac", ["policy.model.critic_head_hidden_size=1e5", PENDULUM]),
        ("cql", ["policy.learn.num_actions=1e8", PENDULUM]),
        ("iql", ["policy.value_hidden_size_list=[100000,100000]", PENDULUM]),
        ("ppo", ["policy.collect.n_sample=1e12", CARTPOLE]),
        ("ppo", ["policy.collect.n_sample=1e8", "max_env_step=1e4", CARTPOLE]),
        ("ppo", ["policy.learn.epoch_per_collect=1e9", CARTPOLE]),
        ("ppo", ["env.collector_env_num=1e9", CARTPOLE]),
        ("ppo", ["env.evaluator_env_num=1e6", CARTPOLE]),
        ("ppo", ["env.n_evaluator_episode=1e9", CARTPOLE]),
        ("ppo", ["runtime.threads=1e6", CARTPOLE]),
    ],
)
def test_the_refusal_is_one_line_that_names_the_key(name, overrides):
    with pytest.raises(ConfigError, match=re.escape(overrides[0].partition("=")[0])) as refusal:
        check(name, *overrides)
    assert "\n" not in str(refusal.value)


@pytest.mark.parametrize(
    ("name", "overrides"),
    [
        ("dqn", ["policy.model.encoder_hidden_size_list=[4096,4096,4096]", "policy.learn.batch_size=8192", CARTPOLE]),
        ("dqn", ["max_env_step=1e12", "policy.nstep=1000", "env.n_evaluator_episode=1e4", CARTPOLE]),
        ("ppo", ["env.type=batched_cartpole", "env.collector_env_num=262144", "policy.collect.n_sample=8e6"]),
        ("ppo", ["policy.learn.batch_size=1e9", CARTPOLE]),  # That is the whole collection.
    ],
)
def test_a_large_job_that_fits_loads_with_its_sizes(name, overrides):
    cfg = load_config(name, overrides)
    assert sizes.require_room_to_train(cfg) is None


@pytest.mark.parametrize("name", ["dqn", "rainbow", "iqn", "r2d2", "ppo", "recurrent_ppo", "sac", "iql", "mopp"])
def test_the_estimate_of_the_weights_is_a_floor_and_not_far_off(name):
    cfg = load_config(name, [PENDULUM if name in ("sac", "iql", "mopp") else CARTPOLE])
    policy = POLICY_REGISTRY.resolve(name)(cfg.policy)
    weights = sum(each.numel() for each in policy.parameters() if each.requires_grad)
    assert weights / 4 < sum(layer.weights for layer in layers_of(cfg) if layer.key[0] == "policy") <= weights


def test_an_allocators_refusal_is_worded_in_the_configs_keys():
    cfg = load_config("dqn", [CARTPOLE, "policy.model.encoder_hidden_size_list=[4096,4096]"])
    with (
        pytest.raises(ConfigError, match=r"goes to policy\.model\.encoder_hidden_size_list"),
        sizes.naming_the_size(cfg),
    ):
        bytearray(2**62)
