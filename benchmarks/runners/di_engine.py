"""One workload in DI-engine's middleware pipeline: `di_engine.py WORKLOAD STEPS SEED`.

Prints one JSON object. The settings mirror configs/bench_*.yaml, but DI-engine's DQN is always double.
"""

import json
import statistics
import sys
import time

import gym
import torch
from ding.config import compile_config
from ding.data import DequeBuffer
from ding.envs import BaseEnvManagerV2, DingEnvWrapper
from ding.framework import middleware, task
from ding.framework.context import OnlineRLContext
from ding.model import DQN, VAC
from ding.policy import DQNPolicy, PPOPolicy
from ding.utils import set_pkg_seed
from easydict import EasyDict

WARM_SHARE = 0.2
NETWORK = {"obs_shape": 4, "action_shape": 2, "encoder_hidden_size_list": [64]}  # Each head adds the second layer.
POLICIES = {
    "w1": {
        "action_space": "discrete",
        "recompute_adv": False,
        "model": NETWORK | {"share_encoder": False, "activation": torch.nn.Tanh()},
        "collect": {"n_sample": 1024},
        "learn": {"epoch_per_collect": 4, "batch_size": 256, "learning_rate": 1e-3, "value_norm": False},
    },
    "w2": {
        "discount_factor": 0.99,
        "model": NETWORK | {"dueling": False},
        "collect": {"n_sample": 8},
        "learn": {"update_per_collect": 1, "batch_size": 64, "learning_rate": 1e-3, "target_update_freq": 100},
        "other": {"eps": {"type": "linear", "start": 1.0, "end": 0.05, "decay": 10_000}},
    },
}


def main(workload, steps, seed):
    torch.set_num_threads(1)
    settings = EasyDict(env={"collector_env_num": 8, "evaluator_env_num": 1}, policy=POLICIES[workload])
    create = EasyDict(env_manager={"type": "base"}, policy={"type": "ppo" if workload == "w1" else "dqn"})
    cfg = compile_config(settings, create_cfg=create, auto=True, save_cfg=False, seed=seed)
    set_pkg_seed(seed, use_cuda=False)
    marks, games = [], [gym.wrappers.RecordEpisodeStatistics(gym.make("CartPole-v1"), 12) for _ in range(8)]
    with task.start(async_mode=False, ctx=OnlineRLContext()):
        envs = BaseEnvManagerV2([lambda game=game: DingEnvWrapper(game) for game in games], cfg.env.manager)
        if workload == "w1":
            policy = PPOPolicy(cfg.policy, model=VAC(**cfg.policy.model))
            task.use(middleware.StepCollector(cfg, policy.collect_mode, envs))
            task.use(middleware.gae_estimator(cfg, policy.collect_mode))
            task.use(middleware.multistep_trainer(policy.learn_mode))
        else:
            policy, buffer = DQNPolicy(cfg.policy, model=DQN(**cfg.policy.model)), DequeBuffer(100_000)
            task.use(middleware.eps_greedy_handler(cfg))
            task.use(middleware.StepCollector(cfg, policy.collect_mode, envs))
            task.use(middleware.data_pusher(cfg, buffer))
            task.use(middleware.OffPolicyLearner(cfg, policy.learn_mode, buffer))
        task.use(lambda ctx: marks.append((ctx.env_step, time.perf_counter())))
        task.use(middleware.termination_checker(max_env_step=steps - 1))
        task.run()
    (first_step, first_time), (last_step, last_time) = marks[int(WARM_SHARE * len(marks))], marks[-1]
    returns = [float(value) for game in games for value in game.return_queue]
    speed = (last_step - first_step) / (last_time - first_time)
    print(json.dumps({"speed": speed, "return": statistics.fmean(returns), "env_step": last_step}))


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]), int(sys.argv[3]))
