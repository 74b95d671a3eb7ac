"""IQN: Dabney et al. (2018), "Implicit Quantile Networks for Distributional Reinforcement Learning"."""

from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor

from ding_like.config.algorithms.distributional import IQNConfig
from ding_like.model import IQN
from ding_like.policy.q_learning import CHOOSER, TARGET, QLearningPolicy, outputs_of, q_outputs
from ding_like.policy.replay import weighted_mean
from ding_like.rl_utils.distributional import quantile_loss
from ding_like.rl_utils.masks import best_action
from ding_like.rl_utils.shapes import require_shape
from ding_like.rl_utils.td import select
from ding_like.utils.tree import Columns


class IQNPolicy(QLearningPolicy[IQNConfig]):
    """IQN (`iqn`), for Discrete actions. It learns quantiles of the return at randomly drawn fractions.

    Each row of each forward pass gets new fractions. Evaluation spaces them evenly.

    The default model is `ding_like.model.IQN`. Your own model has an attribute `num_quantiles`, N, and a method
    `forward(obs, noise=None)`, where `noise` holds the fractions [B, N]. It returns a dict with `q`, the quantiles
    [B, A, N]; `quantiles`, the fractions used; and `logit`, the means [B, A].
    """

    Config = IQNConfig
    default_model = "iqn"
    model_form = (
        "forward(obs, noise=None) must return a dict with 'q', the quantiles [B, A, N] at the fractions noise [B, N] "
        "or at its own; 'quantiles', those fractions; and 'logit', the means [B, A]. Its attribute num_quantiles is N."
    )
    model: IQN  # Or a user's, of the same form.

    def check_outputs(self, output: Mapping[str, Tensor], rows: int) -> None:
        require_shape("q", output["q"], rows, self.actions.size, count := output["q"].shape[-1])
        require_shape("quantiles", output.get("quantiles"), rows, count)
        if count != self.model.num_quantiles:
            raise ValueError(f"q has {count} quantiles, but num_quantiles is {self.model.num_quantiles}")

    def model_noise(self, rng: np.random.Generator, passes: int, rows: int) -> tuple[np.ndarray, ...]:
        return (rng.random((passes, rows, self.model.num_quantiles), np.float32),)

    def td_loss(self, batch: Columns, noise: Tensor | None = None) -> dict[str, Tensor]:
        """The quantile Huber loss. `noise` holds three independent draws of fractions, [3, B, N]."""
        learn = self.settings.learn
        with torch.no_grad():
            next_obs = self.preprocess(batch["next_obs"])
            target = outputs_of(self.target_model, next_obs, noise, TARGET)
            chooser = outputs_of(self.model, next_obs, noise, CHOOSER) if learn.double else target
            next_action = best_action(chooser["logit"], self.legal(batch["next_obs"]))
        online = outputs_of(self.model, self.preprocess(batch["obs"]), noise)
        reward, discount = self.scale_reward(batch["reward"]), self.discount_of(batch)

        quantiles, next_quantiles = select(online["q"], batch["action"]), select(target["q"], next_action)
        losses = quantile_loss(quantiles, online["quantiles"], next_quantiles, reward, discount, learn.kappa)
        return q_outputs(weighted_mean(losses, batch), losses.detach(), online["logit"], target["logit"])
