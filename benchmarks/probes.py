"""What `distributed.py` puts into its runs."""

import json
import os
import pickle
import time
from pathlib import Path

from ding_like.distributed.weights import Weights
from ding_like.framework import Middleware, Role, task


class Stopwatch(Middleware):
    """Stands where a collection has just arrived, and notes the learner's clocks there and at the iteration's end."""

    role = Role.LEARNER
    state = ("rows",)

    def __init__(self, policy):
        self.policy, self.rows = policy, []

    def __call__(self, ctx):
        self.batch = ctx.trajectories
        self.rows.append([ctx.env_step, time.perf_counter(), time.process_time(), time.thread_time()])

    def on_iteration_end(self, ctx):
        self.rows[-1][3] = time.thread_time() - self.rows[-1][3]

    def on_finish(self, ctx):
        sent = {key: self.batch.arrays[key] for key in self.batch.arrays.keys() - {"adv", "traj_flag"}}
        sizes = {"row_bytes": len(pickle.dumps(sent)) / len(self.batch), "batch_rows": len(self.batch)}
        sizes["weight_bytes"] = len(pickle.dumps(Weights([self.policy], []).export()))
        Path("clocks.json").write_text(json.dumps({"rows": self.rows, **sizes}))


class Ledger(Middleware):
    role = Role.LEARNER
    state = ("rows",)

    def __init__(self):
        self.rows = []

    def __call__(self, ctx):
        columns = ctx.trajectories.arrays
        self.rows += zip(*(columns[key].tolist() for key in ("env_data_id", "episode_step", "obs")), strict=True)

    def on_finish(self, ctx):
        Path("ledger.json").write_text(json.dumps(self.rows))


class Announce(Middleware):
    """Leaves the id of each working collector's process where the benchmark can find it."""

    role = Role.COLLECTOR

    def __call__(self, ctx):
        Path(f"{task.router.node_id}.{os.getpid()}.pid").touch()
