"""Rainbow (Hessel et al., 2018): double, dueling, noisy, distributional, n-step and prioritised Q-learning."""

from collections.abc import Mapping
from typing import Any

from torch import Tensor

from ding_like.config.algorithms.distributional import RainbowConfig
from ding_like.policy.c51 import C51Policy
from ding_like.policy.dqn import scalar_losses
from ding_like.policy.q_learning import Backup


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
