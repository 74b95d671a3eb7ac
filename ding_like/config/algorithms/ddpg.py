"""The settings of DDPG and TD3."""

from typing import Self

from pydantic import model_validator

from ding_like.config import schema
from ding_like.config.schema import Schedule
from ding_like.config.schema.fields import Count, Fraction, NonNegative, Number, Positive, Whole
from ding_like.config.schema.optimizer import OptimizerConfig


class NoiseRange(schema.Section):
    min: Number = -0.5
    """The lower limit, on the scale [-1, 1]."""
    max: Number = 0.5
    """The upper limit, on the scale [-1, 1]."""

    @model_validator(mode="after")
    def _rises(self) -> Self:
        if self.min > self.max:
            raise ValueError("its min is above its max. Swap them")
        return self


class DDPGLearnConfig(OptimizerConfig, schema.OffPolicyLearnConfig):
    batch_size: Count = 256
    learning_rate_actor: Positive | Schedule = 1e-3
    """The learning rate for the actor."""
    learning_rate_critic: Positive | Schedule = 1e-3
    """The learning rate for the critics."""
    target_theta: Fraction = 0.005
    """The Polyak coefficient (tau): how far the target networks move at each update of the actor."""
    actor_update_freq: Count = 1
    """The actor is updated once in this many updates of the critics."""
    noise: bool = False
    """Target policy smoothing: add noise to the next action in the critics' target."""
    noise_sigma: NonNegative = 0.2
    """The standard deviation of the noise on the next action, on the scale [-1, 1]."""
    noise_range: NoiseRange = NoiseRange()
    """The limits at which the noise on the next action is clipped."""


class DDPGCollectConfig(schema.CollectConfig):
    n_sample: Count = 1
    noise_sigma: NonNegative | Schedule = 0.1
    """The standard deviation of the exploration noise, for actions scaled to [-1, 1]."""


class DDPGOtherConfig(schema.OffPolicyOtherConfig):
    replay_buffer: schema.ReplayConfig = schema.ReplayConfig(replay_buffer_size=100_000)


class DDPGConfig(schema.OffPolicyConfig):
    type: str | None = "ddpg"
    random_collect_size: Whole = 25_000
    learn: DDPGLearnConfig = DDPGLearnConfig()
    collect: DDPGCollectConfig = DDPGCollectConfig()
    other: DDPGOtherConfig = DDPGOtherConfig()


class TD3LearnConfig(DDPGLearnConfig):
    actor_update_freq: Count = 2
    noise: bool = True


class TD3Config(DDPGConfig):
    type: str | None = "td3"
    learn: TD3LearnConfig = TD3LearnConfig()
