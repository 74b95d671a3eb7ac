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
    """Learn a Lagrange multiplier for the penalty. It rises while the penalised gap exceeds `lagrange_thresh`."""
    lagrange_thresh: Number = -1.0
    """The gap in Q-values above which the Lagrange multiplier rises. CQL's `with_lagrange` needs 0 or more."""
    initial_lagrange: Positive = 1.0
    """The initial value of the Lagrange multiplier."""
    learning_rate_lagrange: Positive | Schedule = 3e-4
    """Adam's learning rate for the Lagrange multiplier."""


class CQLLearnConfig(ConservativeLearnConfig):
    num_actions: Count = 10
    """Actions sampled for the penalty from each source: the actor, the actor at the next state, and uniformly."""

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
    """The loss on the TD error: squared (`mse`), or the Huber loss with a threshold of 1 (`huber`)."""


class DiscreteCQLConfig(ValueConfig):
    type: str | None = "discrete_cql"
    obs_norm: bool = False
    learn: DiscreteCQLLearnConfig = DiscreteCQLLearnConfig()
