"""QR-DQN: Dabney et al. (2018), "Distributional Reinforcement Learning with Quantile Regression"."""

from collections.abc import Mapping

import torch
from torch import Tensor

from ding_like.config.algorithms.distributional import QRDQNConfig
from ding_like.policy.q_learning import CHOOSER, TARGET, QLearningPolicy, outputs_of, q_outputs
from ding_like.policy.replay import weighted_mean
from ding_like.rl_utils.distributional import quantile_loss
from ding_like.rl_utils.masks import best_action
from ding_like.rl_utils.shapes import require_shape
from ding_like.rl_utils.td import select
from ding_like.utils.tree import Columns


class QRDQNPolicy(QLearningPolicy[QRDQNConfig]):
    """QR-DQN (`qrdqn`), for Discrete actions. It learns N quantiles of the return, at fixed fractions.

    With prioritised replay, a transition's priority is its loss.

    The default model is `ding_like.model.QRDQN`. Your own model's `forward(obs)` returns a dict with `q`, the quantiles
    [B, A, N]; `tau`, their fractions [B, N]; and `logit`, their means [B, A].
    """

    Config = QRDQNConfig
    default_model = "qrdqn"
    model_form = (
        "forward(obs) must return a dict with 'q', quantiles [B, A, N]; 'tau', their fractions [B, N]; and 'logit', "
        "their means [B, A]."
    )

    def check_outputs(self, output: Mapping[str, Tensor], rows: int) -> None:
        require_shape("q", output["q"], rows, self.actions.size, count := output["q"].shape[-1])
        require_shape("tau", output.get("tau"), rows, count)

    def td_loss(self, batch: Columns, noise: Tensor | None = None) -> dict[str, Tensor]:
        """The quantile Huber loss of each quantile of (s, a) against each r + discount * target quantile."""
        learn = self.settings.learn
        with torch.no_grad():
            next_obs = self.preprocess(batch["next_obs"])
            target = outputs_of(self.target_model, next_obs, noise, TARGET)
            chooser = outputs_of(self.model, next_obs, noise, CHOOSER) if learn.double else target
            next_action = best_action(chooser["logit"], self.legal(batch["next_obs"]))
        online = outputs_of(self.model, self.preprocess(batch["obs"]), noise)
        reward, discount = self.scale_reward(batch["reward"]), self.discount_of(batch)

        quantiles, next_quantiles = select(online["q"], batch["action"]), select(target["q"], next_action)
        losses = quantile_loss(quantiles, online["tau"], next_quantiles, reward, discount, learn.kappa)
        return q_outputs(weighted_mean(losses, batch), losses.detach(), online["logit"], target["logit"])
