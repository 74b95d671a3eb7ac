"""The memory of a full replay buffer of stacked Atari frames: `python benchmarks/replay_memory.py [ROWS]`.

It is a hard case: every frame is noise, and each episode of 100 steps opens with four frames that are new.
"""

import sys
import time

import numpy as np
import psutil
from harness import print_machine, print_table

from ding_like.data import DequeBuffer
from ding_like.data.buffer.middleware import PriorityExperienceReplay
from ding_like.utils import Batch

ENVS, EPISODE_STEPS, SIDE, BATCH, DRAWS = 8, 100, 84, 32, 1000


def fill(buffer: DequeBuffer) -> float:
    """Return the seconds spent in `push`."""
    rng, seconds = np.random.default_rng(0), 0.0

    def frames(count: int) -> np.ndarray:
        words = rng.bit_generator.random_raw(ENVS * count * SIDE * SIDE // 8)
        return words.view(np.uint8).reshape(ENVS, count, SIDE, SIDE)

    for turn in range(-(-buffer.size // ENVS)):
        episode, step = divmod(turn, EPISODE_STEPS)
        if not step:
            obs = frames(4)
        next_obs = np.concatenate([obs[:, 1:], frames(1)], 1)
        rows = {
            "obs": obs,
            "next_obs": next_obs,
            "action": np.zeros(ENVS, np.int64),
            "reward": np.zeros(ENVS, np.float32),
            "terminated": np.full(ENVS, step == EPISODE_STEPS - 1),
            "truncated": np.zeros(ENVS, bool),
            "env_data_id": episode * ENVS + np.arange(ENVS),
            "episode_step": np.full(ENVS, step, np.int32),
            "collect_train_iter": np.zeros(ENVS, np.int64),
        }
        start = time.process_time()
        buffer.push(Batch.wrap(rows))
        seconds += time.process_time() - start
        obs = next_obs
    return seconds


def main(rows: int) -> None:
    process, rng = psutil.Process(), np.random.default_rng(0)
    before = process.memory_info().rss
    buffer = DequeBuffer(rows)
    buffer.use(PriorityExperienceReplay(buffer))
    pushing = fill(buffer)
    start = time.process_time()
    for _ in range(DRAWS):
        buffer.draw(BATCH, rng, nstep=3)
    drawing, after = time.process_time() - start, process.memory_info().rss
    sizes = [f"{size / 1e9:.3f}" for size in (after - before, after, buffer.nbytes)]
    print_table(
        ["Rows", "Resident growth, GB", "Whole process, GB", "nbytes, GB", "Push, us a row", f"Draw of {BATCH}, us"],
        [[f"{rows:,}", *sizes, f"{pushing / rows * 1e6:.0f}", f"{drawing / DRAWS * 1e6:.0f}"]],
    )


if __name__ == "__main__":
    print_machine()
    main(int(float(sys.argv[1])) if sys.argv[1:] else 1_000_000)
