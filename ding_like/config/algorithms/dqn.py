"""The settings of DQN."""

from typing import Literal

from ding_like.config.algorithms.q_learning import QConfig, QLearnConfig


class DQNLearnConfig(QLearnConfig):
    loss: Literal["mse", "huber"] = "mse"
    """`mse` is the squared TD error; `huber` is half of it up to an error of 1, and linear beyond."""


class DQNConfig(QConfig):
    type: str | None = "dqn"
    learn: DQNLearnConfig = DQNLearnConfig()
