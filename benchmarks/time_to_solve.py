"""Whole-process time to a CartPole-v1 return of 475, on one core: `python benchmarks/time_to_solve.py`.

Ours is `cartpole_ppo`, compiled with a warm cache, and eagerly, as a run this short is by default.
Stable-Baselines3 has the settings of RL Baselines3 Zoo. All play 10 deterministic episodes on 10 envs every 5,000
env steps, and stop at the first mean of 475.
"""

import statistics

from harness import print_machine, print_table, run_ours, run_peer, spread

OURS = ("cartpole_ppo", "env.stop_value=475", "env.n_evaluator_episode=10", "policy.eval.evaluator.eval_freq=200")


def main() -> None:
    print_machine()
    run_ours(*OURS, "runtime.executor=compiled", cores=2)  # Fills the compile cache.
    runs = {"ding_like, compiled": [], "ding_like, eager": [], "Stable-Baselines3": []}
    for seed in range(5):
        for executor in ("compiled", "eager"):
            runs[f"ding_like, {executor}"].append(run_ours(*OURS, f"seed={seed}", f"runtime.executor={executor}"))
        runs["Stable-Baselines3"].append(run_peer("sb3", "solve", 100_000, seed))
    baseline = statistics.median(run.seconds for run in runs["Stable-Baselines3"])
    print_table(
        ["Framework", "Whole process, s", "Times faster", "Env steps", "Seeds that reach 475"],
        [
            [
                name,
                spread((run.seconds for run in each), 1),
                f"{baseline / statistics.median(run.seconds for run in each):.2f}",
                spread(run.facts["env_step"] for run in each),
                sum(run.facts["eval_value"] >= 475 for run in each),
            ]
            for name, each in runs.items()
        ],
    )


if __name__ == "__main__":
    main()
