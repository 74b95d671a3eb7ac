"""Times our subprocess manager beside Stable-Baselines3's SubprocVecEnv, on the same envs and actions.

python benchmarks/subprocess_envs.py [--env HalfCheetah-v5] [--envs 8] [--workers N] [--steps 1000] [--repeats 9]

No policy acts, and the managers take turns. With 2 cores, steps as short as HalfCheetah's are quicker still in one
process.
"""

import argparse
import os
import statistics
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack, chdir, closing
from functools import partial
from typing import Any

import gymnasium
import numpy as np
from stable_baselines3.common.vec_env import SubprocVecEnv

from ding_like.envs import BaseEnvManagerV2, SubprocessEnvManagerV2

PEER = "SB3 `SubprocVecEnv`"
Contestant = tuple[Callable[[np.ndarray], Any], list[np.ndarray]]


def start(args: argparse.Namespace, cleanup: ExitStack) -> dict[str, Contestant]:
    """Return each manager's step function, with the actions on the scale that it takes."""
    env_fns = [partial(gymnasium.make, args.env, disable_env_checker=True)] * args.envs
    # SB3's workers come first, so that they inherit nothing of ours.
    peer = cleanup.enter_context(closing(SubprocVecEnv(env_fns, start_method="fork")))
    peer.seed(0)
    peer.reset()
    ours = {
        "`SubprocessEnvManagerV2`": SubprocessEnvManagerV2(env_fns, {"workers": args.workers}),
        "`BaseEnvManagerV2`, one process": BaseEnvManagerV2(env_fns),
    }
    for manager in ours.values():
        cleanup.enter_context(closing(manager))
        manager.seed(0)
        manager.launch()
    layout, rng = manager.action_layout, np.random.default_rng(0)
    actions = [layout.sample(rng, args.envs) for _ in range(args.steps)]
    contestants: dict[str, Contestant] = {PEER: (peer.step, [layout.scale(batch) for batch in actions])}
    return contestants | {name: (manager.advance, actions) for name, manager in ours.items()}


def speed(step: Callable[[np.ndarray], Any], actions: list[np.ndarray]) -> float:
    began = time.perf_counter()
    for batch in actions:
        step(batch)
    return len(actions) * len(actions[0]) / (time.perf_counter() - began)


def measure(contestants: dict[str, Contestant], repeats: int) -> dict[str, list[float]]:
    """Take turns, so that a change in the machine's load falls on all alike. The first round only warms up."""
    rounds = [{name: speed(*contestant) for name, contestant in contestants.items()} for _ in range(repeats + 1)]
    return {name: [speeds[name] for speeds in rounds[1:]] for name in contestants}


def table(speeds: dict[str, list[float]]) -> str:
    lines = ["| Manager | Env steps a second, median | Range | Times SB3, median | Range |", "|---|---|---|---|---|"]
    for name, own in speeds.items():
        ratios = [ours / theirs for ours, theirs in zip(own, speeds[PEER], strict=True)]
        lines.append(
            f"| {name} | {statistics.median(own):,.0f} | {min(own):,.0f} to {max(own):,.0f} "
            f"| {statistics.median(ratios):.2f} | {min(ratios):.2f} to {max(ratios):.2f} |"
        )
    return "\n".join(lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--env", default="HalfCheetah-v5")
    parser.add_argument("--envs", type=int, default=8)
    parser.add_argument("--workers", type=int, help="ours; the usable cores if left out")
    parser.add_argument("--steps", type=int, default=1000, help="of all envs together, in each repeat")
    parser.add_argument("--repeats", type=int, default=9)
    args = parser.parse_args()
    # MuJoCo writes MUJOCO_LOG.TXT into the working directory.
    with tempfile.TemporaryDirectory() as folder, chdir(folder), ExitStack() as cleanup:
        speeds = measure(start(args, cleanup), args.repeats)
    print(f"{args.envs} x {args.env} on {os.cpu_count()} cores, {args.repeats} repeats of {args.steps} steps\n")
    print(table(speeds))


if __name__ == "__main__":
    main()
