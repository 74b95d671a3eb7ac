"""The settings of C51, Rainbow, QR-DQN and IQN."""

from ding_like.config import schema
from ding_like.config.algorithms.dqn import DQNLearnConfig
from ding_like.config.algorithms.q_learning import QConfig, QLearnConfig, QOtherConfig
from ding_like.config.schema.fields import Count, Fraction, Positive


class C51Config(QConfig):
    type: str | None = "c51"


class RainbowLearnConfig(DQNLearnConfig):
    update_per_collect: Count = 1
    batch_size: Count = 32


class RainbowOtherConfig(QOtherConfig):
    eps: schema.EpsConfig = schema.EpsConfig(start=0.05, end=0.05, decay=100_000)
    replay_buffer: schema.ReplayConfig = schema.ReplayConfig(replay_buffer_size=100_000)


class RainbowConfig(QConfig):
    type: str | None = "rainbow"
    discount_factor: Fraction = 0.99
    nstep: Count = 3
    priority: bool = True
    priority_IS_weight: bool = True
    learn: RainbowLearnConfig = RainbowLearnConfig()
    other: RainbowOtherConfig = RainbowOtherConfig()


class QuantileLearnConfig(QLearnConfig):
    kappa: Positive = 1.0
    """The TD error at which the quantile loss turns from quadratic to linear."""


class QRDQNConfig(QConfig):
    type: str | None = "qrdqn"
    learn: QuantileLearnConfig = QuantileLearnConfig()


class IQNConfig(QRDQNConfig):
    type: str | None = "iqn"
