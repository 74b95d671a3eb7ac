"""The settings that the Q-learning algorithms share."""

from ding_like.config import schema
from ding_like.config.schema import Schedule
from ding_like.config.schema.fields import Count, Fraction, Positive
from ding_like.config.schema.optimizer import OptimizerConfig


class QTargetConfig(schema.Section):
    learning_rate: Positive | Schedule = 1e-3
    """The learning rate."""
    double: bool = True
    """Double Q-learning: the online network chooses the next action, and the target network values it."""
    grad_clip_value: Positive | None = None
    """The largest norm of the gradient; null for no limit."""
    target_update_freq: Count | None = 100
    """Updates between copies to the target network. If null, the target moves by `target_theta` at each update."""
    target_theta: Fraction = 0.005
    """The Polyak coefficient (tau) of the target network. It applies only if `target_update_freq` is null."""


class QLearnConfig(OptimizerConfig, QTargetConfig, schema.OffPolicyLearnConfig):
    update_per_collect: Count = 3


class QOtherConfig(schema.OffPolicyOtherConfig):
    eps: schema.EpsConfig = schema.EpsConfig()
    """The schedule of epsilon, the probability of a random action."""


class QConfig(schema.OffPolicyConfig):
    discount_factor: Fraction = 0.97
    learn: QLearnConfig = QLearnConfig()
    other: QOtherConfig = QOtherConfig()
