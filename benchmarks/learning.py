"""Returns of the tuned configs: `python benchmarks/learning.py [CONFIG]... [--seeds 0-4] [--set KEY=VALUE]...`

Each seed is trained and scored through the command line. A score is the mean of 100 fresh episodes of the best
checkpoint, and a config's figure is the median over the seeds. Exits non-zero if a target is missed.

The episodes use deterministic actions. `TARGETS` holds the targets, and `make results` runs every config. Any tuning
used seeds from 10 up. The env steps are the most that a seed took, since some configs stop at a perfect evaluation.
On BitFlip and MountainCar, a return is the share of episodes that reach the goal.

A baseline has the budget of the config that it is compared with, and got no tuning of its own. Neither MinAtar config
was tuned. The script does not check these comparisons' targets:

- The `hidden_velocity_*` configs score under 100 without memory, which is `--set policy.model.lstm_type=null`.
- `bitflip_dqn` scores under 0.1.
- `mountaincar_dqn` scores below `mountaincar_rnd`. This is not met, as their medians tie: see `exploration.py`.
- `minatar_breakout_rainbow` scores 1.2 times as much as `minatar_breakout_dqn`.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from ding_like.tools.experiments.seed_list import seed_range

TARGETS = {"cartpole_ppo": 500, "cartpole_dqn": 495, "acrobot_dqn": -82, "pendulum_sac": -160, "lunarlander_ppo": 250}
TARGETS |= {f"cartpole_{name}": 475 for name in ("a2c", "c51", "discrete_sac", "iqn", "qrdqn", "rainbow")}
TARGETS |= {f"cartpole_{name}": 475 for name in ("impala", "r2d2", "recurrent_ppo")}
TARGETS |= {"hidden_velocity_cartpole_r2d2": 400, "hidden_velocity_cartpole_recurrent_ppo": 400}
TARGETS |= {"pendulum_ddpg": -165, "pendulum_td3": -165, "bitflip_her": 0.9, "mountaincar_rnd": 0.8, "hopper_ppo": 2400}
# These are judged beside one another, or are the baselines of those above.
WITHOUT_TARGET = ("bitflip_dqn", "mountaincar_dqn", "minatar_breakout_dqn", "minatar_breakout_rainbow")


def ding_like(*arguments: str) -> str:
    return subprocess.run(
        [sys.executable, "-m", "ding_like", *arguments], check=True, stdout=subprocess.PIPE, text=True
    ).stdout


def train_and_score(config: str, seed: int, overrides: list[str]) -> tuple[float, int]:
    with tempfile.TemporaryDirectory() as folder:
        run = Path(folder, "run")
        ding_like("train", config, f"seed={seed}", f"exp_name={run}", "runtime.threads=1", *overrides)
        # Each seed gets its own episodes, so that the median does not rest on one draw of starting states.
        score = json.loads(ding_like("eval", str(run), "--episodes", "100", "--seed", str(seed), "--json"))
        return score["return_mean"], json.loads((run / "result.json").read_text())["env_step"]


def shown(score: float) -> str:
    return f"{score:,.{2 if abs(score) <= 1 else 1}f}"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("configs", nargs="*", default=[*TARGETS, *WITHOUT_TARGET])
    parser.add_argument("--seeds", default="0-4", help="a range, ends included")
    parser.add_argument("--set", action="append", default=[], dest="overrides", metavar="KEY=VALUE")
    parser.add_argument("--jobs", type=int, default=2, help="runs at a time")
    options = parser.parse_args()
    seeds, missed = seed_range(options.seeds), False
    print(f"| Config | Env steps | Median return | Target | Seeds {options.seeds} |\n|---|---|---|---|---|")
    with ThreadPoolExecutor(options.jobs) as pool:
        runs = {
            name: [pool.submit(train_and_score, name, seed, options.overrides) for seed in seeds]
            for name in options.configs
        }
        for name, futures in runs.items():
            scores, steps = zip(*(future.result() for future in futures), strict=True)
            median, each = statistics.median(scores), ", ".join(map(shown, scores))
            missed |= median < TARGETS.get(name, median)
            print(f"| `{name}` | {max(steps):,} | {shown(median)} | {TARGETS.get(name, '')} | {each} |", flush=True)
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
