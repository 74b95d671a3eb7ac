"""The offline algorithms for your own training loop, with the names and arguments of the D2C library.

An agent's update is the same as in `ding-like train`: the same batches and options give the same weights.
`torch.manual_seed` decides the initial weights and every later draw.

States must be one vector. Actions must be one bounded vector or, for BC and CQL, one `Discrete` choice. Distances,
densities and entropies of actions are measured in the env's units. No agent has been tested on a GPU.

An agent's own arguments come first. Give the shared arguments, which `BaseAgent` lists, as keywords. `model_params` and
`optimizers` name each network by its role, such as `p` for the policy and `q` for the critics. Unless an agent says
otherwise, a network has the hidden layers `[256, 256]` and learns with Adam at 3e-4.

The built-in agents also take `executor`: `"auto"`, `"eager"`, `"compiled"` or `"cuda_graph"`. On the CPU, the default
`"auto"` compiles the update after 1,000 calls, if every optimiser is `adam`.
"""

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
