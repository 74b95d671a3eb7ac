"""The settings that the Q-learning algorithms share."""

from ding_like.config import schema
from ding_like.config.schema import Schedule
from ding_like.config.schema.fields import Count, Fraction, Positive
from ding_like.config.schema.optimizer import OptimizerConfig


class QTargetConfig(schema.Section):
    learning_rate: Positive | Schedule = 1e-3
    """The learning rate."""
    double: bool = True
    """Let the online network choose the next action, and the target network value it."""
    grad_clip_value: Positive | None = None
    """The largest norm of the gradient; null for no limit."""
    target_update_freq: Count | None = 100
    """Updates between copies to the target network; null moves it by `target_theta` at each update."""
    target_theta: Fraction = 0.005
    """The share by which the target moves at each update, if `target_update_freq` is null."""


class QLearnConfig(OptimizerConfig, QTargetConfig, schema.OffPolicyLearnConfig):
    update_per_collect: Count = 3


class QOtherConfig(schema.OffPolicyOtherConfig):
    eps: schema.EpsConfig = schema.EpsConfig()
    """The schedule of the share of random actions."""


class QConfig(schema.OffPolicyConfig):
    discount_factor: Fraction = 0.97
    learn: QLearnConfig = QLearnConfig()
    other: QOtherConfig = QOtherConfig()
