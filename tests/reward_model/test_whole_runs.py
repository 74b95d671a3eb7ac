"""Scripts and configs in DI-engine's form, exact resumes, and the compiled steps."""

import logging
from pathlib import Path

import gymnasium as gym
import pytest
import torch
from easydict import EasyDict

from ding_like.config import compile_config, load_config
from ding_like.data import DequeBuffer
from ding_like.envs import BaseEnvManagerV2, DingEnvWrapper
from ding_like.executor.c.toolchain import find_compiler
from ding_like.framework import OnlineRLContext, task
from ding_like.framework import middleware as stock
from ding_like.model import DQN
from ding_like.policy import DQNPolicy
from ding_like.recipes import train
from ding_like.reward_model import HerRewardModel, RndRewardModel
from ding_like.utils import set_pkg_seed
from dizoo.bitflip import BitFlipEnv
from tests.entry.support import TINY, TINY_PPO, result_of, rows_of, snapshot_of, succeed, write_config
from tests.executor.stand_ins import needs_gpu
from tests.recipes.same_run import assert_same_run

HER_MAIN = {
    "exp_name": "bits",
    "env": {"collector_env_num": 4, "evaluator_env_num": 8, "n_bits": 4, "n_evaluator_episode": 32, "stop_value": 0.9},
    "policy": {
        "cuda": False,
        "model": {"obs_shape": 8, "action_shape": 4, "encoder_hidden_size_list": [64], "dueling": True},
        "discount_factor": 0.8,
        "learn": {"update_per_collect": 10, "batch_size": 64, "learning_rate": 3e-3, "target_update_freq": 50},
        "collect": {"n_episode": 8, "unroll_len": 1},
        "eval": {"evaluator": {"eval_freq": 100}},
        "other": {
            "eps": {"type": "exp", "start": 0.3, "end": 0.3, "decay": 100},
            "replay_buffer": {"replay_buffer_size": 2000},
            "her": {"her_strategy": "future", "episode_size": 16, "sample_per_episode": 4},
        },
    },
}
HER_CREATE = {
    "env": {"type": "bitflip", "import_names": ["dizoo.bitflip.envs.bitflip_env"]},
    "env_manager": {"type": "base"},
    "policy": {"type": "dqn"},
    "replay_buffer": {"type": "episode"},
    "collector": {"type": "episode"},
}
RND_MAIN = {
    "exp_name": "pole",
    "env": {"collector_env_num": 2, "evaluator_env_num": 2, "n_evaluator_episode": 2, "stop_value": 195},
    "reward_model": {"intrinsic_reward_type": "add", "obs_shape": 4, "batch_size": 16, "update_per_collect": 3},
    "policy": {"model": {"obs_shape": 4, "action_shape": 2}, "nstep": 1, "collect": {"n_sample": 8}},
}
RND_CREATE = {
    "env": {"type": "cartpole", "import_names": ["dizoo.classic_control.cartpole.envs.cartpole_env"]},
    "env_manager": {"type": "base"},
    "policy": {"type": "dqn"},
    "replay_buffer": {"type": "deque"},
    "reward_model": {"type": "rnd"},
}


def script(main, create, make_env, middle, max_step):
    cfg = compile_config(EasyDict(main), create_cfg=EasyDict(create), auto=True)
    with task.start(async_mode=False, ctx=OnlineRLContext()):
        collector_env, evaluator_env = (
            BaseEnvManagerV2(env_fn=[lambda: make_env(cfg.env) for _ in range(count)], cfg=cfg.env.manager)
            for count in (cfg.env.collector_env_num, cfg.env.evaluator_env_num)
        )
        set_pkg_seed(cfg.seed, use_cuda=cfg.policy.cuda)
        buffer_ = DequeBuffer(size=cfg.policy.other.replay_buffer.replay_buffer_size)
        policy = DQNPolicy(cfg.policy, model=DQN(**cfg.policy.model))
        task.use(stock.interaction_evaluator(cfg, policy.eval_mode, evaluator_env))
        task.use(stock.eps_greedy_handler(cfg))
        for middleware in middle(cfg, policy, collector_env, buffer_):
            task.use(middleware)
        task.use(stock.CkptSaver(policy, cfg.exp_name, train_freq=100))
        task.run(max_step)
    return task.ctx


def test_a_her_script_reaches_its_stop_value(caplog):
    def middle(cfg, policy, env, buffer_):
        yield stock.EpisodeCollector(cfg, policy.collect_mode, env)
        yield stock.data_pusher(cfg, buffer_)
        yield stock.HERLearner(cfg, policy.learn_mode, buffer_, HerRewardModel(cfg.policy.other.her, cfg.policy.cuda))

    assert script(HER_MAIN, HER_CREATE, BitFlipEnv, middle, 150).stop_reason == "stop_value"
    assert "replay_buffer_size counts transitions" in caplog.text and Path("bits/ckpt/final.pth.tar").is_file()


@pytest.mark.filterwarnings("ignore:.*CartPole-v0")
def test_an_rnd_script_trains_the_model_and_changes_the_rewards():
    kept = {}

    def middle(cfg, policy, env, buffer_):
        kept["model"], kept["buffer"] = reward_model, _ = RndRewardModel(cfg.reward_model), buffer_
        yield stock.StepCollector(cfg, policy.collect_mode, env)
        yield stock.trainer(cfg, reward_model)
        yield stock.data_pusher(cfg, buffer_)
        yield stock.OffPolicyLearner(cfg, policy.learn_mode, buffer_, reward_model=reward_model)

    ctx = script(RND_MAIN, RND_CREATE, lambda _: DingEnvWrapper(gym.make("CartPole-v0")), middle, 10)
    assert kept["model"].networks.optimizer.step_count == 10 * 3
    assert (ctx.train_data.reward > 1).all() and {item.data.reward.item() for item in kept["buffer"]} == {1}


def test_a_weight_that_is_left_open_is_the_rescale_value():
    section = {"intrinsic_reward_weight": None, "intrinsic_reward_rescale": 0.003, "clear_buffer_per_iters": 10}
    assert load_config((RND_MAIN | {"reward_model": section}, RND_CREATE)).reward_model.intrinsic_reward_weight == 0.003


RND = {"hidden_size_list": [8, 8], "update_per_collect": 2, "batch_size": 8, "buffer_size": 50}
RND |= {"intrinsic_reward_weight": {"start": 1, "end": 0, "decay": 500}, "clear_buffer_per_iters": 7}
BITS = {"type": "bitflip", "n_bits": 5, "collector_env_num": 2}
SMALL_BUFFER = {"replay_buffer": {"replay_buffer_size": 60}}
RUNS = {
    "rnd_dqn": TINY | {"reward_model": RND, "policy": TINY["policy"] | {"nstep": 3, "priority": True}},
    "rnd_ppo": TINY_PPO | {"reward_model": RND},
    "her_dqn": TINY
    | {"env": BITS, "policy": TINY["policy"] | {"other": SMALL_BUFFER | {"her": {"her_strategy": "episode"}}}},
    "her_sac": TINY
    | {
        "env": {"env_id": "tests.reward_model.goal_envs:Reach", "collector_env_num": 2},
        "policy": TINY["policy"] | {"type": "sac", "random_collect_size": 16, "other": SMALL_BUFFER | {"her": {}}},
    },
}


def resumes_exactly(name, executor):
    start = ("train", write_config(RUNS[name]), "env.n_evaluator_episode=1", f"runtime.executor={executor}")
    start += (f"policy.cuda={executor == 'cuda_graph'}",)
    succeed(*start, "exp_name=alone", "max_env_step=224")
    succeed(*start, "exp_name=stopped", "max_env_step=96")
    succeed("resume", "stopped", "max_env_step=224")
    assert_same_run("alone", "stopped", budget_was=96)
    assert not result_of("stopped").get("inexact_resume") and not snapshot_of("stopped")["lost"]


@pytest.mark.quick_cases(3)
@pytest.mark.parametrize("executor", ["eager", pytest.param("cuda_graph", marks=needs_gpu)])
@pytest.mark.parametrize("name", RUNS)
def test_a_run_resumes_exactly(name, executor):
    resumes_exactly(name, executor)


@pytest.mark.slow
@pytest.mark.skipif(find_compiler() is None, reason="needs a C compiler")
def test_compiled_rnd_equals_eager_and_resumes_exactly(caplog):
    def weights(executor):
        cfg = load_config(RUNS["rnd_dqn"], [f"exp_name={executor}", f"runtime.executor={executor}"])
        return torch.cat([each.detach().flatten() for each in train(cfg).model.parameters()])

    with caplog.at_level(logging.WARNING):
        torch.testing.assert_close(weights("compiled"), weights("eager"), rtol=0, atol=1e-4)
    assert "eagerly" not in caplog.text
    for key in ("rnd_loss", "rnd_bonus_mean"):
        assert rows_of("compiled", "train")[-1][key] == pytest.approx(rows_of("eager", "train")[-1][key], rel=1e-3)
    resumes_exactly("rnd_dqn", "compiled")
