"""What a middleware writes into one of a collector's outputs reaches neither the others nor the envs."""

import gymnasium
import numpy as np
import pytest
import torch

from ding_like.config import load_config
from ding_like.envs import BaseEnvManagerV2, BatchedEnv, BatchedEnvManager, SubprocessEnvManagerV2, VectorEnvManager
from ding_like.framework import OnlineRLContext, task
from ding_like.framework.middleware import StepCollector, arguments, eps_greedy_handler
from ding_like.policy import DQNPolicy
from ding_like.utils import set_pkg_seed
from dizoo.classic_control import BatchedCartPole
from tests.executor.stand_ins import CapturedOnCpu


class Drift(BatchedEnv):
    """Returns the same reward and flag arrays at every step."""

    observation_space, action_space = gymnasium.spaces.Box(-9, 9, (4,)), gymnasium.spaces.Discrete(2)
    reset_noise_size, max_episode_steps = 4, 7

    def __init__(self):
        self.reward, self.never = np.ones(2, np.float32), np.zeros(2, bool)

    def initial_state(self, noise):
        return noise.copy()

    def observe(self, state):
        return state

    def transition(self, state, action, noise):
        return state + 0.1, self.reward, self.never


def cartpole():
    return gymnasium.make("CartPole-v1", max_episode_steps=7)


MANAGERS = {
    "base": lambda: BaseEnvManagerV2([cartpole] * 2),
    "subprocess": lambda: SubprocessEnvManagerV2([cartpole] * 2, {"workers": 1}),
    "vector": lambda: VectorEnvManager(gymnasium.vector.SyncVectorEnv([cartpole] * 2, copy=False)),
    "batched": lambda: BatchedEnvManager(Drift(), 2),
    "fused": lambda: BatchedEnvManager(BatchedCartPole(), 2),
}


def collected(manager, spoil):
    cfg, seen = load_config("cartpole_dqn", ["policy.collect.n_sample=2", "runtime.executor=eager"]), []

    def watch(ctx):
        if spoil:
            ctx.action.fill_(1)
            ctx.obs.fill_(3)
        seen.append(torch.cat([column.flatten() for _, column in ctx.trajectories.copy().items()]).tolist())
        for column in ctx.trajectories.arrays.values() if spoil else ():
            column[...] = 5

    set_pkg_seed(0)
    with task.start(ctx=OnlineRLContext()):
        task.use(eps_greedy_handler(cfg))
        task.use(StepCollector(cfg, DQNPolicy(cfg.policy).collect_mode, MANAGERS[manager]()))
        task.use(watch).run(max_step=16)
    return seen


@pytest.mark.parametrize("manager", MANAGERS)
def test_a_collection_of_one_step_shares_no_memory(manager, monkeypatch):
    if manager == "fused":
        monkeypatch.setattr(arguments, "choose_executor", lambda *_: CapturedOnCpu())
    assert collected(manager, spoil=True) == collected(manager, spoil=False)
