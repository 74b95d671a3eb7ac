"""The data and the scoring that the offline benchmarks share. What is made here is kept under build/offline."""

import functools
import os
import shutil
from collections.abc import Callable
from pathlib import Path

import filelock
import numpy as np
from harness import HERE

from ding_like import load_policy
from ding_like.config import load_config
from ding_like.data import Dataset, offline_data_save_type
from ding_like.envs import BatchedEnvManager
from ding_like.policy.memory import with_memory
from ding_like.recipes import train
from ding_like.rollout import evaluate, roll_out
from ding_like.utils import Batch
from ding_like.utils.streams import random_stream
from dizoo.classic_control import BatchedCartPole, BatchedPendulum

FOLDER = Path(os.environ.get("DING_LIKE_BENCH_DATA") or HERE.parent / "build" / "offline")
DATA_SEED = 100
"""Of the SAC run behind the datasets, which all seeds of a benchmark share."""
SAC = (
    *("max_env_step=null", "policy.model.actor_head_hidden_size=64", "policy.model.critic_head_hidden_size=64"),
    *("env.n_evaluator_episode=0", "runtime.threads=1", "runtime.executor=compiled", "runtime.progress=false"),
)


def kept(path: Path, make: Callable[[Path], object]) -> Path:
    """Make a file or a folder once, even if several benchmarks ask at the same time."""
    FOLDER.mkdir(parents=True, exist_ok=True)
    with filelock.FileLock(f"{path}.lock"):
        if not (done := Path(f"{path}.done")).exists():
            shutil.rmtree(path, ignore_errors=True)
            make(path)
            done.touch()
    return path


def sac_checkpoints(seed: int, updates: int = 8000, count: int = 8) -> list[Path]:
    """Return evenly spaced checkpoints of `pendulum_sac` with 64x64 networks."""

    def run(folder: Path) -> None:
        saver = {"use": "ding_like.framework.middleware:CkptSaver", "args": {"save_dir": str(folder / "each")}}
        saver["args"] |= {"train_freq": updates // count, "save_finish": False}
        cfg = load_config("pendulum_sac", [*SAC, f"seed={seed}", f"max_train_iter={updates}"])
        train(load_config(cfg | {"exp_name": str(folder), "middleware": [saver]}))

    folder = kept(FOLDER / f"sac_{seed}_{updates}_{count}", run) / "each" / "ckpt"
    return [folder / f"iteration_{updates // count * number}.pth.tar" for number in range(1, count + 1)]


def returns_of(act: Callable[..., dict], env: BatchedEnvManager, seed: int) -> np.ndarray:
    env.seed(seed)
    return evaluate(env, act, env.env_num, 1000, seed).returns


def episode_returns(checkpoint: Path, episodes: int = 1000, seed: int = 0) -> np.ndarray:
    """Play a checkpoint in `dizoo`'s batched Pendulum or CartPole, which the tests hold to Gymnasium's."""
    policy = load_policy(checkpoint).policy
    env = BatchedEnvManager(BatchedCartPole() if policy.actions.counts else BatchedPendulum(), episodes)
    policy.bind(env.observation_space, env.action_space)
    return returns_of(with_memory(policy, env, policy.exploit), env, seed)


def true_return(checkpoint: Path, episodes: int = 1000, seed: int = 0) -> float:
    return float(episode_returns(checkpoint, episodes, seed).mean())


def _write(path: Path, parts: list[tuple[Callable[..., dict], int]]) -> None:
    """Record some whole episodes of each actor."""
    batches = []
    for number, (act, episodes) in enumerate(parts):
        env = BatchedEnvManager(BatchedPendulum(), episodes)
        env.seed(DATA_SEED + number)
        env.launch()
        batch = roll_out(env, act, env.max_episode_steps, ("action",)).batch
        batch.arrays["action"] = env.action_layout.scale(batch.arrays["action"])
        batch.arrays["env_data_id"] += 10_000 * number
        batches.append(batch)
    offline_data_save_type(
        Dataset.from_columns(Batch.concatenate(batches), env.observation_space, env.action_space), path
    )


def _data_run() -> list[Path]:
    return sac_checkpoints(DATA_SEED, 16_000, 64)


def mixed_pendulum() -> Path:
    """50,000 steps: 200 episodes of uniform actions, and 50 of a trained SAC's deterministic ones."""

    def make(path: Path) -> None:
        expert = load_policy(_data_run()[-1]).policy
        at_random = functools.partial(expert.act_at_random, rng=random_stream(DATA_SEED, "benchmark", "actions"))
        _write(path, [(at_random, 200), (expert.exploit, 50)])

    return kept(FOLDER / "mixed_demos.hdf5", make)


def half_trained_pendulum() -> Path:
    """5,000 sampled steps of the first checkpoint whose return is half-way from the run's first to its last."""

    def make(path: Path) -> None:
        returns = {checkpoint: true_return(checkpoint, 100) for checkpoint in _data_run()}
        first, *_, last = returns.values()
        policy = load_policy(next(each for each in returns if returns[each] >= (first + last) / 2)).policy
        policy.configure(DATA_SEED, policy.executor, None)
        _write(path, [(policy.explore, 25)])

    return kept(FOLDER / "half_trained_demos.hdf5", make)
