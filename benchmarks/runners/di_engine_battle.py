"""DI-engine's battle collector on its own matrix game: `di_engine_battle.py ENVS SAMPLES SECONDS`. Prints JSON."""

import json
import sys
import time
from functools import partial

import torch
from ding.envs import BaseEnvManager
from ding.model import VAC
from ding.policy import PPOPolicy
from ding.worker import BattleSampleSerialCollector

from dizoo.league_demo.game_env import GameEnv


def main(envs, samples, seconds):
    torch.set_num_threads(1)
    cfg = PPOPolicy.default_config()
    cfg.collect.n_sample, cfg.cuda, cfg.multi_gpu = samples, False, False
    shape = {"encoder_hidden_size_list": [64, 64], "actor_head_hidden_size": 64, "critic_head_hidden_size": 64}
    policies = [PPOPolicy(cfg, VAC(2, 2, **shape)).collect_mode for _ in range(2)]
    manager = BaseEnvManager([partial(GameEnv, "zero_sum")] * envs, BaseEnvManager.default_config())
    manager.seed(0)
    collector = BattleSampleSerialCollector(BattleSampleSerialCollector.default_config(), manager, policies)
    collector.collect()
    first, start = collector.envstep, time.perf_counter()
    while (elapsed := time.perf_counter() - start) < seconds:
        collector.collect()
    collector.close()
    print(json.dumps({"speed": (collector.envstep - first) / elapsed}))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
