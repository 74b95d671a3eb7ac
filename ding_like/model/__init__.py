"""Stock networks."""

from typing import TYPE_CHECKING

from ding_like.lazy import lazy_exports

if TYPE_CHECKING:
    from ding_like.model.template.board import BoardVAC
    from ding_like.model.template.planning import MOPPModel
    from ding_like.model.template.q_learning import C51DQN, DQN, IQN, QRDQN, RainbowDQN
    from ding_like.model.template.qac import QAC, ContinuousQAC, DiscreteQAC
    from ding_like.model.template.recurrent import DRQN, RecurrentVAC
    from ding_like.model.template.vac import VAC
else:
    __getattr__, __dir__ = lazy_exports(__name__)

__all__ = [
    "C51DQN",
    "DQN",
    "DRQN",
    "IQN",
    "QAC",
    "QRDQN",
    "VAC",
    "BoardVAC",
    "ContinuousQAC",
    "DiscreteQAC",
    "MOPPModel",
    "RainbowDQN",
    "RecurrentVAC",
]
