"""Tiny pipelines, shared by the tests of the framework and of the middleware."""

import functools
import json
from pathlib import Path

from ding_like.config import load_config
from ding_like.data import DequeBuffer
from ding_like.envs import BaseEnvManagerV2, create_env_manager
from ding_like.framework import Middleware, OnlineRLContext, ding_init, task
from ding_like.framework import middleware as stock
from ding_like.utils import POLICY_REGISTRY
from tests.envs.toy_envs import CounterEnv

_HEADS = {"actor_head_hidden_size": 8, "critic_head_hidden_size": 8}
_TINY = {
    "dqn": {"model": {"encoder_hidden_size_list": [8]}, "learn": {"batch_size": 4, "update_per_collect": 1}},
    "ppo": {"model": {"encoder_hidden_size_list": [8], **_HEADS}, "learn": {"batch_size": 4, "epoch_per_collect": 1}},
    "sac": {"model": _HEADS, "learn": {"batch_size": 4}, "random_collect_size": 0},
}


def config(*overrides, kind="dqn", env_id="tests.envs.toy_envs:CounterEnv"):
    """A config that collects 4 steps an iteration and then updates once."""
    source = {
        "version": 1,
        "exp_name": "run",
        "env": {"env_id": env_id, "n_evaluator_episode": 1},
        "policy": {"type": kind, "collect": {"n_sample": 4}, **_TINY[kind]},
        "runtime": {"executor": "eager", "progress": False},
    }
    return load_config(source, overrides)


def policy_for(cfg, model=None):
    return POLICY_REGISTRY.resolve(cfg.policy.type)(cfg.policy, model)


def counters(*keywords):
    """A manager with one CounterEnv for each dict of keywords."""
    return BaseEnvManagerV2([functools.partial(CounterEnv, **each) for each in keywords or [{}]])


def collecting(cfg, policy, env, collector=stock.StepCollector, **keywords):
    exploring = [stock.eps_greedy_handler(cfg)] if policy.epsilon_greedy else []
    return [*exploring, collector(cfg, policy.collect_mode, env, **keywords)]


def run(*middleware, max_step=1, ctx=None):
    """Run a pipeline and return its last context."""
    with task.start(ctx=OnlineRLContext() if ctx is None else ctx):
        for each in middleware:
            task.use(each)
        task.run(max_step)
    return task.ctx


def train(cfg, *extra, max_step=10**6):
    """Run the pipeline of a typical script, with `extra` after the collector. Returns the policy and the buffer."""
    ding_init(cfg)
    policy, buffer = policy_for(cfg), None
    if policy.data_spec.on_policy:
        learning = [stock.gae_estimator(cfg, policy.collect_mode), stock.multistep_trainer(policy.learn_mode)]
    else:
        buffer = DequeBuffer(cfg.policy.other.replay_buffer.replay_buffer_size)
        learning = [stock.data_pusher(cfg, buffer), stock.OffPolicyLearner(cfg, policy.learn_mode, buffer)]
    collector = stock.EpisodeCollector if cfg.policy.collect.n_episode else stock.StepCollector
    warm_up = cfg.policy.get("random_collect_size", 0)
    run(
        stock.interaction_evaluator(cfg, policy.eval_mode, create_env_manager(cfg.env, "evaluator")),
        *collecting(cfg, policy, create_env_manager(cfg.env, "collector"), collector, random_collect_size=warm_up),
        *extra,
        *learning,
        stock.CkptSaver(policy, cfg.exp_name),
        stock.online_logger(train_show_freq=5),
        stock.termination_checker(),
        stock.final_ctx_saver(cfg.exp_name),
        max_step=max_step,
    )
    return policy, buffer


def rows(kind=None, folder="run"):
    lines = Path(folder, "metrics.jsonl").read_text().splitlines()
    return [row for row in map(json.loads, lines) if kind in (None, row["kind"])]


def result(folder="run"):
    return json.loads(Path(folder, "result.json").read_text())


def weights(module):
    return {key: value.tolist() for key, value in module.state_dict().items() if hasattr(value, "tolist")}


def events(folder="run"):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    return EventAccumulator(folder, {"scalars": 0, "histograms": 0}).Reload()


class Watch(Middleware):
    """Notes `read(ctx)` in each iteration."""

    reads = ("total_step",)

    def __init__(self, read):
        self.read, self.seen = read, []

    def __call__(self, ctx):
        self.seen.append(self.read(ctx))


def crash_at(total_step):
    def crash(ctx):
        if ctx.total_step == total_step:
            raise ZeroDivisionError("the crash")

    return crash
