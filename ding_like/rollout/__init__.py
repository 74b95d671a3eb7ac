"""The act-step-record loop, and evaluation. Internal."""

from ding_like.rollout.evaluation import Evaluation as Evaluation
from ding_like.rollout.evaluation import evaluate as evaluate
from ding_like.rollout.loop import Rollout as Rollout
from ding_like.rollout.loop import roll_out as roll_out
