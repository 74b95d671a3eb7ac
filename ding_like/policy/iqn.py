"""Implicit quantile networks (Dabney et al., 2018)."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ding_like.config.algorithms.distributional import IQNConfig
from ding_like.policy.qrdqn import QRDQNPolicy


class IQNPolicy(QRDQNPolicy):
    """QR-DQN at fractions drawn anew for each row and forward pass. Evaluation spaces them evenly."""

    Config = IQNConfig
    default_model = "iqn"
    fractions_key = "quantiles"
    model_form = (
        "forward(obs, noise=None) must return a dict with 'q', the quantiles [B, A, N] at the fractions noise [B, N] "
        "or at its own; 'quantiles', those fractions; and 'logit', the means [B, A]. Its attribute num_quantiles is N."
    )

    def check_outputs(self, output: Mapping[str, Any], rows: int) -> None:
        super().check_outputs(output, rows)
        if output["q"].shape[2] != self.model.num_quantiles:
            raise ValueError(f"q has {output['q'].shape[2]} quantiles, but num_quantiles is {self.model.num_quantiles}")

    def draw_noise(self, rng: np.random.Generator, passes: int, rows: int) -> tuple[np.ndarray, ...]:
        count: Any = self.model.num_quantiles
        return (rng.random((passes, rows, count), np.float32),)
