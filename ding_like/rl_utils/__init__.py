"""Pure losses and returns: tensors in, unreduced tensors out."""

from ding_like.rl_utils.distributions import gaussian_entropy, gaussian_log_prob, squashed_gaussian_sample
from ding_like.rl_utils.policy_gradient import clipped_surrogate_loss, standardise
from ding_like.rl_utils.returns import bootstrap_discount, gae
from ding_like.rl_utils.td import huber, q_learning_error, td_error

__all__ = [
    "bootstrap_discount",
    "clipped_surrogate_loss",
    "gae",
    "gaussian_entropy",
    "gaussian_log_prob",
    "huber",
    "q_learning_error",
    "squashed_gaussian_sample",
    "standardise",
    "td_error",
]
