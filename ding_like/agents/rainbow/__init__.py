"""Rainbow as an agent that a loop of your own can drive."""

from ding_like.agents.rainbow import networks, trainers
from ding_like.agents.rainbow.agent import Agent
from ding_like.agents.rainbow.config import AgentConfig, Factory
from ding_like.agents.rainbow.logging_client import TensorBoardClient

__all__ = ["Agent", "AgentConfig", "Factory", "TensorBoardClient", "networks", "trainers"]
