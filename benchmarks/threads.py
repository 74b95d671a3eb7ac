"""SAC's updates a second with one thread and with all: `python benchmarks/threads.py`.

Each figure is one run of W3, at one of three widths. The default number of threads is based on these figures. More
than 2 threads have not been measured.
"""

import os

from harness import print_machine, print_table, run_ours

WIDTHS = {64: 2500, 128: 1500, 256: 900}


def main() -> None:
    print_machine()
    cores, rows = len(os.sched_getaffinity(0)), []
    for width, steps in WIDTHS.items():
        sizes = [f"policy.model.{part}_head_hidden_size={width}" for part in ("actor", "critic")]
        speeds = [
            run_ours(
                "bench_w3",
                *sizes,
                f"max_env_step={steps}",
                f"runtime.executor={executor}",
                f"runtime.threads={count}",
                cores=count,
            ).facts["speed"]
            for executor in ("compiled", "eager")
            for count in (1, cores)
        ]
        rows.append([f"{width}x{width}", f"{3 * 256 * width**2 / 1e6:.0f}M", *(f"{speed:,.0f}" for speed in speeds)])
    columns = [
        f"{executor}, {count} thread{'s' * (count > 1)}" for executor in ("Compiled", "Eager") for count in (1, cores)
    ]
    print_table(["Networks", "Multiplications in a forward pass", *columns], rows)


if __name__ == "__main__":
    main()
