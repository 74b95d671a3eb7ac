"""`Agent.train_step` beside the eager pipeline's Rainbow update: `python benchmarks/rainbow_agent.py`.

Both draw 32 prioritised rows, update three noisy layers (64x64, 51 atoms, double Q, a clipped gradient) and store the
new priorities. The agent has torch's Adam with its defaults, and compiles. They take turns, on one thread.

There are 31 turns of 50 updates each.
"""

import statistics
import time

import numpy as np
import torch
from harness import print_machine, print_table, spread

from ding_like.agents.rainbow import Agent, AgentConfig, Factory, networks
from ding_like.data import DequeBuffer
from ding_like.data.buffer.middleware import PriorityExperienceReplay
from ding_like.policy import RainbowDQNPolicy
from ding_like.utils import Batch

ROWS, TURNS, UPDATES = 10_000, 31, 50


def agents_update(rows):
    config = AgentConfig(state_shape=(4,), action_space_size=2, executor="compiled")
    agent = Agent(config, Factory(networks.CartPole, True, 51), Factory(torch.optim.Adam, lr=1e-3))
    columns = [rows[key] for key in ("obs", "action", "reward", "terminated", "next_obs")]
    agent.observe(*columns, np.ones((ROWS, 2), bool), float("nan"))
    agent.train_step()
    return agent.train_step


def pipelines_update(rows):
    model = {"obs_shape": 4, "action_shape": 2, "dueling": False, "v_min": -1, "v_max": 1}
    model |= {"encoder_hidden_size_list": [], "head_hidden_size": 64, "head_layer_num": 2}
    learn = {"grad_clip_value": 20, "target_update_freq": 20}
    policy = RainbowDQNPolicy({"version": 1, "model": model, "learn": learn})
    buffer, rng = DequeBuffer(ROWS), np.random.default_rng(0)
    buffer.use(PriorityExperienceReplay(buffer)).push(Batch(rows))

    def update():
        batch = buffer.draw(32, rng)
        buffer.update_priorities(batch.arrays["index"], policy.learn(batch)["priority"])

    return update


def main() -> None:
    print_machine()
    torch.set_num_threads(1)
    rng = np.random.default_rng(0)
    rows = {key: rng.standard_normal((ROWS, 4), np.float32) for key in ("obs", "next_obs")}
    rows |= {"action": rng.integers(2, size=ROWS), "reward": rng.random(ROWS, np.float32) / 100}
    rows["terminated"] = rng.random(ROWS) < 0.05
    updates = {"`Agent.train_step`": agents_update(rows), "The eager pipeline's": pipelines_update(rows)}
    times = {name: [] for name in updates}
    for _ in range(TURNS):
        for name, update in updates.items():
            start = time.process_time()
            for _ in range(UPDATES):
                update()
            times[name].append((time.process_time() - start) / UPDATES * 1e3)
    print_table(["Update", "Milliseconds"], [[name, spread(each, 2)] for name, each in times.items()])
    print(f"Median ratio of a turn: {statistics.median(np.divide(*times.values())):.2f}")


if __name__ == "__main__":
    main()
