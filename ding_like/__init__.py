"""Agents, and the functions that train, load and score them.

Each algorithm is a class. All of them have the methods of `Agent`, such as `predict`, `evaluate` and `save`.

| Learns from | Base class, with `learn` | Algorithms |
|---|---|---|
| An env | `OnlineAgent` | `PPO`, `RecurrentPPO`, `A2C`, `IMPALA`, `SAC`, `TD3`, `DDPG`, `DiscreteSAC` |
| An env, by Q-learning | `OnlineAgent` | `DQN`, `Rainbow`, `C51`, `QRDQN`, `IQN`, `R2D2` |
| Logged data | `OfflineAgent` | `BC`, `IQL`, `CQL`, `TD3BC`, `DOGE`, `DMIL`, `MOPP`, `H2O` |
| Logged data with discrete actions | `OfflineAgent` | `DiscreteBC`, `DiscreteCQL` |

The reference page "Keywords" lists the `settings` that each class takes. Your editor completes them too.
"""

from typing import TYPE_CHECKING

from ding_like.lazy import lazy_exports

if TYPE_CHECKING:
    from ding_like.api.agent import Agent, OfflineAgent, OnlineAgent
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
    from ding_like.recipes.trained.loading import TrainedPolicy, load_policy
    from ding_like.recipes.trained.scores import Difference, Scores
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
    "Difference",
    "DiscreteBC",
    "DiscreteCQL",
    "DiscreteSAC",
    "OfflineAgent",
    "OnlineAgent",
    "Rainbow",
    "RecurrentPPO",
    "Scores",
    "TrainedPolicy",
    "__version__",
    "evaluate",
    "load",
    "load_policy",
    "train",
]
__version__ = "0.1.0"
