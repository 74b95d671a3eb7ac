"""Pure losses and returns: tensors in, unreduced tensors out."""

from ding_like.rl_utils.distributions import categorical_sample
from ding_like.rl_utils.masks import best_action, masked_logits
from ding_like.rl_utils.td import huber, select, td_error

__all__ = ["best_action", "categorical_sample", "huber", "masked_logits", "select", "td_error"]
