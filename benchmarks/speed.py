"""Our pipeline beside its peers, on one core: `python benchmarks/speed.py [w1 w2 w3 w4] [--rows ...] [--repeats 5]`.

Every contender runs the same envs, networks, batch sizes and updates per step, in interleaved repeats with the
seeds 0, 1, ... Steady speed leaves out the first fifth of a run. A cold run starts with an empty compile cache, and
the warm run after it has what that left.

Ours keeps its default logs and NaN checks on. Once compiled, cold and warm runs do the same work, so the gap between
their speeds shows how noisy the machine was. `make bench` runs this and five other timing scripts. Each peer is
installed from PyPI into its own venv. The workloads are the configs `bench_w1` to `bench_w4`.

- The rows `batched` and `rejax` run four times the steps. Rejax has its own env, written in JAX, and RLtools steps
  Gymnasium's. Neither of these peers writes logs.
- DI-engine runs an eighth of the steps, its DQN is always double, and it installs another version of torch.
- The last returns cover the last 100 training episodes, or 5 for Pendulum. W3's run is too short to learn.
- The shares of time come from the row `profile`. Time in envs includes the env manager's checks, and matrix products
  are those of the built-in kernel. W2's and W4's shares are too low, because a profiled run goes through the task
  runner at every iteration, which these two otherwise bypass.
"""

import argparse
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from harness import (
    AGENT,
    COMMAND_LINE,
    Run,
    median_of,
    peer_python,
    print_machine,
    print_table,
    run_ours,
    run_peer,
    spread,
)

STEPS = {"w1": 102_400, "w2": 50_000, "w3": 1_200, "w4": 10_000}


class Row(NamedTuple):
    title: str
    workloads: tuple[str, ...] = tuple(STEPS)
    peer: str | None = None
    overrides: tuple[str, ...] = ()
    cache: str | None = None
    """Rows with the same name here share their compiled code."""
    is_cold: bool = False
    is_whole: bool = True
    """Whether its whole process compares with the others'."""


BATCHED = ("env.env_id=null", "env.type=batched_cartpole")
ROWS = {
    "cold": Row("ding_like, cold", cache="ours", is_cold=True),
    "warm": Row("ding_like", cache="ours"),
    "agent": Row("ding_like, as an agent", ("w1", "w2"), cache="ours"),
    "batched": Row("ding_like, batched env", ("w1",), overrides=BATCHED, cache="batched", is_whole=False),
    "profile": Row("ding_like, profiled", overrides=("runtime.profile=true",), cache="ours", is_whole=False),
    "eager": Row("ding_like, eager", overrides=("runtime.executor=eager",)),
    "sb3": Row("Stable-Baselines3", peer="sb3"),
    "sbx_cold": Row("SBX, cold", peer="sbx", cache="sbx", is_cold=True),
    "sbx": Row("SBX", peer="sbx", cache="sbx"),
    "rejax": Row("Rejax", ("w1", "w2"), "rejax", is_whole=False),
    "rltools": Row("RLtools", ("w3", "w4"), "rltools", is_whole=False),
    "di_engine": Row("DI-engine", ("w1", "w2"), "di_engine"),
}
Runs = dict[str, list[Run]]


def steps_of(workload: str, name: str) -> int:
    """The quickest would be done within a second, and the slowest would take minutes."""
    if name in ("batched", "rejax"):
        return 4 * STEPS[workload]
    is_slow = name == "di_engine" or (workload == "w4" and name in ("eager", "sb3", "sbx_cold", "sbx"))
    return STEPS[workload] // (8 if is_slow else 1)


def measure(workload: str, names: list[str], repeats: int, share: float, caches: Path) -> Runs:
    def run(name: str, seed: int) -> Run:
        row, steps = ROWS[name], int(share * steps_of(workload, name))
        cache = caches / workload / row.cache if row.cache else None
        if cache and row.is_cold:
            shutil.rmtree(cache, ignore_errors=True)
        if row.peer:
            return run_peer(row.peer, workload, steps, seed, cache=cache)
        settings = f"seed={seed}", f"max_env_step={steps}", *row.overrides
        return run_ours(f"bench_{workload}", *settings, cache=cache, program=AGENT if name == "agent" else COMMAND_LINE)

    runs: Runs = {name: [] for name in names if workload in ROWS[name].workloads}
    filled = {ROWS[name].cache for name in runs if ROWS[name].is_cold}
    for name in runs:
        if ROWS[name].is_whole and ROWS[name].cache not in (None, *filled):
            run(name, 0)  # No cold run will fill its cache.
    for seed in range(repeats):
        for name, each in runs.items():
            if name != "profile" or seed == 0:
                each.append(run(name, seed))
    return runs


def speed_rows(workload: str, runs: Runs) -> Iterator[list[object]]:
    sb3 = runs.get("sb3")
    for name, each in runs.items():
        if name == "profile":
            continue
        is_whole = ROWS[name].is_whole
        compares = sb3 and is_whole and steps_of(workload, name) == steps_of(workload, "sb3")
        yield [
            workload.upper(),
            ROWS[name].title,
            spread(run.facts["speed"] for run in each),
            f"{median_of(each, 'speed') / median_of(sb3, 'speed'):.2f}" if sb3 else "",
            f"{each[0].facts['env_step']:,}",
            spread((run.seconds for run in each), 1) if is_whole else "",
            f"{median_of(sb3) / median_of(each):.2f}" if compares else "",
            spread(run.facts["return"] for run in each) if "return" in each[0].facts else "",
        ]


def other_figures(workload: str, runs: Runs) -> Iterator[list[str]]:
    if "cold" in runs and "warm" in runs:
        extra = [cold.seconds - warm.seconds for cold, warm in zip(runs["cold"], runs["warm"], strict=True)]
        yield ["Seconds more when cold", spread(extra, 1)]
    if "agent" in runs and "warm" in runs:
        pairs = list(zip(runs["agent"], runs["warm"], strict=True))
        yield [
            "An agent's speed over the command's",
            spread((a.facts["speed"] / b.facts["speed"] for a, b in pairs), 2),
        ]
        yield ["The same for the whole process", spread((b.seconds / a.seconds for a, b in pairs), 2)]
    for ours, peer in (("batched" if workload == "w1" else "warm", "rejax"), ("warm", "rltools")):
        if ours in runs and peer in runs:
            ratio = median_of(runs[ours], "speed") / median_of(runs[peer], "speed")
            yield [f"Speed of {ROWS[ours].title} over {ROWS[peer].title}", f"{ratio:.2f}"]
    for profile in (run.facts["profile"] for run in runs.get("profile", ())):
        for part in ("envs", "matrix products"):
            yield [f"Time in {part}", f"{profile['parts'].get(part, 0) / profile['seconds']:.0%}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=list(STEPS))
    parser.add_argument("--rows", nargs="+", default=list(ROWS), choices=list(ROWS))
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--share", type=float, default=1, help="multiplies the env steps of every run")
    options = parser.parse_args()
    if unknown := set(options.workloads) - STEPS.keys():
        parser.error(f"There is no workload {min(unknown)}. Choose from {', '.join(STEPS)}.")
    names, figures = [name for name in ROWS if name in options.rows], []
    for peer in filter(None, (ROWS[name].peer for name in names)):
        peer_python(peer)  # Before anything is timed.

    def rows(caches: Path) -> Iterator[list[object]]:
        for workload in options.workloads:
            runs = measure(workload, names, options.repeats, options.share, caches)
            figures.extend([workload.upper(), *figure] for figure in other_figures(workload, runs))
            yield from speed_rows(workload, runs)

    print_machine()
    speed, whole = ["Env steps a second", "Times SB3"], ["Env steps", "Whole process, s", "Times faster than SB3"]
    with tempfile.TemporaryDirectory() as caches:
        print_table(["Work", "Framework", *speed, *whole, "Last returns"], rows(Path(caches)))
    if figures:
        print_table(["Work", "Figure", "Value"], figures)


if __name__ == "__main__":
    main()
