"""What a user might add to a run, and what the tests read from it."""

import json
import os
import signal
import time
from pathlib import Path

import numpy as np
import torch
from gymnasium.envs.classic_control import CartPoleEnv

from ding_like.entry import serial_pipeline_offline
from ding_like.framework import Middleware, Role, task
from ding_like.policy.checkpoint import read_checkpoint
from ding_like.utils import Batch
from tests.distributed.lab import command_line
from tests.entry.support import TINY

DQN = TINY | {"max_env_step": 320, "runtime": {"collectors": 2, "progress": False}}
LEDGER = {"use": f"{__name__}:Ledger", "after": "collector"}


def entry(name, after="collector", **args):
    return {"use": f"{__name__}:{name}", "after": after, "args": args}


class Ledger(Middleware):
    """Writes down each transition that reaches the learner."""

    role = Role.LEARNER
    state = ("rows", "lags")

    def __init__(self, cfg):
        self.path, self.rows, self.lags = Path(cfg.exp_name, "ledger.json"), [], []

    def __call__(self, ctx):
        batch = Batch.of(ctx.episodes if ctx.trajectories is None else ctx.trajectories).arrays
        self.rows += zip(*(batch[key].tolist() for key in ("env_data_id", "episode_step", "obs")), strict=True)
        self.lags.append(int(ctx.train_iter - batch["collect_train_iter"].min()))

    def on_finish(self, ctx):
        self.path.write_text(json.dumps({"rows": self.rows, "lags": self.lags}))


def ledger_of(run):
    return json.loads(Path(run, "ledger.json").read_text())


def assert_counted_once(run):
    """Also no two collectors, and no successor, play the same episode."""
    rows, steps = ledger_of(run)["rows"], json.loads(Path(run, "result.json").read_text())["env_step"]
    assert len({(episode, step) for episode, step, _ in rows}) == len({tuple(obs) for *_, obs in rows}) == steps
    assert len(rows) == steps
    reached = {}
    for episode, step, _ in rows:
        assert reached.get(episode, -1) == step - 1
        reached[episode] = step


class Drift(Middleware):
    """A bonus that depends on its own state, and on the global generator."""

    state = ("calls",)

    def __init__(self, noise=0.0):
        self.calls, self.noise = 0, noise

    def __call__(self, ctx):
        self.calls += 1
        ctx.trajectories.reward += 0.01 * self.calls + self.noise * np.random.random()


class Crash(Middleware):
    """Kills the process of each of these nodes once, when it has got that far."""

    def __init__(self, nodes, env_step, always=False):
        self.nodes, self.env_step, self.always = nodes, env_step, always

    def __call__(self, ctx):
        marker = Path(f"killed{task.router.node_id}")
        if task.router.node_id in self.nodes and ctx.env_step >= self.env_step and (self.always or not marker.exists()):
            marker.touch()
            os.kill(os.getpid(), signal.SIGKILL)


def dawdle(ctx, node, seconds):
    if task.router.node_id == node:
        time.sleep(seconds)


def report_cost(ctx):
    if ctx.eval_value > -np.inf:
        ctx.info_for_logging["cost"] = -ctx.eval_value


def divide_by_zero(ctx):
    ctx.quotient = 1 / (ctx.env_step < 100)


class HangsOnce(CartPoleEnv):
    def step(self, action):
        if task.router.node_id == 2 and not Path("hung").exists():
            Path("hung").touch()
            time.sleep(1000)
        return super().step(action)


def final_state(run):
    content = read_checkpoint(Path(run, "ckpt/final.pth.tar"))
    parts = ("model", "preprocess", "reward_scaler", "return_moments")
    return {
        f"{part}.{key}": value
        for part in parts
        for key, value in content.get(part, {}).items()
        if isinstance(value, torch.Tensor)
    }


def assert_same_policy(first, second, tolerance=0.0):
    torch.testing.assert_close(final_state(first), final_state(second), rtol=0, atol=tolerance)


class KillOtherLearner(Middleware):
    def __call__(self, ctx):
        if ctx.train_iter == 10 and not Path("killed").exists():
            Path("killed").touch()
            task.router.link.workers[3].kill()


def occupy(cpus):
    """Return another job's actor, once it holds these CPUs."""
    import ray

    job = ray.remote(num_cpus=cpus)(type("Job", (), {})).remote()
    ray.get(job.__ray_ready__.remote())
    return job


class LoseMachine(Middleware):
    """Kills the collector, and leaves no CPU for another."""

    role = Role.LEARNER

    def __call__(self, ctx):
        if ctx.train_iter == 5 and not Path("lost").exists():
            Path("lost").touch()
            link = task.router.link
            link.workers[2].kill()
            link.other_job = occupy(3)  # The learner and the evaluator have the other two.
            vars(link.plan.layout.placement)["start_timeout"] = 1  # The first start needed longer.


def train_in_full_cluster(*arguments):
    import ray

    job = occupy(5)
    try:
        return command_line("train", *arguments)
    finally:
        ray.kill(job)


def clone_offline(learners):
    rng = np.random.default_rng(0)
    obs, actions = rng.normal(5, 3, (40, 3)), rng.uniform(2, 10, (40, 1))
    np.savez("data.npz", obs=obs, actions=actions, rewards=actions[:, 0], episode_starts=np.arange(40) % 10 == 0)
    config = {"exp_name": f"run{learners}", "data": {"path": "data.npz"}, "ope": {"method": "none"}}
    config |= {"policy": {"type": "bc", "learn": {"batch_size": 8}}, "runtime": {"learners": learners}}
    policy, stopped = serial_pipeline_offline(config, max_train_iter=5)
    return {"weights": dict(policy.model.state_dict()), "stopped": stopped, "train_iter": task.ctx.train_iter}
