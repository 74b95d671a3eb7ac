"""A snapshot of a full replay buffer: `python benchmarks/snapshot_cost.py [ROWS] [OBSERVATION_SIZE]`.

A SAC run with prioritised replay is given a buffer that has wrapped round, and takes its snapshots as any run does.
They go under TMPDIR, which should be on the disk that runs use. Linux only: the peak comes from /proc.

`1e6 17` gives HalfCheetah's sizes. The time is the median of five, including the sync to disk. It exits with status 1
if snapshots take 2% of the default interval, or make a second copy of the buffer in memory.
"""

import os
import re
import statistics
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from gymnasium.spaces import Box
from harness import print_machine, print_table, spread
from trials import require

from ding_like.config import load_config
from ding_like.data import DequeBuffer
from ding_like.data.buffer.middleware import PriorityExperienceReplay
from ding_like.framework import Middleware, OnlineRLContext, ding_init, task
from ding_like.framework.snapshot import snapshot_files
from ding_like.policy import SACPolicy
from ding_like.utils import Batch

ACTION_SIZE, EPISODE_STEPS, SAVES = 6, 1000, 5
MOST_TIME, MOST_MEMORY = 0.02, 0.1
"""As shares of the default interval, and of the buffer's size."""


class Holder(Middleware):
    """Does nothing else, so the time from one iteration to the next is the snapshot's."""

    state = ("policy", "buffer", "times")

    def __init__(self, policy: SACPolicy, buffer: DequeBuffer) -> None:
        self.policy, self.buffer, self.times = policy, buffer, list[float]()

    def __call__(self, ctx: OnlineRLContext) -> None:
        self.times.append(time.perf_counter())


def full_buffer(rows: int, obs_size: int) -> DequeBuffer:
    buffer, rng = DequeBuffer(rows), np.random.default_rng(0)
    buffer.use(PriorityExperienceReplay(buffer))
    steps = np.arange(EPISODE_STEPS, dtype=np.int32)
    for episode in range(rows // EPISODE_STEPS + 2):
        obs = rng.random((EPISODE_STEPS + 1, obs_size), np.float32)
        columns = {"obs": obs[:-1], "next_obs": obs[1:], "reward": obs[1:, 0], "episode_step": steps}
        columns |= {"action": rng.random((EPISODE_STEPS, ACTION_SIZE), np.float32)}
        columns |= {"terminated": steps < 0, "truncated": steps == steps[-1]}
        buffer.push(Batch.wrap(columns | {"env_data_id": np.full(EPISODE_STEPS, episode)}))
    return buffer


def resident(field: str) -> int:
    return int(re.findall(rf"{field}:\s+(\d+) kB", Path("/proc/self/status").read_text())[0]) * 1024


def measure(rows: int, obs_size: int, folder: Path) -> tuple[list[float], int, int]:
    """Return the seconds of each snapshot, the most memory that any added, and the buffer's bytes."""
    shapes = (f"policy.model.obs_shape={obs_size}", f"policy.model.action_shape={ACTION_SIZE}")
    cfg = load_config("sac", [*shapes, f"exp_name={folder}", "runtime.snapshot_seconds=0", "runtime.executor=eager"])
    ding_init(cfg)
    policy, buffer = SACPolicy(cfg.policy), full_buffer(rows, obs_size)
    policy.bind(Box(0, 1, (obs_size,)), Box(-1, 1, (ACTION_SIZE,)))
    policy.learn(buffer.draw(256, np.random.default_rng(0)))
    with task.start(ctx=OnlineRLContext()):
        task.use(holder := Holder(policy, buffer))
        before = resident("VmRSS")
        Path("/proc/self/clear_refs").write_text("5")  # Forgets the peak so far.
        task.run(SAVES + 1)
        added = resident("VmHWM") - before
    return np.diff(holder.times).tolist(), added, buffer.nbytes


def plain_write(size: int, path: Path) -> float:
    """Return the seconds that the disk takes for as many bytes."""
    block, start = os.urandom(1 << 20), time.perf_counter()
    with path.open("wb") as file:
        for _ in range(size >> 20):
            file.write(block)
        file.flush()
        os.fsync(file.fileno())
    return time.perf_counter() - start


def main(rows: int, obs_size: int) -> None:
    with tempfile.TemporaryDirectory() as folder:
        seconds, added, held = measure(rows, obs_size, Path(folder, "run"))
        size = snapshot_files(Path(folder, "run"))[-1].stat().st_size
        disk = plain_write(size, Path(folder, "plain"))
    share = statistics.median(seconds) / load_config("sac").runtime.snapshot_seconds
    megabytes = [f"{each / 1e6:,.1f}" for each in (held, size, added)]
    print_table(
        ["Rows", "Buffer, MB", "File, MB", "Added peak, MB", "Snapshot, s", "Plain write, s", "Share of the interval"],
        [[f"{rows:,} of {obs_size}", *megabytes, spread(seconds, 2), f"{disk:.2f}", f"{share:.2%}"]],
    )
    require(size > 0.9 * held, "The snapshot does not hold the buffer.")
    require(added < MOST_MEMORY * held, f"A snapshot added over {MOST_MEMORY:.0%} of the buffer's size to the memory.")
    require(share < MOST_TIME, f"A snapshot takes over {MOST_TIME:.0%} of the default interval.")


if __name__ == "__main__":
    print_machine()
    main(int(float(sys.argv[1])) if sys.argv[1:] else 1_000_000, int(sys.argv[2]) if sys.argv[2:] else 17)
