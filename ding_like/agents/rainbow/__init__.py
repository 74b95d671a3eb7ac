"""Rainbow for your own training loop.

The update is that of the `rainbow` policy, with your optimiser. This agent cannot resume a run and has no command line.
For those, use `ding_like.Rainbow` or `ding-like train cartpole_rainbow`.
"""

from ding_like.agents.rainbow import networks, trainers
from ding_like.agents.rainbow.agent import Agent
from ding_like.agents.rainbow.config import AgentConfig, Factory
from ding_like.agents.rainbow.logging_client import TensorBoardClient

__all__ = ["Agent", "AgentConfig", "Factory", "TensorBoardClient", "networks", "trainers"]
