"""Q-learning by quantile regression (Dabney et al., 2018)."""

from collections.abc import Mapping
from typing import Any, ClassVar

from torch import Tensor

from ding_like.config.algorithms.distributional import QRDQNConfig
from ding_like.policy.q_learning import Backup, QLearningPolicy
from ding_like.rl_utils.distributional import quantile_loss
from ding_like.rl_utils.shapes import require_shape
from ding_like.rl_utils.td import select


class QRDQNPolicy(QLearningPolicy):
    """Learns quantiles of the return at fixed fractions. A row's priority is its loss."""

    Config: ClassVar[Any] = QRDQNConfig
    default_model = "qrdqn"
    fractions_key: ClassVar[str] = "tau"
    model_form = (
        "forward(obs) must return a dict with 'q', quantiles [B, A, N]; 'tau', their fractions [B, N]; and 'logit', "
        "their means [B, A]."
    )

    def check_outputs(self, output: Mapping[str, Any], rows: int) -> None:
        count = output["q"].shape[-1]
        require_shape("q", output["q"], rows, self.actions.size, count)
        require_shape(self.fractions_key, output.get(self.fractions_key), rows, count)

    def losses(self, backup: Backup) -> tuple[Tensor, Tensor]:
        return quantile_losses(backup, self.settings.learn.kappa, self.fractions_key)


def quantile_losses(backup: Backup, kappa: float, fractions_key: str = "tau") -> tuple[Tensor, Tensor]:
    quantiles, following = select(backup.online["q"], backup.action), select(backup.target["q"], backup.next_action)
    loss = quantile_loss(quantiles, backup.online[fractions_key], following, backup.reward, backup.discount, kappa)
    return loss, loss.detach()
