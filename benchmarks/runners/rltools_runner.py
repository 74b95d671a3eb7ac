"""W3 or W4 in RLtools, which is C++ with MKL, on Gymnasium's own env: `rltools_runner.py WORKLOAD STEPS SEED`.

Prints one JSON object. The settings mirror configs/bench_*.yaml. Compiling is left out of the speed.
"""

import json
import statistics
import sys
import time
from collections import deque

import gymnasium
import rltools
from gymnasium.wrappers import RecordEpisodeStatistics, RescaleAction

SIZES = {"w3": (256, 256), "w4": (64, 100)}
"""The width of both hidden layers, and the batch."""
RANDOM_STEPS, WARM_SHARE = 256, 0.2


def measure(workload, steps, seed):
    returns = deque(maxlen=5)

    def make_env():
        env = RecordEpisodeStatistics(RescaleAction(gymnasium.make("Pendulum-v1"), -1, 1))
        env.return_queue = returns
        env.reset(seed=seed)
        return env

    width, batch = SIZES[workload]
    sizes = {f"{part}_HIDDEN_DIM": width for part in ("ACTOR", "CRITIC")}
    sizes |= {f"{part}_BATCH_SIZE": batch for part in ("ACTOR", "CRITIC")}
    # These are compiled in. The limit is also the buffer's size, and with `steps` each budget would compile again.
    fixed = {"STEP_LIMIT": 1_000_000, "N_WARMUP_STEPS": RANDOM_STEPS, "ALPHA": 1.0, "OPTIMIZER_ALPHA": 1e-3}
    state = rltools.SAC(make_env, enable_evaluation=False, interface_name=workload, **sizes, **fixed).State(seed)
    first = RANDOM_STEPS + int(WARM_SHARE * (steps - RANDOM_STEPS))
    for step in range(steps):
        if step == first:
            start = time.perf_counter()
        state.step()
    speed = (steps - first) / (time.perf_counter() - start)
    return {"speed": speed, "return": statistics.fmean(returns), "env_step": steps}


if __name__ == "__main__":
    print(json.dumps(measure(sys.argv[1], *map(int, sys.argv[2:]))))
