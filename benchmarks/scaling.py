"""How W2 scales with the replay buffer and with a run's length, on one core: `python benchmarks/scaling.py`.

The first table compares two kinds of replay with a million rows, in 3 repeats. The second compares a long run with a
short one, whose figures are the mean of one run before the long one and one after it.
"""

import statistics

from harness import print_machine, print_table, run_ours, spread

BUFFER = "policy.other.replay_buffer.replay_buffer_size"
# Random actions fill the buffer before the first update, from which the time counts.
MILLION_ROWS = (f"{BUFFER}=1e6", "policy.random_collect_size=1e6", "max_env_step=1.1e6")
REPLAYS = {
    "uniform": (),
    "prioritised, 3-step": ("policy.priority=true", "policy.priority_IS_weight=true", "policy.nstep=3"),
}
SHORT_RUN = 100_000


def replay(repeats: int = 3) -> None:
    speeds: dict[str, list[float]] = {name: [] for name in REPLAYS}
    for seed in range(repeats):
        for name, overrides in REPLAYS.items():
            speeds[name].append(run_ours("bench_w2", f"seed={seed}", *MILLION_ROWS, *overrides).facts["speed"])
    uniform = statistics.median(speeds["uniform"])
    print_table(
        ["Replay of 1M rows", "Env steps a second", "Share of uniform"],
        [[name, spread(each), f"{statistics.median(each) / uniform:.0%}"] for name, each in speeds.items()],
    )


def length() -> None:
    def run(steps: int) -> tuple[float, float]:
        result = run_ours("bench_w2", f"{BUFFER}=1e4", f"max_env_step={steps}")
        return result.facts["training_seconds"], result.peak_megabytes

    before, long, after = run(SHORT_RUN), run(10 * SHORT_RUN), run(SHORT_RUN)
    short = [statistics.fmean(pair) for pair in zip(before, after, strict=True)]
    print_table(
        ["Env steps, 10,000 rows of replay", "Training time, s", "Peak memory, MB"],
        [
            [f"{SHORT_RUN:,}", f"{short[0]:.2f}", f"{short[1]:.0f}"],
            [f"{10 * SHORT_RUN:,}", f"{long[0]:.2f}", f"{long[1]:.0f}"],
            ["Ratio", f"{long[0] / short[0]:.2f}", f"{long[1] / short[1]:.3f}"],
        ],
    )


if __name__ == "__main__":
    print_machine()
    replay()
    length()
