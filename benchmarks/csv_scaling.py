"""Time and peak memory of reading a CSV log of 16 columns, as it grows.

python benchmarks/csv_scaling.py [--rows 1000000 10000000] [--repeats 3] [--interleaved] [--memory-map]

It runs on one core. Memory is the peak above what the process holds after its imports.
"""

import argparse
import json
import statistics
import sys
import tempfile
import time
from pathlib import Path

from harness import print_machine, print_table, spread, timed

EPISODE_STEPS, EPISODES_AT_ONCE, OBSERVED, ACTED = 500, 100, 9, 2
MOST_MEMORY = 3.0
"""Peak memory above that after import, in sizes of the dataset's arrays."""
MOST_SLOWDOWN = 1.25
"""Seconds for each row of the largest file, against the smallest."""


def write_log(path: str, rows: int, interleaved: bool) -> None:
    import numpy as np
    import pyarrow as pa
    from pyarrow import csv

    rng, block = np.random.default_rng(0), EPISODE_STEPS * EPISODES_AT_ONCE
    names = [*(f"obs_{index}" for index in range(OBSERVED)), *(f"action_{index}" for index in range(ACTED)), "reward"]
    with Path(path).open("wb") as file:
        for start in range(0, rows, block):
            row = np.arange(min(block, rows - start))
            episode, step = divmod(row, EPISODES_AT_ONCE)[::-1] if interleaved else divmod(row, EPISODE_STEPS)
            columns = {"episode": episode + start // EPISODE_STEPS, "step": step}
            columns |= {name: rng.standard_normal(len(row), np.float32) for name in names}
            last = step == EPISODE_STEPS - 1
            columns |= {"terminated": last & (episode % 2 == 0), "truncated": last & (episode % 2 == 1)}
            csv.write_csv(pa.table(columns), file, csv.WriteOptions(include_header=not start))


def megabytes(field: str) -> float:
    line = next(line for line in Path("/proc/self/status").read_text().splitlines() if line.startswith(field))
    return int(line.split()[1]) * 1024 / 1e6


def read_log(path: str, memory_map: bool) -> None:
    """The time and the memory include importing pyarrow, which the reader does at first use."""
    from ding_like.data import load_dataset

    before, start = megabytes("VmRSS"), time.perf_counter()
    dataset = load_dataset(path, memory_map=memory_map)
    facts = {"seconds": time.perf_counter() - start, "peak": megabytes("VmHWM") - before}
    print(json.dumps(facts | {"arrays": sum(column.nbytes for column in dataset.columns.values()) / 1e6}))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[1_000_000, 10_000_000])
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--interleaved", action="store_true", help="mix the rows of 100 episodes at a time")
    parser.add_argument("--memory-map", action="store_true", help="the peak then counts pages that can be dropped")
    parser.add_argument("--write", help=argparse.SUPPRESS)
    parser.add_argument("--read", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.write:
        return write_log(options.write, options.rows[0], options.interleaved)
    if options.read:
        return read_log(options.read, options.memory_map)
    print_machine()
    command, table, paces, ratios = [sys.executable, str(Path(__file__).resolve()), *sys.argv[1:]], [], [], []
    for rows in sorted(options.rows):
        with tempfile.TemporaryDirectory() as folder:
            timed([*command, "--write", "log.csv", "--rows", str(rows)], folder)
            size = Path(folder, "log.csv").stat().st_size / 1e6
            runs = [timed([*command, "--read", "log.csv"], folder).facts for _ in range(options.repeats)]
        seconds, peak, arrays = [run["seconds"] for run in runs], max(run["peak"] for run in runs), runs[0]["arrays"]
        paces.append(statistics.median(seconds) / rows * 1e6)
        ratios.append(peak / arrays)
        figures = [spread(seconds, 2), f"{paces[-1]:.2f}", f"{arrays:,.0f}", f"{peak:,.0f}", f"{ratios[-1]:.2f}"]
        table.append([f"{rows:,}", f"{size:,.0f}", *figures])
    print_table(["Rows", "File, MB", "Seconds", "For 1M rows", "Arrays, MB", "Peak, MB", "Peak / arrays"], table)
    print(f"Time grows linearly: {'yes' if paces[-1] <= MOST_SLOWDOWN * paces[0] else 'NO'}")
    print(f"Peak memory under {MOST_MEMORY:g} times the arrays: {'yes' if max(ratios) < MOST_MEMORY else 'NO'}")


if __name__ == "__main__":
    main()
