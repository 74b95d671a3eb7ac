"""The settings of behaviour cloning."""

from typing import Literal

from ding_like.config.algorithms.offline import ContinuousLearnConfig, OfflineConfig, OfflineLearnConfig
from ding_like.config.schema import Schedule
from ding_like.config.schema.fields import Positive


class BCLearnConfig(ContinuousLearnConfig):
    learning_rate: Positive | Schedule = 3e-4
    """The learning rate."""
    loss: Literal["nll", "mse"] = "nll"
    """Raise the likelihood of the logged actions (`nll`), or lower the deterministic action's squared error (`mse`)."""


class BCConfig(OfflineConfig):
    type: str | None = "bc"
    learn: BCLearnConfig = BCLearnConfig()


class DiscreteBCLearnConfig(OfflineLearnConfig):
    learning_rate: Positive | Schedule = 3e-4
    """The learning rate."""


class DiscreteBCConfig(OfflineConfig):
    type: str | None = "discrete_bc"
    learn: DiscreteBCLearnConfig = DiscreteBCLearnConfig()
