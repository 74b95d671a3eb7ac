"""The settings that PPO and A2C share."""

from ding_like.config import schema
from ding_like.config.schema import Schedule
from ding_like.config.schema.fields import Count, Fraction, NonNegative, Positive
from ding_like.config.schema.optimizer import OptimizerConfig


class OnPolicyLearnConfig(OptimizerConfig, schema.LearnConfig):
    learning_rate: Positive | Schedule = 3e-4
    """The learning rate."""
    value_weight: NonNegative = 0.5
    """The weight of the critic's mean squared error, which is neither halved nor clipped."""
    entropy_weight: NonNegative | Schedule = 0.0
    """The weight of the entropy bonus."""
    adv_norm: bool = True
    """Standardise the advantages of each minibatch."""
    value_norm: bool = True
    """Let the critic predict returns divided by their running standard deviation."""
    grad_clip_value: Positive | None = 0.5
    """The largest norm of the gradient; null for no limit."""


class OnPolicyCollectConfig(schema.CollectConfig):
    n_sample: Count = 2048
    gae_lambda: Fraction = 0.95
    """GAE's lambda. 0 gives one-step TD errors, and 1 gives Monte Carlo returns up to the end of the rollout."""
