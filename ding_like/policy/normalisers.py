"""Scaling rewards by running statistics."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ding_like.model.moments import RunningMoments
from ding_like.utils.batch import Batch

_MOST_OPEN = 4096  # Abandoned episodes look like paused ones, so only the newest are remembered.


class RewardScaler(nn.Module):
    """Divides rewards by the deviation of the discounted return (Engstrom et al., 2020)."""

    def __init__(self, gamma: float) -> None:
        super().__init__()
        self.gamma, self.moments = gamma, RunningMoments()
        self.open_returns: dict[int, float] = {}

    def observe(self, batch: Batch) -> None:
        """Take in one collection. An episode may be absent from it, as a seat is that waits for its turn."""
        episodes = batch.arrays.get("env_data_id", np.zeros(len(batch), np.int64))
        returns = []
        ends = batch.arrays["terminated"] | batch.arrays.get("truncated", False)
        for episode, reward, done in zip(
            episodes.tolist(), batch.arrays["reward"].tolist(), ends.tolist(), strict=True
        ):
            returns.append(reward + self.gamma * self.open_returns.pop(episode, 0.0))
            if not done:
                self.open_returns[episode] = returns[-1]
        if len(self.open_returns) > (kept := max(_MOST_OPEN, 8 * len(returns))):
            self.open_returns = dict(list(self.open_returns.items())[-kept:])
        self.moments.observe(torch.tensor(returns, dtype=torch.float64))

    def forward(self, reward: Tensor) -> Tensor:
        return reward / self.moments.scale()

    def get_extra_state(self) -> Any:
        return dict(self.open_returns)

    def set_extra_state(self, state: Any) -> None:
        self.open_returns = dict(state)
