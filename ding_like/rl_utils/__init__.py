"""Pure losses and returns: tensors in, unreduced tensors out."""

from ding_like.rl_utils.distributional import categorical_loss, project_distribution, quantile_loss
from ding_like.rl_utils.distributions import (
    categorical_sample,
    gaussian_entropy,
    gaussian_log_prob,
    squashed_gaussian_sample,
)
from ding_like.rl_utils.masks import best_action, masked_logits
from ding_like.rl_utils.policy_gradient import clipped_surrogate_loss, standardise
from ding_like.rl_utils.returns import bootstrap_discount, gae
from ding_like.rl_utils.sequences import nstep_returns, rescale_value, unscale_value, vtrace
from ding_like.rl_utils.td import huber, select, td_error

__all__ = [
    "best_action",
    "bootstrap_discount",
    "categorical_loss",
    "categorical_sample",
    "clipped_surrogate_loss",
    "gae",
    "gaussian_entropy",
    "gaussian_log_prob",
    "huber",
    "masked_logits",
    "nstep_returns",
    "project_distribution",
    "quantile_loss",
    "rescale_value",
    "select",
    "squashed_gaussian_sample",
    "standardise",
    "td_error",
    "unscale_value",
    "vtrace",
]
