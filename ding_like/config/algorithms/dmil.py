"""The settings of DMIL."""

from typing import Literal

from ding_like.config.algorithms.offline import ContinuousLearnConfig, OfflineConfig
from ding_like.config.schema import Schedule
from ding_like.config.schema.fields import Count, NonNegative, Positive, Whole


class DMILLearnConfig(ContinuousLearnConfig):
    learning_rate_policy: Positive | Schedule = 3e-4
    """The learning rate for the actor."""
    learning_rate_dynamics: Positive | Schedule = 1e-4
    """The learning rate for the dynamics."""
    learning_rate_discriminator: Positive | Schedule = 1e-4
    """The learning rate for the discriminator."""
    alpha1: NonNegative = 10.0
    """The weight of the demonstrations in the actor's loss."""
    alpha2: NonNegative = 10.0
    """The weight of the demonstrations in the dynamics' loss."""
    loss: Literal["nll", "mse"] = "nll"
    """With `mse`, minus the deterministic action's squared error stands for the actor's log-likelihood."""
    train_f_steps: Whole = 1000
    """The first updates, in which only the dynamics learn."""


class DMILConfig(OfflineConfig):
    type: str | None = "dmil"
    dynamics_hidden_size_list: list[Count] = [256, 256]  # noqa: RUF012 (pydantic copies it)
    """The widths of the dynamics' hidden layers."""
    discriminator_hidden_size_list: list[Count] = [512, 512]  # noqa: RUF012
    """The widths of the discriminator's hidden layers."""
    rollout_freq: Count = 1000
    """Updates between additions of generated rows."""
    rollout_size: Count | None = None
    """Rows in each; a tenth of the demonstrations' if left out."""
    model_buffer_size: Count | None = None
    """The generated rows that are kept; as many as the demonstrations have if left out."""
    learn: DMILLearnConfig = DMILLearnConfig()
