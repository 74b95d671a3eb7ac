"""The settings of DQN."""

from typing import Literal

from ding_like.config.algorithms.q_learning import QConfig, QLearnConfig


class DQNLearnConfig(QLearnConfig):
    loss: Literal["mse", "huber"] = "mse"
    """The loss on the TD error: squared (`mse`), or the Huber loss with a threshold of 1 (`huber`)."""


class DQNConfig(QConfig):
    type: str | None = "dqn"
    learn: DQNLearnConfig = DQNLearnConfig()
