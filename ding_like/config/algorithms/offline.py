"""The settings that the offline algorithms share."""

from typing import Literal

from ding_like.config import schema
from ding_like.config.schema.fields import Count, Fraction
from ding_like.config.schema.optimizer import OptimizerConfig


class OfflineLearnConfig(OptimizerConfig, schema.LearnConfig):
    batch_size: Count = 256
    train_epoch: Count | None = None
    """Stop after this many passes over the data. It applies to runs built from a config, not to your own pipeline."""


class ContinuousLearnConfig(OfflineLearnConfig):
    action_units: Literal["unit", "env"] = "unit"
    """Whether distances, noise and densities of actions are measured on the scale [-1, 1] or in the env's units."""


class ValueLearnConfig(ContinuousLearnConfig):
    target_theta: Fraction = 0.005
    """The Polyak coefficient (tau): how far the target networks move at each target update."""
    target_update_freq: Count = 1
    """Make only every nth of the algorithm's target updates."""


class OfflineConfig(schema.PolicyConfig):
    obs_norm: bool = True
    """Standardise observations with the data's statistics."""
    learn: OfflineLearnConfig = OfflineLearnConfig()


class ValueConfig(OfflineConfig):
    nstep: Count = 1
    """Steps of logged reward in each target."""
