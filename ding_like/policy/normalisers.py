"""Scaling rewards by running statistics."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ding_like.model.moments import RunningMoments
from ding_like.utils.batch import Batch


class RewardScaler(nn.Module):
    """Divides rewards by the deviation of the discounted return (Engstrom et al., 2020)."""

    def __init__(self, gamma: float) -> None:
        super().__init__()
        self.gamma, self.moments = gamma, RunningMoments()
        self.open_returns: dict[int, float] = {}

    def observe(self, batch: Batch) -> None:
        """Take in one collection. Episodes absent from it are forgotten, which bounds the memory."""
        earlier, self.open_returns = self.open_returns, {}
        episodes = batch.arrays.get("env_data_id", np.zeros(len(batch), np.int64))
        returns = []
        ends = batch.arrays["terminated"] | batch.arrays.get("truncated", False)
        for episode, reward, done in zip(
            episodes.tolist(), batch.arrays["reward"].tolist(), ends.tolist(), strict=True
        ):
            returns.append(reward + self.gamma * self.open_returns.pop(episode, earlier.pop(episode, 0.0)))
            if not done:
                self.open_returns[episode] = returns[-1]
        self.moments.observe(torch.tensor(returns, dtype=torch.float64))

    def forward(self, reward: Tensor) -> Tensor:
        return reward / self.moments.scale()

    def get_extra_state(self) -> Any:
        return dict(self.open_returns)

    def set_extra_state(self, state: Any) -> None:
        self.open_returns = dict(state)
