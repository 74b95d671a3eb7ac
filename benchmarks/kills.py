"""SIGKILL at random times, each followed by `resume`: `python benchmarks/kills.py [KILLS] [CONFIG...]`.

Each run must end with the snapshot, checkpoints and logs of an unbroken one. Times count from when a process locks
the folder, so a kill may also land in restoring. They are CPU times, so that a busy machine gives the same spread.

The run takes a snapshot every 20 ms. Once it has one, it is killed after up to 35% of the whole run's CPU time, and so
is each process that resumes it. The final snapshot, checkpoints, `result.json`, log rows and TensorBoard events are
compared, apart from clock times. No resume may warn, and no half-written file may remain.

"During a save" counts the kills that left a half-written file. "Before a new snapshot" counts those that hit the
restoring or the first iterations after it. A kill leaves the system's disk cache intact, so this does not simulate a
power cut. It needs Linux and the `test`, `offline` and `games` extras, and exits with status 1 on any difference.
"""

import random
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

import psutil
from harness import print_machine, print_table
from trials import DING_LIKE, PLAIN, outcome_of, require, require_same_run

from ding_like.framework.snapshot import snapshot_files

_SMALL_BUFFER = ("policy.random_collect_size=200", "policy.other.replay_buffer.replay_buffer_size=1000")
RUNS = {
    "cartpole_ppo": ("max_env_step=16000", "policy.eval.evaluator.eval_freq=100"),
    "cartpole_rainbow": ("max_env_step=2000", "policy.eval.evaluator.eval_freq=100", *_SMALL_BUFFER),
    "pendulum_sac": ("max_env_step=500", "policy.eval.evaluator.eval_freq=100", *_SMALL_BUFFER),
    "cartpole_r2d2": ("max_env_step=10000", "policy.eval.evaluator.eval_freq=50", "policy.random_collect_size=500"),
    "tictactoe_selfplay": (
        *("max_env_step=4000", "env.collector_env_num=8", "policy.collect.n_sample=256", "league.snapshot_freq=10"),
        "policy.eval.evaluator.eval_freq=10",
    ),
}
SHARED = (*PLAIN, "env.evaluator_env_num=2", "env.n_evaluator_episode=2", "env.stop_value=inf")
OFTEN = "runtime.snapshot_seconds=0.02"
LONGEST_LIFE = 0.35
"""As a share of the unbroken run's time."""


def live(arguments: Sequence[str], run: Path, seconds: float | None) -> tuple[bool, float]:
    """Run a command, killing it after `seconds` of work. Return whether it was killed, and how long it worked."""
    with tempfile.TemporaryFile("w+") as output:
        child = subprocess.Popen([*DING_LIKE, *arguments], stdout=subprocess.DEVNULL, stderr=output)
        process, used = psutil.Process(child.pid), [0.0]

        def wait_until(condition: Callable[[], bool], pause: float) -> float:
            with suppress(psutil.Error):
                while child.poll() is None and not condition():
                    time.sleep(pause)
                    used[0] = sum(process.cpu_times()[:2])
            return used[0]

        def is_under_way() -> bool:
            return bool(snapshot_files(run)) and any(file.path == str(run / ".lock") for file in process.open_files())

        try:
            start = wait_until(is_under_way, 0.02)
            end = wait_until(lambda: seconds is not None and used[0] - start >= seconds, 0.005)
        finally:
            child.kill()
            child.wait()
        output.seek(0)
        said = output.read()
    require(child.returncode in (0, -signal.SIGKILL) and not said, f"{' '.join(arguments)} said:\n{said}")
    return child.returncode != 0, end - start


def trial(config: str, overrides: Sequence[str], kills: int, folder: Path, rng: random.Random) -> Counter[str]:
    """Kill runs of one config `kills` times in all. A run that reaches its end sooner is followed by a new one."""
    start, counts = ("train", config, *SHARED, *overrides), Counter[str]()
    _, seconds = live([*start, f"exp_name={folder / 'unbroken'}"], folder / "unbroken", None)
    expected = outcome_of(folder / "unbroken")
    while counts["Kills"] < kills:
        run = folder / f"run_{counts['Runs']}"
        command = [*start, OFTEN, f"exp_name={run}"]
        while True:
            began_with, began_at = snapshot_files(run), time.time()
            life = rng.uniform(0, LONGEST_LIFE * seconds) if counts["Kills"] < kills else None
            if not live(command, run, life)[0]:
                break
            counts["Kills"] += 1
            # A file that is written aside outlasts only a process that dies before the rename.
            counts["During a save"] += any(path.stat().st_mtime > began_at for path in run.rglob("*.partial"))
            counts["Before a new snapshot"] += snapshot_files(run) == began_with
            command = ["resume", str(run)]
        require_same_run(expected, run)
        counts["Runs"] += 1
        counts["Log rows compared"] += len(expected["metrics.jsonl"])
    return counts


def main(kills: int, configs: Sequence[str]) -> None:
    columns, results = ["Kills", "During a save", "Before a new snapshot", "Runs", "Log rows compared"], {}
    for index, config in enumerate(configs):
        with tempfile.TemporaryDirectory() as folder:
            share = len(range(index, kills, len(configs)))
            results[config] = trial(config, RUNS[config], share, Path(folder).resolve(), random.Random(index))
        print(f"{config}: {dict(results[config])}", file=sys.stderr)
    results["All"] = sum(results.values(), Counter())
    print_table(["Config", *columns], ([name, *(counts[key] for key in columns)] for name, counts in results.items()))
    print("Every run ended with the bits and the log rows of an unbroken one.")


if __name__ == "__main__":
    if unknown := set(sys.argv[2:]) - RUNS.keys():
        raise SystemExit(f"There is no trial for {', '.join(unknown)}. Choose from: {', '.join(RUNS)}.")
    print_machine()
    main(int(sys.argv[1]) if sys.argv[1:] else 100, sys.argv[2:] or list(RUNS))
