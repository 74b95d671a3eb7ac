"""Running statistics of observations, rewards and returns."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ding_like.utils.batch import Batch


class RunningMoments(nn.Module):
    """The mean and variance of all rows so far, merged in float64 (Chan et al., 1979)."""

    count: Tensor
    mean: Tensor
    var: Tensor

    def __init__(self, shape: Sequence[int] = ()) -> None:
        super().__init__()
        self.register_buffer("count", torch.zeros((), dtype=torch.float64))
        self.register_buffer("mean", torch.zeros(tuple(shape), dtype=torch.float64))
        self.register_buffer("var", torch.ones(tuple(shape), dtype=torch.float64))

    def observe(self, rows: Tensor) -> None:
        rows = rows.to(self.mean).reshape(len(rows), *self.mean.shape)
        var, mean = torch.var_mean(rows, 0, correction=0)
        share, gap = len(rows) / self.count.add_(len(rows)), mean - self.mean
        self.var.lerp_(var, share).add_(share * (1 - share) * gap.square())
        self.mean.add_(share * gap)

    def deviation(self) -> Tensor:
        """The standard deviation in float32; 1 where nothing has varied yet, so that a first change stays small."""
        return self._usable_var().sqrt().float()

    def scale(self) -> Tensor:
        """The divisor for values that are not centred. Its floor keeps nearly constant ones from becoming huge."""
        return torch.maximum(self._usable_var().sqrt(), 0.1 * self.mean.abs()).float()

    def _usable_var(self) -> Tensor:
        return torch.where(self.var > 1e-16, self.var, 1.0)

    def standardise(self, rows: Tensor) -> Tensor:
        return ((rows - self.mean.float()) / self.deviation()).clamp(-10, 10)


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
