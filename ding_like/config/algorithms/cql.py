"""The settings of CQL, for continuous and for discrete actions."""

from typing import Literal, Self

from pydantic import model_validator

from ding_like.config.algorithms.offline import OfflineLearnConfig, ValueConfig, ValueLearnConfig
from ding_like.config.algorithms.q_learning import QTargetConfig
from ding_like.config.algorithms.sac import SoftLearnConfig
from ding_like.config.schema import Schedule
from ding_like.config.schema.fields import Count, NonNegative, Number, Positive


class ConservativeLearnConfig(ValueLearnConfig, SoftLearnConfig):
    with_q_entropy: bool = False
    """Put the entropy bonus into the critics' target."""
    min_q_weight: NonNegative = 1.0
    """The weight of the penalty on values outside the data."""
    with_lagrange: bool = False
    """Learn a further factor of the penalty, which rises while the gap is above `lagrange_thresh`."""
    lagrange_thresh: Number = -1.0
    """The gap in value above which that factor rises. For CQL it must then be 0 or more."""
    initial_lagrange: Positive = 1.0
    """That factor's first value."""
    learning_rate_lagrange: Positive | Schedule = 3e-4
    """Adam's learning rate for that factor."""


class CQLLearnConfig(ConservativeLearnConfig):
    num_actions: Count = 10
    """Actions drawn for the penalty from each of the actor, the actor at the next state, and the whole box."""

    @model_validator(mode="after")
    def _threshold_can_be_met(self) -> Self:
        if self.with_lagrange and self.lagrange_thresh < 0:
            raise ValueError("with_lagrange needs a lagrange_thresh of 0 or more, such as 10. Set one")
        return self


class CQLConfig(ValueConfig):
    type: str | None = "cql"
    obs_norm: bool = False
    learn: CQLLearnConfig = CQLLearnConfig()


class DiscreteCQLLearnConfig(OfflineLearnConfig, QTargetConfig):
    min_q_weight: NonNegative = 1.0
    """The weight of the penalty on values outside the data."""
    loss: Literal["mse", "huber"] = "mse"
    """`mse` is the squared TD error; `huber` is half of it up to an error of 1, and linear beyond."""


class DiscreteCQLConfig(ValueConfig):
    type: str | None = "discrete_cql"
    obs_norm: bool = False
    learn: DiscreteCQLLearnConfig = DiscreteCQLLearnConfig()
