"""The GPU workloads: `python benchmarks/gpu.py`. Needs CUDA, and Stable-Baselines3 in this same venv."""

import sys
import tempfile

import torch
from harness import HERE, print_table, run_ours, timed

ON_GPU = ("policy.cuda=true", "runtime.executor=cuda_graph")
PPO = (
    *("env.env_id=null", "env.type=batched_cartpole", "env.collector_env_num=4096", "max_env_step=5e7"),
    *("policy.collect.n_sample=131072", "policy.learn.batch_size=32768", "policy.learn.learning_rate=3e-3"),
)


def main() -> None:
    if not torch.cuda.is_available():
        raise SystemExit("This needs a CUDA GPU, and a build of torch that sees it.")
    print(torch.cuda.get_device_name(), "\n")
    sac = run_ours("bench_w3", "max_env_step=2e4", "runtime.profile=true", *ON_GPU).facts
    with tempfile.TemporaryDirectory() as folder:
        sb3 = timed([sys.executable, str(HERE / "runners" / "baselines.py"), "sb3", "w3_gpu", "500", "0"], folder).facts
    ppo = run_ours("bench_w1", *PPO, *ON_GPU).facts
    update = sac["profile"]["middleware"]["OffPolicyLearner"] / sac["train_iter"]  # With the draw, as is the peer's.
    print_table(
        ["Work", "Figure"],
        [
            ["SAC update of 256 rows, ms", f"{1000 * update:.2f}"],
            ["Times faster than Stable-Baselines3 on the same GPU", f"{sb3['update_seconds'] / update:.1f}"],
            ["PPO on 4,096 batched CartPoles, env steps a second", f"{ppo['speed']:,.0f}"],
            ["Its last 100 returns", f"{ppo['return']:.0f}"],
        ],
    )


if __name__ == "__main__":
    main()
