"""What an estimator returns, and the arguments that all take."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

from ding_like.config.checks.section import validate_section
from ding_like.config.keys import SchemaKeys
from ding_like.config.problems import Problems
from ding_like.config.schema import Section
from ding_like.config.schema.ope import OpeConfig
from ding_like.ope.problem import OPEProblem
from ding_like.utils.errors import ConfigError, did_you_mean

S = TypeVar("S", bound=Section)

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


def checked_settings(schema: type[S], section: str | None, given: Mapping[str, Any]) -> S:
    """Return the settings of `ope`, or of one of its sections."""
    where, problems = ("ope", section) if section else ("ope",), Problems()
    for name in sorted(given.keys() - schema.model_fields.keys()):
        raise ConfigError(f"{'.'.join(where)} has no setting '{name}'.{did_you_mean(name, schema.model_fields)}")
    settings = validate_section(schema, dict(given), where, SchemaKeys(), problems)
    problems.raise_any()
    assert settings is not None
    return settings


def discount_for(problem: OPEProblem, given: float | None) -> float:
    if (discount := checked_settings(OpeConfig, None, {"discount": given}).discount) is not None:
        return discount
    return _USUAL_DISCOUNT if problem.policy is None else float(problem.policy.settings.discount_factor)
