"""Which executor a run gets."""

import pytest
import torch

from ding_like.config import load_config
from ding_like.executor import Executor, choose_executor, restore_executor
from ding_like.executor.compiled import CompiledExecutor
from ding_like.framework.middleware import trainer
from ding_like.utils import POLICY_REGISTRY


@pytest.mark.parametrize(
    ("overrides", "device", "name", "eager_calls"),
    [
        (["max_env_step=3992"], "cpu", "eager", None),  # 499 collections, each of one act and one update.
        (["max_env_step=4000"], "cpu", "compiled", 0),
        (["max_env_step=1e6"], "cpu", "compiled", 0),
        (["max_env_step=1e6", "max_train_iter=10"], "cpu", "eager", None),
        (["max_env_step=null"], "cpu", "compiled", 1000),
        (["max_env_step=1000", "runtime.executor=compiled"], "cpu", "compiled", 0),
        (["max_env_step=1e6", "runtime.executor=eager"], "cpu", "eager", None),
        (["max_env_step=1000"], "cuda", "cuda_graph", 0),
        (["runtime.executor=compiled"], "cuda", "cuda_graph", 0),
        (["runtime.executor=cuda_graph"], "cpu", "eager", None),
    ],
)
def test_the_choice_follows_config_and_device(overrides, device, name, eager_calls):
    sizes = ["env.collector_env_num=8", "policy.collect.n_sample=8", "policy.learn.update_per_collect=1"]
    cfg = load_config("dqn", ["env.env_id=CartPole-v1", *sizes, *overrides])
    executor = choose_executor(cfg, torch.device(device))
    assert (executor.name, getattr(executor, "eager_calls", None)) == (name, eager_calls)


@pytest.mark.parametrize(
    ("config", "overrides"),
    [
        ("cartpole_ppo", []),  # What `make run` trains.
        ("cartpole_r2d2", ["policy.learn_unroll_len=80"]),
        ("cartpole_recurrent_ppo", ["policy.unroll_len=64"]),
    ],
)
def test_short_runs_and_long_sequences_compile_from_the_first_call(config, overrides):
    cfg = load_config(config, overrides)
    policy = POLICY_REGISTRY.get(cfg.policy.type)(cfg.policy)
    trainer(cfg, policy.learn_mode)
    assert (policy.executor.name, policy.executor.eager_calls) == ("compiled", 0)


def test_a_resumed_run_keeps_its_executor(caplog):
    assert restore_executor(Executor().state_dict(), CompiledExecutor()).name == "eager"
    assert restore_executor(CompiledExecutor().state_dict(), Executor()).name == "compiled"
    assert "keeps the compiled executor" in caplog.text
