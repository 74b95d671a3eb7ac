"""What makes one evaluation better than another: a measure, its direction, and bounds on other measures."""

import math
import operator
import re
from collections.abc import Callable
from typing import Annotated, NamedTuple, Self

from pydantic import AfterValidator, Field, model_validator

from ding_like.config.schema.fields import Section

RETURN = "return"
_RELATIONS = {"<=": operator.le, "<": operator.lt, ">=": operator.ge, ">": operator.gt}
_BOUND = re.compile(r"\s*([^<>=]*[^<>=\s])\s*([<>]=?)\s*([-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)\s*")


class Bound(NamedTuple):
    measure: str
    relation: str
    limit: float

    @classmethod
    def parse(cls, text: str) -> Self:
        if not (found := _BOUND.fullmatch(text)):
            raise ValueError("Input should be a measure, one of <=, <, >= and >, and a number, as in 'cost <= 10'")
        return cls(found[1], found[2], float(found[3]))

    def holds(self, value: float) -> bool:
        return bool(_RELATIONS[self.relation](value, self.limit))

    def excess(self, value: float) -> float:
        """Return how far `value` is past the limit, as a share of the limit, so that units do not matter."""
        if self.holds(value):
            return 0.0
        return math.inf if math.isnan(value) else abs(value - self.limit) / (abs(self.limit) or 1.0)

    def __str__(self) -> str:
        return f"{self.measure} {self.relation} {self.limit:.12g}"


class Rank(NamedTuple):
    """The greater is the better: to keep the bounds comes first, then to come near them, and then the measure."""

    keeps_bounds: bool
    nearness: float
    gain: float


class Objective(NamedTuple):
    measure: str = RETURN
    minimize: bool = False
    bounds: tuple[Bound, ...] = ()

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys([self.measure, *(bound.measure for bound in self.bounds)]))

    def rank(self, value_of: Callable[[str], float]) -> Rank:
        """`value_of` gives a measure by its name. One that is NaN is as bad as can be."""
        gain = value_of(self.measure) * (-1 if self.minimize else 1)
        return Rank(
            all(bound.holds(value_of(bound.measure)) for bound in self.bounds),
            -sum(bound.excess(value_of(bound.measure)) for bound in self.bounds),
            -math.inf if math.isnan(gain) else gain,
        )

    @property
    def conditions(self) -> str:
        return " and ".join(map(str, self.bounds))

    def __str__(self) -> str:
        text = f"{'minimize' if self.minimize else 'maximize'} {self.measure}"
        return f"{text} subject to {self.conditions}" if self.bounds else text


def _check_bounds(given: str | list[str]) -> str | list[str]:
    for text in [given] if isinstance(given, str) else given:
        Bound.parse(text)
    return given


_Name = Annotated[str, Field(min_length=1)]


class BestConfig(Section):
    maximize: _Name | None = None
    """The metric to maximise: `return` (the default), `is_success` or one of `env.info_keys`. A name means the mean
    over the episodes, unless it ends in `_min`, `_max` or `_std`. The return breaks ties."""
    minimize: _Name | None = None
    """The metric to minimise, instead of `maximize`."""
    subject_to: Annotated[str | list[str], AfterValidator(_check_bounds)] | None = None
    """A bound such as `violation <= 0.1`, or a list of them. `<`, `>=` and `>` work too. If no evaluation meets the
    bounds, the nearest wins."""

    @model_validator(mode="after")
    def _has_one_direction(self) -> Self:
        if self.maximize is not None and self.minimize is not None:
            raise ValueError("it has both `maximize` and `minimize`. Keep one, and bound the other with `subject_to`")
        return self

    @property
    def objective(self) -> Objective:
        bounds = [self.subject_to] if isinstance(self.subject_to, str) else self.subject_to or []
        name = self.minimize or self.maximize or RETURN
        return Objective(name, self.minimize is not None, tuple(map(Bound.parse, bounds)))
