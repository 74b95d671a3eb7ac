"""Categorical Q-learning (Bellemare et al., 2017)."""

from collections.abc import Mapping
from typing import Any, ClassVar

import torch
from torch import Tensor

from ding_like.config.algorithms.distributional import C51Config
from ding_like.policy.q_learning import Backup, QLearningPolicy
from ding_like.rl_utils.distributional import categorical_loss
from ding_like.rl_utils.shapes import require_shape
from ding_like.rl_utils.td import select


class C51Policy(QLearningPolicy):
    """Learns the probabilities of evenly spaced returns. A row's priority is its cross-entropy."""

    Config: ClassVar[Any] = C51Config
    default_model = "c51dqn"
    model_form = (
        "forward(obs) must return a dict with 'distribution', probabilities [B, A, N] of the evenly spaced atoms in "
        "the model's buffer `support` [N], and 'logit', their means [B, A]."
    )

    def check_outputs(self, output: Mapping[str, Any], rows: int) -> None:
        support: Any = self.model.support
        require_shape("distribution", output.get("distribution"), rows, self.actions.size, len(support))
        if not (support[1] > support[0] and torch.allclose(support.diff(), support[1] - support[0], rtol=1e-2)):
            raise ValueError("support must rise in even steps")
        if (output["distribution"] < 0).any() or ((output["distribution"].sum(2) - 1).abs() > 1e-3).any():
            raise ValueError("distribution must hold probabilities; apply softmax over its last axis")

    def losses(self, backup: Backup) -> tuple[Tensor, Tensor]:
        probs = select(backup.online["distribution"], backup.action)
        next_probs = select(backup.target["distribution"], backup.next_action)
        support: Any = self.model.support
        loss = categorical_loss(probs, next_probs, backup.reward, backup.discount, support)
        return loss, loss.detach().clamp(min=0)
