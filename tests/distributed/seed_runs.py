"""Runs of the SEED trainer, for the lab to call."""

import os
import traceback
from pathlib import Path

import ray
import torch
from torch import nn

from ding_like.agents.rainbow import Agent, AgentConfig, Factory, trainers
from ding_like.utils import EnvError
from ding_like.utils.errors import ClusterError
from tests.distributed.parts import occupy
from tests.policy.tasks import Doors


class Log(dict):
    def log(self, name, value):
        self.setdefault(name, []).append(value)


class Broken(Doors):
    def step(self, action):
        raise OSError("The rig is down.")


class DiesOnce(Doors):
    def step(self, action):
        if not Path("died").exists():
            Path("died").touch()
            os._exit(1)
        return super().step(action)


def new_agent():
    torch.manual_seed(0)
    torch.set_num_threads(1)
    config = AgentConfig(state_shape=(1,), action_space_size=3, use_distributional=False, discount_factor=0.5)
    agent = Agent(config, Factory(nn.Linear, 1, 3), Factory(torch.optim.Adam, lr=0.03))
    for parameter in agent.model_instance.parameters():
        nn.init.zeros_(parameter)
    return agent


def learn_doors():
    agent, log, seconds = new_agent(), Log(), 8
    agent.set_logging_client(log)
    config = trainers.seed.Config(epsilon=0.5, minimum_buffer_size=32, broadcast_period=0.5, max_train_frequency=100)
    trainers.seed.Trainer(agent, config, Doors).start(seconds)
    return {
        "actions": [agent.act_single([0], [0, 1, 1]), agent.act_single([1], [1, 0, 1])],
        "updates": len(log["RainbowAgent/Loss"]),
        "start_values": log["Value/Start value"],
        "seconds": seconds,
        "discount": agent.discount_factor,
        "rows": agent.buffer_size(),
    }


def crowded():
    job = occupy(5)
    try:
        trainers.seed.Trainer(new_agent(), trainers.seed.Config(start_timeout=1), Doors).start(60)
    except ClusterError as error:
        return str(error)
    finally:
        ray.kill(job)


def fail():
    try:
        trainers.seed.Trainer(new_agent(), trainers.seed.Config(), Broken).start(60)
    except EnvError as error:
        return "".join(traceback.format_exception(error))
    return ""


def outlive():
    config = trainers.seed.Config(actor_processes=2, actor_threads=1, inference_servers=2)
    trainers.seed.Trainer(agent := new_agent(), config, DiesOnce).start(5)
    return agent.buffer_size() * Path("died").exists()
