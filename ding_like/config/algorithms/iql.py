"""The settings of IQL."""

from typing import Annotated

from pydantic import Field

from ding_like.config.algorithms.offline import ValueConfig, ValueLearnConfig
from ding_like.config.schema import Schedule
from ding_like.config.schema.fields import Count, NonNegative, Number, Positive


class IQLLearnConfig(ValueLearnConfig):
    learning_rate_value: Positive | Schedule = 3e-4
    """The learning rate for the network that values states."""
    learning_rate_q: Positive | Schedule = 3e-4
    """The learning rate for the critics."""
    learning_rate_policy: Positive | Schedule = 3e-4
    """The learning rate for the actor."""
    expectile: Annotated[Number, Field(gt=0, lt=1)] = 0.8
    """The expectile that the value network fits: 0.5 is the mean of the logged actions, and near 1 is the best."""
    temperature: NonNegative = 2.0
    """A logged action's weight is `exp(temperature * advantage)`. At 0 this is behaviour cloning."""


class IQLConfig(ValueConfig):
    type: str | None = "iql"
    value_hidden_size_list: list[Count] = [256, 256]  # noqa: RUF012 (pydantic copies it)
    """The widths of the hidden layers of the network that values states."""
    learn: IQLLearnConfig = IQLLearnConfig()
