"""The offline algorithms as agents that a loop of your own can drive."""

from ding_like.agents.offline.base import BaseAgent, BaseAgentModule
from ding_like.agents.offline.factory import get_agent, make_agent
from ding_like.agents.offline.fqe import FQE
from ding_like.agents.offline.h2o import H2OAgent
from ding_like.agents.offline.imitation import BCAgent, DMILAgent
from ding_like.agents.offline.lea_env import LeaEnv
from ding_like.agents.offline.model_free import CQLAgent, DOGEAgent, IQLAgent, TD3BCAgent
from ding_like.agents.offline.mopp import MOPPAgent
from ding_like.agents.offline.replay import ReplayBuffer

__all__ = [
    "FQE",
    "BCAgent",
    "BaseAgent",
    "BaseAgentModule",
    "CQLAgent",
    "DMILAgent",
    "DOGEAgent",
    "H2OAgent",
    "IQLAgent",
    "LeaEnv",
    "MOPPAgent",
    "ReplayBuffer",
    "TD3BCAgent",
    "get_agent",
    "make_agent",
]
