"""RLlib's PPO with W1's settings on the slow env: `rllib_runner.py RUNNERS ITERATIONS`. Prints its steps a second."""

import json
import os
import sys
import tempfile
import time
from pathlib import Path

runners, iterations = map(int, sys.argv[1:])
with tempfile.TemporaryDirectory(prefix="dl-", ignore_cleanup_errors=True) as home:
    # These keep Ray on loopback, and out of the user's home.
    Path(home, "ray_bootstrap_config.yaml").write_text("{}")
    os.environ.update(HOME=home, RAY_USAGE_STATS_ENABLED="0", RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0")
    os.environ.update(PYTHONPATH=str(Path(__file__).resolve().parent), RAY_worker_niceness="0")
    import ray
    from ray.rllib.algorithms.ppo import PPOConfig
    from ray.rllib.core.rl_module.default_model_config import DefaultModelConfig
    from slow_env import SlowCartPole

    ray.init(address="local", num_cpus=runners + 1, include_dashboard=False, _temp_dir=home)
    algorithm = (
        PPOConfig()
        .environment(SlowCartPole)
        .env_runners(num_env_runners=runners, num_envs_per_env_runner=1)
        .training(train_batch_size_per_learner=1024, minibatch_size=256, num_epochs=4, lr=3e-4, use_kl_loss=False)
        .rl_module(model_config=DefaultModelConfig(fcnet_hiddens=[64, 64], vf_share_layers=False))
        .build_algo()
    )
    marks = []
    for _ in range(iterations):
        steps = algorithm.train()["num_env_steps_sampled_lifetime"]
        marks.append((float(steps), time.perf_counter()))
    algorithm.stop()
    ray.shutdown(wait_for_processes=True)
first, last = marks[len(marks) // 5], marks[-1]
print(json.dumps({"speed": (last[0] - first[0]) / (last[1] - first[1])}))
