"""How soon and how often training reaches MountainCar's goal: `python benchmarks/exploration.py [--seeds 0-2]`.

It compares RND with plain DQN on their training episodes. Their final scores can tie, because plain DQN also finds
the goal on some seeds in the end. In version 0.1.0, the median seed reached the goal in 97% of its training episodes
with RND, and in 57% without.
"""

import argparse
import json
import statistics
import tempfile
from pathlib import Path

from harness import print_table
from learning import ding_like, seed_range


def goals(config: str, seed: int) -> tuple[float, float]:
    """Return the share of training episodes that reach the goal, and the env step of the first."""
    with tempfile.TemporaryDirectory() as folder:
        ding_like("train", config, f"seed={seed}", f"exp_name={folder}/run", "runtime.threads=1")
        rows = list(map(json.loads, Path(folder, "run/metrics.jsonl").read_text().splitlines()))
    episodes = [row for row in rows if row["kind"] == "episode"]
    reached = [row["env_step"] for row in episodes if row["episode_return"] > 0]
    return len(reached) / len(episodes), min(reached, default=float("inf"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", default="0-2", help="a range, ends included")
    seeds, rows = seed_range(parser.parse_args().seeds), []
    for config in ("mountaincar_rnd", "mountaincar_dqn"):
        shares, firsts = zip(*(goals(config, seed) for seed in seeds), strict=True)
        each = ", ".join(f"{share:.0%}" for share in shares), ", ".join(f"{first:,.0f}" for first in firsts)
        rows.append([f"`{config}`", f"{statistics.median(shares):.0%}", *each])
    print_table(["Config", "Training episodes at the goal, median", "Seeds from 0", "Env step of the first"], rows)


if __name__ == "__main__":
    main()
