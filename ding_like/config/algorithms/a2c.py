"""The settings of A2C."""

from ding_like.config import schema
from ding_like.config.algorithms.on_policy import OnPolicyCollectConfig, OnPolicyLearnConfig
from ding_like.config.schema import Schedule
from ding_like.config.schema.fields import Count, Fraction, NonNegative, Positive


class A2CLearnConfig(OnPolicyLearnConfig):
    learning_rate: Positive | Schedule = 1e-3
    entropy_weight: NonNegative | Schedule = 0.01
    adv_norm: bool = False
    value_norm: bool = False
    betas: tuple[schema.BelowOne, schema.BelowOne] = (0.9, 0.999)
    """Adam's decay rates."""
    eps: Positive = 1e-8
    """The epsilon of Adam or RMSprop."""


class A2CCollectConfig(OnPolicyCollectConfig):
    n_sample: Count = 64
    """Transitions in each rollout. Keep it below twice `learn.batch_size`: a longer rollout is split into several
    updates, and all but the first are off-policy.
    """


class A2CConfig(schema.PolicyConfig):
    type: str | None = "a2c"
    discount_factor: Fraction = 0.9
    learn: A2CLearnConfig = A2CLearnConfig()
    collect: A2CCollectConfig = A2CCollectConfig()
