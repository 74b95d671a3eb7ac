"""How long short commands take, beside importing torch, on one core: `python benchmarks/startup.py [--repeats 5]`.

The tiny run takes 250 env steps on the eager executor.
"""

import argparse
import sys
import tempfile

from harness import Run, median_of, print_machine, print_table, run_command, spread, timed

TORCH = "import torch"
COMMANDS = {
    "--help": 0,
    "list": 0,
    "train cartpole_ppo policy.learn.clip_rato=0.1": 1,
    "train cartpole_ppo max_env_step=250 runtime.executor=eager": 0,
}
"""Each with the status that it should exit with."""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=5)
    repeats = parser.parse_args().repeats
    print_machine()
    runs: dict[str, list[Run]] = {name: [] for name in (TORCH, *COMMANDS)}
    for _ in range(repeats):
        with tempfile.TemporaryDirectory() as folder:
            runs[TORCH].append(timed([sys.executable, "-c", TORCH], folder))
            for command, status in COMMANDS.items():
                runs[command].append(run_command(command.split(), folder, status=status))
    print_table(
        ["Command", "Whole process, s", f"Share of `{TORCH}`"],
        [
            [
                f'`python -c "{name}"`' if name == TORCH else f"`ding-like {name}`",
                spread((run.seconds for run in each), 2),
                f"{median_of(each) / median_of(runs[TORCH]):.2f}",
            ]
            for name, each in runs.items()
        ],
    )


if __name__ == "__main__":
    main()
