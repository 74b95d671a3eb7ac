"""One workload in Stable-Baselines3, or in SBX, which shares its API: `baselines.py {sb3,sbx} WORKLOAD STEPS SEED`.

Prints one JSON object. The settings mirror configs/bench_*.yaml.
"""

import functools
import importlib
import json
import statistics
import sys
import time

import torch
from stable_baselines3.common.callbacks import BaseCallback, EvalCallback, StopTrainingOnRewardThreshold
from stable_baselines3.common.env_util import make_vec_env

WARM_SHARE = 0.2
MODULES = {"sb3": "stable_baselines3", "sbx": "sbx"}


class Stopwatch(BaseCallback):
    """Starts with the first collection after the warm share of the run, so that it spans whole iterations."""

    def __init__(self, steps):
        super().__init__()
        self.first_step, self.mark = WARM_SHARE * steps, None

    def _on_rollout_start(self):
        if self.mark is None and self.model.num_timesteps >= self.first_step:
            self.mark = time.perf_counter(), self.model.num_timesteps

    def _on_step(self):
        return True


def build(library, workload, steps, seed):
    algorithms = importlib.import_module(MODULES[library])
    common = {
        "policy": "MlpPolicy",
        "learning_rate": 1e-3,
        "seed": seed,
        "device": "cuda" if workload == "w3_gpu" else "cpu",
    }
    if workload == "w1":
        return algorithms.PPO(env=make_vec_env("CartPole-v1", 8), n_steps=128, n_epochs=4, batch_size=256, **common)
    if workload == "w2":
        return algorithms.DQN(
            env=make_vec_env("CartPole-v1", 8),
            train_freq=1,
            gradient_steps=1,
            batch_size=64,
            learning_starts=56,
            buffer_size=100_000,
            target_update_interval=800,
            exploration_fraction=10_000 / steps,
            policy_kwargs={"net_arch": [64, 64]},
            **common,
        )
    size = {"batch_size": 100, "policy_kwargs": {"net_arch": [64, 64]}} if workload == "w4" else {"batch_size": 256}
    return algorithms.SAC(env=make_vec_env("Pendulum-v1", 1), learning_starts=256, **size, **common)


def solve(library, steps, seed):
    """PPO with RL Baselines3 Zoo's settings for CartPole-v1, until an evaluation reaches 475."""
    PPO = importlib.import_module(MODULES[library]).PPO
    schedules = {"learning_rate": lambda left: 1e-3 * left, "clip_range": lambda left: 0.2 * left}
    settings = {"n_steps": 32, "batch_size": 256, "gae_lambda": 0.8, "gamma": 0.98, "n_epochs": 20, **schedules}
    model = PPO("MlpPolicy", make_vec_env("CartPole-v1", 8), seed=seed, device="cpu", **settings)
    envs, stop = make_vec_env("CartPole-v1", 10, seed=1000 + 10 * seed), StopTrainingOnRewardThreshold(475)
    evaluation = EvalCallback(envs, callback_on_new_best=stop, n_eval_episodes=10, eval_freq=5000 // 8, verbose=0)
    model.learn(steps, callback=evaluation)
    return {"eval_value": float(evaluation.best_mean_reward), "env_step": model.num_timesteps}


def halfcheetah(steps, seed):
    """SAC with RL Baselines3 Zoo's settings for HalfCheetah, scored by 100 fresh episodes."""
    from stable_baselines3 import SAC
    from stable_baselines3.common.evaluation import evaluate_policy

    model = SAC("MlpPolicy", make_vec_env("HalfCheetah-v5", 1), learning_starts=10_000, seed=seed, device="cpu")
    envs = make_vec_env("HalfCheetah-v5", 10, seed=1000 + 10 * seed)
    return {"return": float(evaluate_policy(model.learn(steps), envs, n_eval_episodes=100)[0])}


def time_gpu_update(steps, seed):
    model = build("sb3", "w3_gpu", steps, seed)
    model.learn(steps)
    start = time.perf_counter()
    model.train(gradient_steps=500, batch_size=256)
    torch.cuda.synchronize()
    return {"update_seconds": (time.perf_counter() - start) / 500}


def measure(library, workload, steps, seed):
    model, stopwatch = build(library, workload, steps, seed), Stopwatch(steps)
    model.learn(steps, callback=stopwatch)
    speed = (model.num_timesteps - stopwatch.mark[1]) / (time.perf_counter() - stopwatch.mark[0])
    returns = [episode["r"] for episode in model.ep_info_buffer][-(5 if workload in ("w3", "w4") else 100) :]
    return {"speed": speed, "return": statistics.fmean(returns), "env_step": model.num_timesteps}


if __name__ == "__main__":
    torch.set_num_threads(1)
    library, workload, numbers = sys.argv[1], sys.argv[2], [int(number) for number in sys.argv[3:]]
    special = {"solve": functools.partial(solve, library), "halfcheetah": halfcheetah, "w3_gpu": time_gpu_update}
    print(json.dumps(special[workload](*numbers) if workload in special else measure(library, workload, *numbers)))
