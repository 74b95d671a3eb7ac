"""Whole-process time to a CartPole-v1 return of 475, on one core: `python benchmarks/time_to_solve.py [--rows ...]`.

Ours is `cartpole_ppo` with the default executor. Cold runs start with an empty compile cache. The user's network has
a 1-D convolution, layer norm and dropout. Stable-Baselines3 and SBX have RL Baselines3 Zoo's settings, and their own
networks. All play 10 deterministic episodes on 10 envs every 5,000 env steps, and stop at the first mean of 475.
"""

import argparse
import tempfile
from pathlib import Path

from harness import Run, median_of, print_machine, print_table, run_ours, run_peer, spread

OURS = ("cartpole_ppo", "env.stop_value=475", "env.n_evaluator_episode=10", "policy.eval.evaluator.eval_freq=200")
NETWORK = "policy.model.type=own_network:ConvActorCritic"
ROWS = {
    "cold": ("ding_like, cold", ()),
    "warm": ("ding_like, warm", ()),
    "eager": ("ding_like, eager", ("runtime.executor=eager",)),
    # Only the profile tells how it ran. That costs it a little time.
    "network": ("ding_like, a user's network, cold", (NETWORK, "runtime.profile=true")),
    "network_eager": ("ding_like, a user's network, eager", (NETWORK, "runtime.executor=eager")),
    "sb3": ("Stable-Baselines3", ()),
    "sbx": ("SBX, cold", ()),
}


def run(name: str, seed: int, steps: int, caches: Path) -> Run:
    if name in ("sb3", "sbx"):
        return run_peer(name, "solve", steps, seed, cache=caches / name)
    cache = caches / ("cold" if name == "warm" else name)
    if name == "warm" and not cache.exists():
        run("cold", seed, steps, caches)
    return run_ours(*OURS, f"seed={seed}", f"max_env_step={steps}", *ROWS[name][1], cache=cache)


def how_it_ran(runs: list[Run]) -> list[str]:
    """Return the executors, and the seconds of tracing and compiling. The harness refuses a run that fell back."""
    if not (profiles := [each.facts["profile"] for each in runs if "profile" in each.facts]):
        return ["", ""]
    executors = sorted({name for profile in profiles for name in profile["executors"]})
    return [", ".join(executors), spread((profile["compiling"] for profile in profiles), 1)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", nargs="+", default=list(ROWS), choices=list(ROWS))
    parser.add_argument("--repeats", type=int, default=5, help="the number of seeds")
    parser.add_argument("--steps", type=int, default=100_000, help="the budget, over which the rates also fall")
    options = parser.parse_args()
    print_machine()
    runs: dict[str, list[Run]] = {name: [] for name in ROWS if name in options.rows}
    for seed in range(options.repeats):
        with tempfile.TemporaryDirectory() as caches:
            for name, each in runs.items():
                each.append(run(name, seed, options.steps, Path(caches)))
    header = ["Framework", "Whole process, s", "Times faster", "Env steps", "Seeds that reach 475"]
    print_table(
        [*header, "Executor", "Compiling, s"],
        [
            [
                ROWS[name][0],
                spread((each.seconds for each in seeds), 1),
                f"{median_of(runs['sb3']) / median_of(seeds):.2f}" if "sb3" in runs else "",
                spread(each.facts["env_step"] for each in seeds),
                sum(each.facts["eval_value"] >= 475 for each in seeds),
                *how_it_ran(seeds),
            ]
            for name, seeds in runs.items()
        ],
    )


if __name__ == "__main__":
    main()
