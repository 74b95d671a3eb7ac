"""Scaling rewards by running statistics."""

import numpy as np
import torch
from torch import Tensor, nn

from ding_like.model.moments import RunningMoments
from ding_like.utils.batch import Batch
from ding_like.utils.tree import to_arrays

_MOST_OPEN = 4096  # Abandoned episodes look like paused ones, so only the newest are remembered.
_DRAWS = "draws"  # Among the open returns, that of the drawn rows.


class RewardScaler(nn.Module):
    """Divides rewards by the standard deviation of the discounted return (Engstrom et al., 2020)."""

    def __init__(self, gamma: float) -> None:
        super().__init__()
        self.gamma, self.moments = gamma, RunningMoments()
        self.open_returns: dict[int | str, float] = {}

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

    @property
    def follows_draws(self) -> bool:
        return _DRAWS in self.open_returns

    def observe_draw(self, batch: Batch) -> None:
        """Take in replayed rows. Their neighbours' rewards are not known, so they count as if they came in a row."""
        reward = to_arrays(batch.arrays["reward"])
        columns = {"discount": self.gamma, "terminated": False, "truncated": False, "in_loss": True}
        discount, terminated, truncated, counts = (
            np.broadcast_to(to_arrays(batch.arrays[key]) if key in batch else usual, reward.shape)
            for key, usual in columns.items()
        )
        returns, carried = [], self.open_returns.get(_DRAWS, 0.0)
        shares = np.where(terminated | truncated, 0.0, discount)
        for paid, share in zip(reward[counts].tolist(), shares[counts].tolist(), strict=True):
            returns.append(paid + carried)
            carried = share * returns[-1]
        self.open_returns[_DRAWS] = carried
        self.moments.observe(torch.tensor(returns, dtype=torch.float64))

    def forget(self) -> None:
        self.moments.load_state_dict(RunningMoments().state_dict())
        self.open_returns.clear()

    def forward(self, reward: Tensor) -> Tensor:
        return reward / self.moments.scale()

    def get_extra_state(self) -> dict[int | str, float]:
        return dict(self.open_returns)

    def set_extra_state(self, state: dict[int | str, float]) -> None:
        self.open_returns = dict(state)
