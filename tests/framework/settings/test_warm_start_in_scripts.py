"""`init_from` in scripts that reuse a config, only play a policy, or loop by themselves."""

import pytest
import torch

from ding_like.config import load_config
from ding_like.envs import create_env_manager
from ding_like.framework import ding_init
from ding_like.framework import middleware as stock
from ding_like.utils import ConfigError
from tests.framework.support import config, policy_for, run, train, weights


def tiny(name, *overrides, steps=12):
    return config(f"exp_name={name}", f"max_env_step={steps}", *overrides)


@pytest.fixture
def source():
    return train(tiny("source", "policy.discount_factor=0.5", "seed=1"))


def warm(name, **keywords):
    return tiny(name, "init_from=source/ckpt/final.pth.tar", **keywords)


def evaluate(cfg, policy):
    run(stock.interaction_evaluator(cfg, policy.eval_mode, create_env_manager(cfg.env, "evaluator")))


def test_a_pipeline_that_only_evaluates_keeps_the_weights_that_the_script_loaded(source):
    trained, _ = train(cfg := warm("run"))
    for shared in (cfg, load_config("run/config.yaml")):
        policy = policy_for(shared)
        policy.model.load_state_dict(trained.model.state_dict())
        evaluate(shared, policy)
        assert weights(policy.model) == weights(trained.model) != weights(source[0].model)


def test_an_override_gives_such_a_pipeline_its_weights(source):
    ding_init(cfg := warm("run"))
    evaluate(cfg, policy := policy_for(cfg))
    assert weights(policy.model) == weights(source[0].model)


def test_a_loop_of_ones_own_cannot_learn_without_the_weights(source):
    ding_init(cfg := warm("run"))
    policy, batch = policy_for(cfg), [row.data for row in source[1].sample(4)]
    with pytest.raises(ConfigError, match=r"only task\.run\(\) loads"):
        policy.learn_mode.forward(batch)
    policy.learn_mode.load_state_dict(torch.load(cfg.init_from))
    policy.learn_mode.forward(batch)
    assert policy.update_count == 1


def test_a_config_that_drops_init_from_starts_cold(source):
    train(cfg := warm("warm"))
    assert cfg.policy.discount_factor == 0.5
    cfg.init_from, cfg.exp_name = None, "cold"
    assert weights(train(cfg)[0]) == weights(train(tiny("fresh"))[0])
    assert load_config("cold/config.yaml").policy == load_config("fresh/config.yaml").policy


def test_a_resume_need_not_repeat_init_from(source):
    train(warm("run", steps=24), max_step=3)
    resumed, _ = train(tiny("run", "runtime.resume=true", steps=24))
    assert weights(resumed) == weights(train(warm("whole", steps=24))[0])
    assert load_config("run/config.yaml").policy == load_config("whole/config.yaml").policy
