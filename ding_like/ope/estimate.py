"""What an estimator returns, and the discount that it uses."""

import logging
from dataclasses import dataclass

from ding_like.config.checks.section import validate_part
from ding_like.config.schema.ope import OpeConfig
from ding_like.ope.problem import OPEProblem

_USUAL_DISCOUNT = 0.99


@dataclass(frozen=True)
class Estimate:
    """A policy's estimated value. `float(estimate)` is its `value`."""

    value: float
    """The mean discounted sum of rewards from an episode's start, in the data's own units."""
    method: str
    discount: float
    diagnostics: dict[str, float]
    """Numbers that say how far to trust it."""
    warnings: list[str]

    def __float__(self) -> float:
        return self.value


def log_warnings(estimate: Estimate) -> Estimate:
    for warning in estimate.warnings:
        logging.getLogger("ding_like").warning(warning)
    return estimate


def discount_for(problem: OPEProblem, given: float | None) -> float:
    if (discount := validate_part(OpeConfig, {"discount": given}, ("ope",)).discount) is not None:
        return discount
    return _USUAL_DISCOUNT if problem.policy is None else float(problem.policy.settings.discount_factor)
