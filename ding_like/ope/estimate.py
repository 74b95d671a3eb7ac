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
    """The estimator: `fqe`, `model_based` or `holdout`."""
    discount: float
    """The discount factor that was used."""
    diagnostics: dict[str, float]
    """Numbers that say how far to trust the estimate.

    | Key | Method | Meaning |
    |---|---|---|
    | `action_distance` | Both | The root mean squared distance from the logged actions, scaled to [-1, 1] |
    | `starts` | Both | The number of states that the estimate averages over |
    | `spread` | FQE | The highest critic's estimate minus the lowest. Critics that agree can still be wrong |
    | `td_error` | FQE | The root mean squared TD error of the fitted critics |
    | `rows`, `updates` | FQE | The size of the sample, and the number of updates |
    | `episode_steps` | Model | The longest rollout. Later rewards are left out |
    | `standard_error` | Model | The standard error of the mean over the rollouts, without the model's own error |
    | `model_error` | Model | The error on the 10% of rows held out: 0 is perfect, 1 no better than a constant |
    | `obs_error`, `reward_error` | Model | The errors on those rows in the data's units |
    | `disagreement` | Model | How far the ensemble's members differ on those rows |
    | `rollout_disagreement` | Model | The same in the rollouts. If it is much larger, they have left the data |

    For discrete actions, `action_distance` is the share of actions that differ.
    """
    warnings: list[str]
    """Reasons to doubt the estimate. `fqe` and `mb_ope` also log them."""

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
