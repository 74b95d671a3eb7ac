"""Runs on Ray: `python benchmarks/distributed.py [scaling] [rllib] [learning] [repeat] [kills] [saturation]`.

All of it runs on this machine, in a network namespace with loopback alone where the system allows that. The slow env
is CartPole with a wait of 5 ms in each step, and each collector has one of it. The published speeds are from
`--repeats 2`.

- `scaling` runs W1 and W2 on the slow env. The target is 85% of linear scaling at 8 collectors.
- `rllib` runs W1 on the slow env with 4 collectors, beside RLlib.
- `learning` counts the env steps until an evaluation of plain CartPole reaches 475, on the eager executor and three
  seeds. The target for 2 collectors is at most 1.5 times the steps of one process, which PPO only just meets.
- `repeat` trains each of those configs twice with 2 collectors, and compares the final weights bit for bit.
- `kills` sends SIGKILL to 10 collectors at random times, in one run of W2 with 4 collectors. The learner must receive
  as many distinct transitions as the run has env steps.
- `saturation` measures the learner's CPU time, in one run each with 2 collectors and the config's own envs.

Extrapolating `saturation` to collectors of 200 steps a second gives these estimates. None was run at that scale.

| Work | Collectors that fill the learner | Its load at 100 collectors | MB a second received at 100 |
|---|---|---|---|
| Small PPO, 512 steps from each collector | 345 | 29% | 1.7 |
| Small DQN, 8 steps in a rollout | 22 | 440% | 2.8 |
| The same with 256 steps and 32 updates | 108 | 92% | 1.4 |
| DQN on Pong, learning on a CPU core | Under 1 | 31,000% | 1,100 |

Load and bytes grow in proportion to the collectors. On-policy collectors wait for the learner, so a load of 29% leaves
them 78% of their speed. If updates were free, the exchange alone would allow 1,250 collectors for that PPO, 570 for the
second DQN and 3 for Pong. Pong's frames would fill a 10 Gbit link at 110 collectors.
"""

import argparse
import json
import os
import random
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from harness import HERE, WARM_SHARE, peer_python, print_machine, print_table, spread, timed
from loopback import isolation

CORES = len(os.sched_getaffinity(0))
VARIABLES = {"PYTHONPATH": os.pathsep.join([str(HERE), str(HERE / "runners"), os.environ.get("PYTHONPATH", "")])}
SLOW = ("env.env_id=slow_env:SlowCartPole", "env.collector_env_num=1", "env.n_evaluator_episode=0")
STEPS_A_SECOND = 200
WORKS = {"PPO": "bench_w1", "DQN": "bench_w2"}


def with_probes(*names: str) -> str:
    return "middleware=" + json.dumps([{"use": f"probes:{name}", "after": "collector"} for name in names])


def command(config: str, collectors: int, *settings: str) -> list[str]:
    train = [sys.executable, "-m", "ding_like", "train", config, "exp_name=run", f"runtime.collectors={collectors}"]
    return [*isolation(), *train, *settings]


@contextmanager
def trained(config: str, collectors: int, *settings: str) -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as folder:
        timed(command(config, collectors, *settings), folder, CORES, VARIABLES)
        yield Path(folder)


def clocks(config: str, collectors: int, *settings: str) -> dict[str, float]:
    """Return figures of the steady part of a run. The CPU seconds are the learner's, for one env step."""
    with trained(config, collectors, *settings, with_probes("Stopwatch")) as folder:
        facts = json.loads((folder / "clocks.json").read_text())
    rows = facts.pop("rows")
    rows = rows[max(1, int(WARM_SHARE * len(rows))) :]
    steps, seconds, cpu = (rows[-1][column] - rows[0][column] for column in range(3))
    learning = sum(row[3] for row in rows[:-1])
    return facts | {"speed": steps / seconds, "learning": learning / steps, "exchange": (cpu - learning) / steps}


def slow_speed(config: str, collectors: int, *settings: str) -> float:
    steps = max(4096, 2048 * collectors) if config == "bench_w1" else 1000 + 1500 * max(collectors, 1)
    return clocks(config, collectors, *SLOW, f"max_env_step={steps}", *settings)["speed"]


def scaling(options: argparse.Namespace) -> None:
    rows = []
    for name, config in WORKS.items():
        speeds: dict[int, list[float]] = {count: [] for count in (1, 2, 4, 8)}
        for seed in range(options.repeats):
            for count, own in speeds.items():
                own.append(slow_speed(config, count, f"seed={seed}"))
        one = statistics.median(speeds[1])
        rows += [[name, n, spread(own), f"{statistics.median(own) / (n * one):.0%}"] for n, own in speeds.items()]
    print_table(["Work", "Collectors", "Env steps a second", "Share of linear"], rows)


def rllib(options: argparse.Namespace) -> None:
    runner = [*isolation(), peer_python("rllib"), str(HERE / "runners" / "rllib_runner.py"), "4", "8"]
    ours, theirs = [], []
    for seed in range(options.repeats):
        ours.append(slow_speed("bench_w1", 4, f"seed={seed}"))
        with tempfile.TemporaryDirectory() as folder:
            theirs.append(timed(runner, folder, CORES).facts["speed"])
    print_table(["Framework", "Env steps a second"], [["ding_like", spread(ours)], ["RLlib", spread(theirs)]])


def learning(_: argparse.Namespace) -> None:
    """A remote evaluation is read a period late, so the run stops later than the step that it scored."""
    rows = []
    for config, period in (("cartpole_ppo", 100), ("cartpole_dqn", 1000)):
        medians = []
        for collectors in (0, 2):
            reached = []
            for seed in range(3):
                settings = f"seed={seed}", "env.stop_value=475", f"policy.eval.evaluator.eval_freq={period}"
                with trained(config, collectors, *settings, "runtime.executor=eager") as folder:
                    logged = list(map(json.loads, (folder / "run/metrics.jsonl").read_text().splitlines()))
                solved = (row["env_step"] for row in logged if row.get("episode_return_mean", 0) >= 475)
                reached.append(min(solved, default=float("inf")))
            medians.append(statistics.median(reached))
            steps = ", ".join(f"{each:,.0f}" for each in reached)
            rows.append([f"`{config}`", collectors, f"{medians[-1]:,.0f}", f"{medians[-1] / medians[0]:.2f}", steps])
    print_table(["Config", "Collectors", "Median env steps to 475", "Times one process", "Seeds from 0"], rows)


def repeat(_: argparse.Namespace) -> None:
    import torch

    from ding_like import load_policy

    rows = []
    for config in ("cartpole_ppo", "cartpole_dqn"):
        weights = []
        for _turn in range(2):
            with trained(config, 2, "max_env_step=10000") as folder:
                weights.append(list(load_policy(folder / "run/ckpt/final.pth.tar").policy.model.parameters()))
        rows.append([f"`{config}`", all(map(torch.equal, *weights))])
    print_table(["10,000 steps with 2 collectors, twice", "The same bits"], rows)


def kills(_: argparse.Namespace) -> None:
    rng, killed = random.Random(0), set[Path]()
    with tempfile.TemporaryDirectory() as name:
        folder, settings = Path(name), ("max_env_step=30000", "runtime.snapshot_seconds=5")
        train = command("bench_w2", 4, *SLOW, *settings, "runtime.progress=false", with_probes("Announce", "Ledger"))
        process = subprocess.Popen(train, cwd=folder, env=os.environ | VARIABLES)
        while len(killed) < 10 and process.poll() is None:
            time.sleep(rng.uniform(0, 8))
            if working := sorted(set(folder.glob("*.pid")) - killed):
                killed.add(victim := rng.choice(working))
                os.kill(int(victim.name.split(".")[1]), signal.SIGKILL)
        if process.wait():
            raise SystemExit("The run did not finish.")
        ledger, result = (json.loads((folder / file).read_text()) for file in ("ledger.json", "run/result.json"))
    ids, observations = {(episode, step) for episode, step, _ in ledger}, {tuple(obs) for *_, obs in ledger}
    header = ["Killed", "Stopped by", "Env steps counted", "Transitions taken", "Distinct ids", "Distinct observations"]
    counts = (result["env_step"], len(ledger), len(ids), len(observations))
    print_table(header, [[len(killed), result["stop_reason"], *(f"{count:,}" for count in counts)]])
    if len(set(counts)) > 1 or len(killed) < 10:
        raise SystemExit("The counts differ, or the run ended before the tenth kill.")


def saturation(_: argparse.Namespace) -> None:
    """Measures the learner with 2 collectors, and works out how many collectors of the slow env it could serve."""
    pong = ["env.n_evaluator_episode=0", "env.collector_env_num=4", "runtime.executor=eager", "runtime.threads=1"]
    pong += ["policy.random_collect_size=0", "policy.other.replay_buffer.replay_buffer_size=5000"]
    works = {
        "W1": ("bench_w1", "max_env_step=60000"),
        "W2": ("bench_w2", "max_env_step=20000"),
        "W2, 32 times the steps and updates in a collection": (
            *("bench_w2", "max_env_step=60000", "policy.collect.n_sample=256", "policy.learn.update_per_collect=32"),
        ),
        "`pong_dqn`, learning on one core": ("pong_dqn", "max_env_step=800", *pong),
    }
    rows = []
    for name, (config, *settings) in works.items():
        facts = clocks(config, 2, *settings)
        costs = facts["exchange"], facts["learning"]
        rows.append([name, f"{facts['row_bytes']:,.0f}", f"{facts['weight_bytes'] / 1e3:,.0f}"])
        rows[-1] += [f"{1e6 * cost:,.0f}" for cost in costs]
        rows[-1] += [f"{1 / (STEPS_A_SECOND * cost):,.1f}" for cost in (sum(costs), costs[0])]
        rows[-1] += [f"{1e6 * costs[0] * facts['batch_rows'] / (2 if config == 'bench_w1' else 1):,.0f}"]
    header = ["Work", "Bytes a step", "Weights, kB", "Exchange, us a step", "Learning, us a step"]
    print_table([*header, "Collectors served", "If learning were free", "Exchange, us a collection"], rows)


def main() -> None:
    works = {work.__name__: work for work in (scaling, rllib, learning, repeat, kills, saturation)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("works", nargs="*", default=list(works))
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    print_machine()
    for name in options.works:
        works[name](options)


if __name__ == "__main__":
    main()
