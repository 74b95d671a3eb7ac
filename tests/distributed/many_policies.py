"""Trains several algorithms in one pipeline, and saves their weights and priorities under the name that it is given."""

import sys

import torch

from ding_like.config import load_config
from ding_like.data import DequeBuffer
from ding_like.envs import create_env_manager
from ding_like.framework import OnlineRLContext, task
from ding_like.framework import middleware as mw
from ding_like.utils import POLICY_REGISTRY, set_pkg_seed

REPLAY = ["policy.learn.update_per_collect=2", "policy.collect.n_sample=32"]
PRIORITY = ["policy.priority=true", "policy.priority_IS_weight=true"]
SETTINGS = {
    "ppo": ["policy.collect.n_sample=32", "policy.learn.epoch_per_collect=2", "policy.learn.target_kl=0.01"],
    "a2c": ["policy.collect.n_sample=32"],
    "dqn": [*REPLAY, *PRIORITY, "policy.learn.target_update_freq=3", "policy.learn.grad_clip_value=0.1"],
    "impala": [*REPLAY, "policy.unroll_len=4"],
    "r2d2": [*REPLAY, "policy.burnin_step=2", "policy.learn_unroll_len=6"],
    "ddpg": [*REPLAY, "env.env_id=Pendulum-v1"],
}
COMMON = ["policy.learn.batch_size=8", "policy.obs_norm=true", "policy.reward_norm=true", "runtime.executor=eager"]
COMMON += ["max_env_step=2000", "runtime.threads=1"]
policies, outputs = {}, {}


def note(name):
    def keep_output(ctx):
        outputs[name] = {key: torch.tensor(value) for key, value in ctx.train_output[-1].items()}

    return keep_output


def tamper(ctx):
    """A change that only the chief makes."""
    next(policies["dqn"].model.parameters()).data.mul_(0.9)


set_pkg_seed(0)
with task.start(ctx=OnlineRLContext()):
    for name, settings in SETTINGS.items():
        env = [] if name == "ddpg" else ["env.env_id=CartPole-v1"]
        cfg = load_config(name, [*COMMON, *settings, *env])
        policies[name] = policy = POLICY_REGISTRY.get(name)(cfg.policy)
        if policy.epsilon_greedy:
            task.use(mw.eps_greedy_handler(cfg))
        else:
            task.use(lambda ctx: ctx.collect_kwargs.clear())
        task.use(mw.StepCollector(cfg, policy.collect_mode, create_env_manager(cfg.env, "collector")))
        if policy.data_spec.on_policy:
            task.use(mw.gae_estimator(cfg, policy.collect_mode)).use(mw.multistep_trainer(policy.learn_mode))
        else:
            buffer = DequeBuffer(1000)
            task.use(mw.data_pusher(cfg, buffer)).use(mw.OffPolicyLearner(cfg, policy.learn_mode, buffer))
        task.use(note(name))
    task.use(tamper)
    task.run(max_step=3)
weights = {name: dict(policy.model.state_dict()) for name, policy in policies.items()}
torch.save({"weights": weights, "outputs": outputs, "active": task.router.link is not None}, sys.argv[1])
