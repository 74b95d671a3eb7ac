"""What one of several learners needs during an update, so that together they act as one on the whole batch."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor

from ding_like.utils.errors import ConfigError, LearnerLostError
from ding_like.utils.tree import Columns


class DataParallelGroup:
    """One learner's view of torch's default process group."""

    def __init__(self, rank: int, size: int) -> None:
        self.rank, self.size = rank, size
        self.samples, self.part = 0, slice(0, 0)

    def part_of(self, samples: int, rank: int) -> slice:
        if samples < self.size:
            raise ConfigError(
                f"{self.size} learners cannot share a batch of {samples}. Lower runtime.learners, or raise "
                "policy.learn.batch_size."
            )
        return slice(samples * rank // self.size, samples * (rank + 1) // self.size)

    def divide(self, samples: int) -> slice:
        """Note the size of the whole batch, and return this learner's part of it."""
        self.samples, self.part = samples, self.part_of(samples, self.rank)
        return self.part

    def _weight(self, rank: int) -> float:
        part = self.part_of(self.samples, rank)
        return (part.stop - part.start) / self.samples

    def average(self, grads: Sequence[Tensor]) -> list[Tensor]:
        """Return the gradients of the whole batch's mean loss, from those of this part's."""
        flat = torch.cat([grad.reshape(-1) for grad in grads]) * self._weight(self.rank)
        collective(dist.all_reduce, flat)
        parts = flat.split([grad.numel() for grad in grads])
        return [part.view(grad.shape).to(grad.dtype) for part, grad in zip(parts, grads, strict=True)]

    def gather(self, own: Tensor) -> Tensor:
        """Return a column of the whole batch."""
        whole = own.new_zeros((self.samples, *own.shape[1:]))
        whole[self.part] = own
        collective(dist.all_reduce, whole)
        return whole

    def join(self, output: Columns) -> Columns:
        """Return the whole batch's metrics. All get the same, so all take the same branches."""
        outputs: list[Any] = [None] * self.size
        collective(dist.all_gather_object, outputs, output)
        return {key: self._joined(key, [each[key] for each in outputs]) for key in output}

    def _joined(self, key: str, values: list[Any]) -> object:
        if isinstance(values[0], np.ndarray):
            return np.concatenate(values)
        if not isinstance(values[0], float):
            return values[0]
        if key.endswith("_max"):
            return max(values)
        return sum(self._weight(rank) * value for rank, value in enumerate(values))


def collective(operation: Callable[..., object], *arguments: object, **keywords: object) -> None:
    """Run a collective operation. A failure there is another learner's, and gets an exception class of its own."""
    try:
        operation(*arguments, **keywords)
    except RuntimeError as error:
        raise LearnerLostError(f"The learners lost their connection to each other: {error}") from None
