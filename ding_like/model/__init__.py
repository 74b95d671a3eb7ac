"""Stock networks."""

from ding_like.model.template.q_learning import DQN
from ding_like.model.template.qac import ContinuousQAC
from ding_like.model.template.vac import VAC

__all__ = ["DQN", "VAC", "ContinuousQAC"]
