"""Rainbow (Hessel et al., 2018): double, dueling, noisy, distributional, n-step and prioritised Q-learning."""

from collections.abc import Mapping
from typing import Any

from torch import Tensor

from ding_like.config import schema
from ding_like.config.schema import Count, Fraction
from ding_like.policy.c51 import C51Policy
from ding_like.policy.dqn import DQNLearnConfig, scalar_losses
from ding_like.policy.q_learning import Backup, QConfig, QOtherConfig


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


class RainbowDQNPolicy(C51Policy):
    """C51 with all six ingredients on. With a model that gives no `distribution`, it has DQN's loss."""

    Config = RainbowConfig
    default_model = "rainbowdqn"

    def check_outputs(self, output: Mapping[str, Any], rows: int) -> None:
        if "distribution" in output:
            super().check_outputs(output, rows)

    def losses(self, backup: Backup) -> tuple[Tensor, Tensor]:
        if "distribution" in backup.online:
            return super().losses(backup)
        return scalar_losses(backup, self.settings.learn.loss)
