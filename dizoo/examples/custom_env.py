"""PPO on an env of your own.

The command line takes the same class: `ding-like train ppo env.env_id=dizoo.examples.custom_env:Corridor`.
"""

import sys
from typing import Any

import gymnasium
import numpy as np

from ding_like.config import load_config
from ding_like.envs import create_env_manager
from ding_like.framework import OnlineRLContext, ding_init, task
from ding_like.framework.middleware import (
    CkptSaver,
    StepCollector,
    final_ctx_saver,
    gae_estimator,
    interaction_evaluator,
    multistep_trainer,
    online_logger,
    termination_checker,
)
from ding_like.policy import PPOPolicy

CONFIG = {
    "exp_name": "runs/corridor_ppo",
    "max_env_step": 10_000,
    "env": {
        "env_id": f"{__name__}:Corridor",
        "kwargs": {"length": 10, "max_episode_steps": 50},
        "collector_env_num": 4,
    },
    "policy": {
        "type": "ppo",
        "model": {"encoder_hidden_size_list": [32]},
        "collect": {"n_sample": 256},
        "learn": {"epoch_per_collect": 4},
        "eval": {"evaluator": {"eval_freq": 100}},
    },
}


class Corridor(gymnasium.Env[np.ndarray, Any]):
    """Walk left or right from a random cell. The right end pays 1, and every other step costs 0.01."""

    def __init__(self, length: int = 10) -> None:
        self.length, self.cell = length, 0
        self.observation_space = gymnasium.spaces.Box(0, 1, (1,), np.float32)
        self.action_space = gymnasium.spaces.Discrete(2)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)  # With all chance drawn from self.np_random, a resume can replay the episode.
        self.cell = int(self.np_random.integers(self.length // 2))
        return self._observe(), {}

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        self.cell = max(0, self.cell + (1 if action else -1))
        arrived = self.cell == self.length
        return self._observe(), 1.0 if arrived else -0.01, arrived, False, {}

    def _observe(self) -> np.ndarray:
        return np.array([self.cell / self.length], np.float32)


def main() -> None:
    cfg = load_config(CONFIG, sys.argv[1:])
    ding_init(cfg)
    with task.start(ctx=OnlineRLContext()):
        collector_env = create_env_manager(cfg.env, "collector")
        evaluator_env = create_env_manager(cfg.env, "evaluator")
        policy = PPOPolicy(cfg.policy)

        task.use(interaction_evaluator(cfg, policy.eval_mode, evaluator_env))
        task.use(StepCollector(cfg, policy.collect_mode, collector_env))
        task.use(gae_estimator(cfg, policy.collect_mode))
        task.use(multistep_trainer(policy.learn_mode))
        task.use(termination_checker(cfg.max_env_step, cfg.max_train_iter))
        task.use(CkptSaver(policy, cfg.exp_name))
        task.use(online_logger())
        task.use(final_ctx_saver(cfg.exp_name))
        task.run()


if __name__ == "__main__":
    main()
