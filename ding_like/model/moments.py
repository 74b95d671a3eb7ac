"""Running statistics, for standardising."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn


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
        if not len(rows):
            return
        rows = rows.to(self.mean).reshape(len(rows), *self.mean.shape)
        var, mean = torch.var_mean(rows, 0, correction=0)
        share, gap = len(rows) / self.count.add_(len(rows)), mean - self.mean
        self.var.lerp_(var, share).add_(share * (1 - share) * gap.square())
        self.mean.add_(share * gap)

    def std(self) -> Tensor:
        """The standard deviation in float32; 1 where nothing has varied yet, so that a first change stays small."""
        return self._usable_var().sqrt().float()

    def scale(self) -> Tensor:
        """The divisor for values that are not centred. Its floor keeps nearly constant ones from becoming huge."""
        return torch.maximum(self._usable_var().sqrt(), 0.1 * self.mean.abs()).float()

    def _usable_var(self) -> Tensor:
        return torch.where(self.var > 1e-16, self.var, 1.0)

    def standardise(self, rows: Tensor) -> Tensor:
        return ((rows - self.mean.float()) / self.std()).clamp(-10, 10)
