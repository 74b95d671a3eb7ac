"""Reinforcement learning as a pipeline of middleware."""

from typing import TYPE_CHECKING

from ding_like.lazy import lazy_exports

if TYPE_CHECKING:
    from ding_like.api.agent import Agent
    from ding_like.api.algorithms import (
        A2C,
        BC,
        C51,
        CQL,
        DDPG,
        DMIL,
        DOGE,
        DQN,
        H2O,
        IMPALA,
        IQL,
        IQN,
        MOPP,
        PPO,
        QRDQN,
        R2D2,
        SAC,
        TD3,
        TD3BC,
        DiscreteBC,
        DiscreteCQL,
        DiscreteSAC,
        Rainbow,
        RecurrentPPO,
    )
    from ding_like.api.functions import evaluate, load, train
    from ding_like.recipes.trained.loading import load_policy
else:
    __getattr__, __dir__ = lazy_exports(__name__)

__all__ = [
    "A2C",
    "BC",
    "C51",
    "CQL",
    "DDPG",
    "DMIL",
    "DOGE",
    "DQN",
    "H2O",
    "IMPALA",
    "IQL",
    "IQN",
    "MOPP",
    "PPO",
    "QRDQN",
    "R2D2",
    "SAC",
    "TD3",
    "TD3BC",
    "Agent",
    "DiscreteBC",
    "DiscreteCQL",
    "DiscreteSAC",
    "Rainbow",
    "RecurrentPPO",
    "__version__",
    "evaluate",
    "load",
    "load_policy",
    "train",
]
__version__ = "0.1.0"
