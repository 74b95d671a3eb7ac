"""SAC's return on HalfCheetah-v5, ours beside Stable-Baselines3's: `python benchmarks/halfcheetah.py [--seeds 0-2]`.

Both have the published settings and 100,000 steps, and both are scored by 100 fresh episodes of their last policy.
It needs the `bench` extra, and takes about 40 minutes for each seed.

The target is a median of 95% of Stable-Baselines3's. The seeds differ by more than the two frameworks do: in version
0.1.0, our mean over five seeds was 97% of theirs. With layer norm, our median over three seeds was 91% of theirs, but
Stable-Baselines3 got no such second try. To repeat that, run
`learning.py halfcheetah_sac --set policy.model.norm_type=LN`.
"""

import argparse
import json
import statistics
import subprocess
import sys

from harness import HERE
from learning import seed_range, train_and_score


def baseline_score(seed: int) -> float:
    command = [sys.executable, str(HERE / "runners" / "baselines.py"), "sb3", "halfcheetah", "100000", str(seed)]
    return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout)["return"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", default="0-2", help="a range, ends included")
    print("| Seed | ding_like | Stable-Baselines3 |\n|---|---|---|")
    scores = []
    for seed in seed_range(parser.parse_args().seeds):
        scores.append((train_and_score("halfcheetah_sac", seed, [])[0], baseline_score(seed)))
        print(f"| {seed} | {scores[-1][0]:,.0f} | {scores[-1][1]:,.0f} |", flush=True)
    ours, theirs = map(statistics.median, zip(*scores, strict=True))
    print(f"| Median | {ours:,.0f} ({ours / theirs:.0%}) | {theirs:,.0f} |")


if __name__ == "__main__":
    main()
