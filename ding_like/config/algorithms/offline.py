"""The settings that the offline algorithms share."""

from typing import Literal

from ding_like.config import schema
from ding_like.config.schema.fields import Count, Fraction
from ding_like.config.schema.optimizer import OptimizerConfig


class OfflineLearnConfig(OptimizerConfig, schema.LearnConfig):
    batch_size: Count = 256
    train_epoch: Count | None = None
    """Passes over the data, after which a run that is built from a config stops."""


class ContinuousLearnConfig(OfflineLearnConfig):
    action_units: Literal["unit", "env"] = "unit"
    """Whether distances, noise and densities of actions are measured on the scale [-1, 1] or in the env's units."""


class ValueLearnConfig(ContinuousLearnConfig):
    target_theta: Fraction = 0.005
    """The share by which the targets move."""
    target_update_freq: Count = 1
    """They move on one in so many of the occasions that the algorithm gives."""


class OfflineConfig(schema.PolicyConfig):
    obs_norm: bool = True
    """Standardise observations with the data's statistics."""
    learn: OfflineLearnConfig = OfflineLearnConfig()


class ValueConfig(OfflineConfig):
    nstep: Count = 1
    """Steps of logged reward in each target."""
