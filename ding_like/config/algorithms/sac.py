"""The settings of SAC, for continuous and for discrete actions."""

from ding_like.config import schema
from ding_like.config.schema import Schedule
from ding_like.config.schema.fields import Count, Fraction, NonNegative, Number, Positive, Whole
from ding_like.config.schema.optimizer import OptimizerConfig


class SoftLearnConfig(schema.Section):
    learning_rate_q: Positive | Schedule = 3e-4
    """The learning rate for the critics."""
    learning_rate_policy: Positive | Schedule = 3e-4
    """The learning rate for the actor."""
    learning_rate_alpha: Positive | Schedule = 3e-4
    """Adam's learning rate for the logarithm of the temperature."""
    alpha: NonNegative = 0.2
    """The temperature: the weight of the entropy bonus. With `auto_alpha`, this is its initial value."""
    auto_alpha: bool = True
    """Learn the temperature, so that the entropy approaches `target_entropy`."""
    target_entropy: Number | None = None
    """The entropy that `auto_alpha` aims for, in nats. The default is minus the number of action dimensions, or for
    discrete actions half the logarithm of the number of legal actions. It refers to actions scaled to [-1, 1], or
    offline to `learn.action_units`.
    """


class SACLearnConfig(OptimizerConfig, SoftLearnConfig, schema.OffPolicyLearnConfig):
    batch_size: Count = 256
    target_theta: Fraction = 0.005
    """The Polyak coefficient (tau): how far the target critics move towards the critics at each update."""


class SACCollectConfig(schema.CollectConfig):
    n_sample: Count = 1


class SACReplayConfig(schema.ReplayConfig):
    replay_buffer_size: Count = 1_000_000


class SACOtherConfig(schema.OffPolicyOtherConfig):
    replay_buffer: SACReplayConfig = SACReplayConfig()


class SACConfig(schema.OffPolicyConfig):
    type: str | None = "sac"
    random_collect_size: Whole = 10_000
    transition_with_policy_data: bool = True
    learn: SACLearnConfig = SACLearnConfig()
    collect: SACCollectConfig = SACCollectConfig()
    other: SACOtherConfig = SACOtherConfig()


class DiscreteSACConfig(SACConfig):
    type: str | None = "discrete_sac"
