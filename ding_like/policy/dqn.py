"""Deep Q-learning (Mnih et al., 2015), with double targets, n-step returns and prioritised replay."""

from torch import Tensor

from ding_like.config.algorithms.dqn import DQNConfig
from ding_like.policy.q_learning import Backup, QLearningPolicy
from ding_like.rl_utils.td import huber, select, td_error


class DQNPolicy(QLearningPolicy):
    """Learns the mean return of each action."""

    Config = DQNConfig
    default_model = "dqn"
    model_form = "forward(obs) must return action values [B, A], as a tensor or under the key 'logit'."

    def losses(self, backup: Backup) -> tuple[Tensor, Tensor]:
        return scalar_losses(backup, self.settings.learn.loss)


def scalar_losses(backup: Backup, kind: str) -> tuple[Tensor, Tensor]:
    value, next_value = (
        select(backup.online["logit"], backup.action),
        select(backup.target["logit"], backup.next_action),
    )
    error = td_error(value, backup.reward, backup.discount, next_value)
    return huber(error) if kind == "huber" else error.square(), error.detach().abs()
