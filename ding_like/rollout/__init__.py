"""The act-step-record loop, and evaluation."""

from ding_like.rollout.evaluation import Evaluation, evaluate
from ding_like.rollout.loop import Rollout, roll_out

__all__ = ["Evaluation", "Rollout", "evaluate", "roll_out"]
