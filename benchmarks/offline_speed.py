"""Updates a second of TD3+BC and IQL beside d3rlpy's: `python benchmarks/offline_speed.py [--repeats 3]`.

Both sides draw batches of 256 from the mixed Pendulum data for 256x256 networks, on one core, turn by turn.
"""

import argparse
import json
import statistics
import sys
import tempfile
from pathlib import Path

from harness import WARM_SHARE, print_machine, print_table, spread, timed
from offline import run_d3rlpy
from offline_data import mixed_pendulum

UPDATES = 2000


def our_speed(name: str, settings: list[str]) -> float:
    with tempfile.TemporaryDirectory() as folder:
        timed([sys.executable, "-m", "ding_like", "train", name, "exp_name=run", *settings], folder)
        rows = list(map(json.loads, Path(folder, "run/metrics.jsonl").read_text().splitlines()))
    first, last = rows[int(WARM_SHARE * len(rows))], rows[-1]
    return (last["train_iter"] - first["train_iter"]) / (last["time"] - first["time"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=3)
    repeats, rows = parser.parse_args().repeats, []
    settings = [f"data.path={mixed_pendulum()}", f"max_train_iter={UPDATES}", "ope.method=none", "runtime.threads=1"]
    print_machine()
    for name in ("td3_bc", "iql"):
        speeds: dict[str, list[float]] = {"compiled": [], "eager": [], "d3rlpy": []}
        for _ in range(repeats):
            for executor in ("compiled", "eager"):
                speeds[executor].append(our_speed(name, [*settings, f"runtime.executor={executor}"]))
            with tempfile.TemporaryDirectory() as folder:
                speeds["d3rlpy"].append(run_d3rlpy(name, settings, folder).facts["speed"])
        ratio = statistics.median(speeds["compiled"]) / statistics.median(speeds["d3rlpy"])
        rows.append([f"`{name}`", *map(spread, speeds.values()), f"{ratio:.2f}"])
    print_table(["Algorithm", "Compiled", "Eager", "d3rlpy", "Compiled over d3rlpy"], rows)


if __name__ == "__main__":
    main()
