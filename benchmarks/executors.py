"""Compiled against eager where compiling gains least, on one core: `python benchmarks/executors.py [--other PATH]`.

The workloads have convolutions, a recurrent network and large products. With `--other`, the executors of that
checkout take their turns too, under this same Python. Speeds are env steps a second, without the first fifth of a run.

The published figures are from one run each. A checkout of version 0.1.0 compiles with Inductor.
"""

import argparse
from collections.abc import Iterator
from pathlib import Path

from harness import HERE, Run, median_of, print_machine, print_table, run_ours, spread

WIDE = [f"policy.model.{part}_head_hidden_size=512" for part in ("actor", "critic")]
WORKLOADS = {
    # A title, the env steps before the first update and after it, and the config.
    "minatar": ("MinAtar DQN", 5_000, 6_000, ["minatar_breakout_dqn"]),
    "r2d2": ("R2D2", 1_000, 40_000, ["cartpole_r2d2", "env.stop_value=1e10"]),
    "sac512": ("SAC, 512x512", 256, 305, ["bench_w3", *WIDE]),
}
TITLES = {"compiled": "Compiled", "eager": "Eager", "other_compiled": "Other, compiled", "other_eager": "Other, eager"}


def run(workload: str, name: str, seed: int, options: argparse.Namespace) -> Run:
    _, warm_up, steps, config = WORKLOADS[workload]
    settings = [f"seed={seed}", f"max_env_step={warm_up + int(options.share * steps)}", "env.n_evaluator_episode=0"]
    settings += ["runtime.threads=1", f"runtime.executor={name.removeprefix('other_')}"]
    checkout, cache = (options.other, options.other_cache) if name.startswith("other_") else (HERE.parent, None)
    return run_ours(*config, *settings, checkout=checkout, cache=cache)


def rows(names: list[str], options: argparse.Namespace) -> Iterator[list[str]]:
    for workload in options.workloads:
        turns = [[run(workload, name, seed, options) for name in names] for seed in range(options.repeats)]
        runs = dict(zip(names, zip(*turns, strict=True), strict=True))
        speeds = {name: median_of(each, "speed") for name, each in runs.items()}
        best_other = max((speed for name, speed in speeds.items() if name.startswith("other_")), default=None)
        yield [
            WORKLOADS[workload][0],
            *(
                spread((one.facts["speed"] for one in each), 1 if speeds[name] < 100 else 0)
                for name, each in runs.items()
            ),
            *(f"{speeds['compiled'] / rival:.2f}" if rival else "" for rival in (speeds.get("eager"), best_other)),
        ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=list(WORKLOADS))
    parser.add_argument("--rows", nargs="+", default=list(TITLES), choices=list(TITLES), help="beside compiled")
    parser.add_argument("--other", type=lambda text: Path(text).resolve(), help="another checkout, such as a release")
    parser.add_argument("--other-cache", type=lambda text: Path(text).resolve(), help="its cache of compiled code")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--share", type=float, default=1, help="multiplies the env steps after the first update")
    options = parser.parse_args()
    if unknown := set(options.workloads) - WORKLOADS.keys():
        parser.error(f"There is no workload {min(unknown)}. Choose from {', '.join(WORKLOADS)}.")
    if options.other and not (options.other / "ding_like" / "__init__.py").is_file():
        parser.error(f"{options.other} is not a checkout of ding_like.")
    names = [name for name in TITLES if name in ("compiled", *options.rows) and (options.other or "other" not in name)]
    print_machine()
    header = ["Work", *(TITLES[name] for name in names), "Times eager", "Times the other's best"]
    print_table(header, rows(names, options))


if __name__ == "__main__":
    main()
