"""Env steps a second of the battle middleware beside DI-engine's collector: `python benchmarks/battle_speed.py`.

Two PPO policies of 64x64 play the matrix game in 8 envs, on one core. Each collection gives both 1,024 transitions with
their advantages, as DI-engine's does. Nothing is learned, and the first collection is left out.
"""

import argparse
import json
import statistics
import sys
import tempfile
import time

from harness import HERE, peer_python, print_machine, print_table, spread, timed

ENVS, SAMPLES, SECONDS = 8, 1024, 5


def our_speed(executor: str) -> float:
    from ding_like.config import load_config
    from ding_like.envs import create_game_manager
    from ding_like.framework import OnlineRLContext, task
    from ding_like.framework import middleware as mw
    from ding_like.policy import PPOPolicy

    policy = {"type": "ppo", "model": {"encoder_hidden_size_list": [64, 64]}, "collect": {"n_sample": SAMPLES}}
    env = {"type": "matrix_game", "collector_env_num": ENVS}
    cfg = load_config({"version": 1, "env": env, "league": {}, "policy": policy, "runtime": {"executor": executor}})
    policies, marks = [PPOPolicy(cfg.policy).collect_mode for _ in range(2)], []

    def mark(ctx):
        marks.append((ctx.env_step, time.perf_counter()))
        ctx.stop_reason = "time" if marks[-1][1] - marks[0][1] >= SECONDS else None

    with task.start(ctx=OnlineRLContext()):
        task.use(mw.BattleCollector(cfg, policies, create_game_manager(cfg.env, "collector")))
        for policy in policies:
            task.use(mw.trajectories_of(policy))
            task.use(mw.gae_estimator(cfg, policy))
        task.use(mark)
        task.run()
    return (marks[-1][0] - marks[0][0]) / (marks[-1][1] - marks[0][1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--ours", metavar="EXECUTOR", help="time our side once, in this process")
    options = parser.parse_args()
    if options.ours:
        print(json.dumps({"speed": our_speed(options.ours)}))
        return
    print_machine()
    theirs = [peer_python("di_engine"), HERE / "runners" / "di_engine_battle.py", ENVS, SAMPLES, SECONDS]
    commands = {executor: [sys.executable, __file__, "--ours", executor] for executor in ("compiled", "eager")}
    commands["DI-engine"] = list(map(str, theirs))
    speeds: dict[str, list[float]] = {name: [] for name in commands}
    for _ in range(options.repeats):
        for name, command in commands.items():
            with tempfile.TemporaryDirectory() as folder:
                speeds[name].append(timed(command, folder).facts["speed"])
    baseline = statistics.median(speeds["DI-engine"])
    rows = ([name, spread(own), f"{statistics.median(own) / baseline:.1f}"] for name, own in speeds.items())
    print_table(["Collector", "Env steps a second", "Times DI-engine"], rows)


if __name__ == "__main__":
    main()
