"""Off-policy evaluation: a policy's value, estimated from logged data."""

from ding_like.model.dynamics import GaussianDynamics
from ding_like.ope.estimate import Estimate
from ding_like.ope.fitted_q import fqe
from ding_like.ope.model_based import mb_ope

__all__ = ["Estimate", "GaussianDynamics", "fqe", "mb_ope"]
