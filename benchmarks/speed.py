"""Our pipeline beside its peers, on one core: `python benchmarks/speed.py [w1] [w2] [w3] [--repeats 5]`.

Every contender runs the same envs, networks, batch sizes and updates per step, in interleaved repeats with the
seeds 0, 1, ... Steady speed leaves out the first fifth of a run. Cold runs start with an empty compile cache.
"""

import argparse
import statistics
from collections.abc import Callable

from harness import PEERS, Run, print_machine, print_table, run_ours, run_peer, spread

STEPS = {"w1": 102_400, "w2": 50_000, "w3": 1_200}
DI_ENGINE_SHARE = 8  # It would take minutes for the whole budget, so it runs an eighth.
NAMES = {"sb3": "Stable-Baselines3", "sbx": "SBX", "di_engine": "DI-engine"}


def contenders(workload: str, peers: list[str]) -> dict[str, Callable[..., Run]]:
    def ours(*overrides: str) -> Callable[..., Run]:
        def run(seed: int, *more: str, cold: bool = False) -> Run:
            settings = [f"seed={seed}", f"max_env_step={STEPS[workload]}", *overrides, *more]
            return run_ours(f"bench_{workload}", *settings, cold=cold)

        return run

    def peer(name: str) -> Callable[..., Run]:
        steps = STEPS[workload] // (DI_ENGINE_SHARE if name == "di_engine" else 1)
        return lambda seed, cold=False: run_peer(name, workload, steps, seed, cold=cold)

    entries = {"ding_like": ours()}
    if workload == "w1":
        entries["ding_like, batched env"] = ours("env.env_id=null", "env.type=batched_cartpole")
    entries["ding_like, eager"] = ours("runtime.executor=eager")
    return entries | {NAMES[name]: peer(name) for name in peers if (name, workload) != ("di_engine", "w3")}


def measure(workload: str, peers: list[str], repeats: int, cold: bool) -> tuple[list[list[object]], list[object]]:
    entries = contenders(workload, peers)
    for name in entries.keys() & {"ding_like", "ding_like, batched env"}:
        entries[name](0)  # Fills the compile cache.
    if "sbx" in peers:
        run_peer("sbx", workload, STEPS[workload] // 5, 0)
    runs: dict[str, list[Run]] = {name: [] for name in entries}
    for seed in range(repeats):
        for name, run in entries.items():
            runs[name].append(run(seed))
    speeds = {name: statistics.median(run.facts["speed"] for run in each) for name, each in runs.items()}
    rows: list[list[object]] = [
        [
            workload.upper(),
            name,
            spread(run.facts["speed"] for run in each),
            f"{speeds[name] / speeds[NAMES['sb3']]:.2f}" if "sb3" in peers else "",
            f"{each[0].facts['env_step']:,}",
            spread((run.seconds for run in each), 1),
            spread(run.facts["return"] for run in each),
        ]
        for name, each in runs.items()
    ]
    profile = entries["ding_like"](0, "runtime.profile=true").facts["profile"]
    shares = [f"{profile['parts'].get(part, 0) / profile['seconds']:.0%}" for part in ("envs", "matrix products")]
    compiling = (entries.get(name) if cold else None for name in ("ding_like", NAMES["sbx"]))
    return rows, [workload.upper(), *(f"{run(0, cold=True).seconds:.0f}" if run else "" for run in compiling), *shares]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=list(STEPS))
    parser.add_argument("--peers", nargs="*", default=list(PEERS), choices=list(PEERS))
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--no-cold", action="store_true", help="skip the runs that compile")
    options = parser.parse_args()
    print_machine()
    results = [measure(workload, options.peers, options.repeats, not options.no_cold) for workload in options.workloads]
    header = ["Work", "Framework", "Env steps a second", "Times SB3", "Env steps", "Whole process, s", "Last returns"]
    print_table(header, [row for rows, _ in results for row in rows])
    print_table(
        ["Work", "Whole process, cold, s", "The same for SBX", "Time in envs", "Time in matrix products"],
        [row for _, row in results],
    )


if __name__ == "__main__":
    main()
