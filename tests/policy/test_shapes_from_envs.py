"""A script that builds its own envs need not count shapes."""

import gymnasium
import pytest

import ding_like
from ding_like.config import load_config
from ding_like.data import Dataset, DequeBuffer
from ding_like.envs import BaseEnvManagerV2
from ding_like.framework import OfflineRLContext, OnlineRLContext, ding_init, task
from ding_like.framework import middleware as mw
from ding_like.policy import DQNPolicy, PPOPolicy
from ding_like.utils.errors import ConfigError
from ding_like.utils.registry import POLICY_REGISTRY
from tests.recipes.same_run import differences

QUIET = {"runtime.executor": "eager", "runtime.progress": False, "policy.learn.batch_size": 8}


def script(algorithm, env_id, name, steps=32, **keys):
    counts = {"env.collector_env_num": 1, "env.evaluator_env_num": 1, "env.n_evaluator_episode": 1}
    cfg = load_config(algorithm, QUIET | counts | keys | {"exp_name": name, "max_env_step": steps})
    collector, evaluator = (BaseEnvManagerV2([lambda: gymnasium.make(env_id, max_episode_steps=9)]) for _ in range(2))
    ding_init(cfg)
    with task.start(ctx=OnlineRLContext()):
        policy = POLICY_REGISTRY.get(algorithm)(cfg.policy)
        task.use(mw.interaction_evaluator(cfg, policy.eval_mode, evaluator))
        task.use(mw.StepCollector(cfg, policy.collect_mode, collector))
        if policy.data_spec.on_policy:
            task.use(mw.gae_estimator(cfg, policy.collect_mode)).use(mw.multistep_trainer(policy.learn_mode))
        else:
            buffer = DequeBuffer(100)
            task.use(mw.data_pusher(cfg, buffer)).use(mw.OffPolicyLearner(cfg, policy.learn_mode, buffer))
        task.use(mw.CkptSaver(policy, cfg.exp_name)).use(mw.termination_checker(cfg.max_env_step))
        task.run()
    assert policy.update_count
    return policy.model.state_dict()


@pytest.mark.quick_cases(1)
@pytest.mark.parametrize(
    ("algorithm", "env_id"),
    [("ppo", "Pendulum-v1"), ("ppo", "Blackjack-v1"), ("recurrent_ppo", "Pendulum-v1"), ("sac", "Pendulum-v1")],
)
def test_the_weights_are_those_of_a_config_that_names_the_env(algorithm, env_id):
    keys = {"policy.collect.n_sample": 16, "policy.model.encoder_hidden_size_list": [4]}
    if algorithm == "sac":
        keys = {"policy.random_collect_size": 0, "policy.collect.n_sample": 16, "policy.learn.update_per_collect": 1}
    if algorithm == "recurrent_ppo":
        keys |= {"policy.unroll_len": 4}
    named = script(algorithm, env_id, "named", **keys, **{"env.env_id": env_id})
    script(algorithm, env_id, "bare", 16, **keys)
    assert differences(named, script(algorithm, env_id, "bare", **keys, **{"runtime.resume": True})) == []
    assert differences(named, ding_like.load_policy("bare/ckpt/final.pth.tar").policy.model.state_dict()) == []


def test_a_dataset_gives_the_shapes_too():
    rows = [[0.0, 1, 2], [1, 2, 3]] * 8
    columns = {"obs": rows, "next_obs": rows, "action": [[0.5], [-0.5]] * 8, "reward": [0, 1] * 8}
    dataset, cfg = Dataset.from_columns(columns | {"terminated": [False, True] * 8}), load_config("bc", QUIET)
    with task.start(ctx=OfflineRLContext()):
        policy = POLICY_REGISTRY.get("bc")(cfg.policy)
        task.use(mw.offline_data_fetcher(cfg, dataset)).use(mw.trainer(cfg, policy.learn_mode))
        task.run(max_step=2)
    assert policy.update_count == 2 and policy.model_config["obs_shape"] == 3


def test_policies_that_wait_differ_and_take_saved_weights():
    first, second, loaded = (DQNPolicy({}) for _ in range(3))
    for policy in (first, second):
        policy.bind(gymnasium.spaces.Discrete(3), gymnasium.spaces.Discrete(2))
    loaded.learn_mode.load_state_dict(first.learn_mode.state_dict())
    assert differences(first.model.state_dict(), second.model.state_dict())
    assert differences(first.model.state_dict(), loaded.model.state_dict()) == []


def test_what_cannot_wait_is_refused():
    class Own(PPOPolicy):
        def __init__(self, cfg):
            super().__init__(cfg)

    with pytest.raises(ConfigError, match="Own has its own __init__"):
        Own({})
    policy = PPOPolicy({})
    for use in (lambda: [*policy.model.parameters()], policy.learn_mode.state_dict, policy.eval_mode.state_dict):
        with pytest.raises(ConfigError, match=r"policy\.bind\("):
            use()
