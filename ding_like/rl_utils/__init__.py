"""Building blocks for the loss of your own algorithm.

The functions take tensors and return one value for each row, so take the mean yourself. B is the batch size, and A the
number of actions.
"""

from ding_like.rl_utils.distributions import categorical_sample
from ding_like.rl_utils.masks import best_action, masked_logits
from ding_like.rl_utils.td import huber, select, td_error

__all__ = ["best_action", "categorical_sample", "huber", "masked_logits", "select", "td_error"]
