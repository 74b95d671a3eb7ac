"""What the estimators' learners share."""

import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch
from torch import nn

from ding_like.executor import Executor
from ding_like.executor.threads import fastest_threads
from ding_like.policy.optim import Adam
from ding_like.utils.errors import TrainingError


class Learner(nn.Module):
    """Fits `model` by an `update` that an executor can trace. Its schedules count updates."""

    model: Any
    optimizer: Any
    """May be replaced by any module whose `step(loss)` updates `model`."""

    def __init__(self) -> None:
        super().__init__()
        self.executor, self.update_count = Executor(), 0

    @property
    def device(self) -> torch.device:
        return next(self.model.parameters()).device

    @contextmanager
    def own_threads(self, batch_size: int) -> Iterator[None]:
        """The threads that suit a large policy slow these small updates down, on a busy machine many times over."""
        before = torch.get_num_threads()
        work = batch_size * sum(parameter.numel() for parameter in self.model.parameters())
        torch.set_num_threads(min(before, fastest_threads(work)))
        try:
            yield
        finally:
            torch.set_num_threads(before)

    def run_update(self, batch: Mapping[str, Any]) -> dict[str, float]:
        if isinstance(self.optimizer, Adam):
            self.optimizer.rate.move_to(self.update_count, None)
        output = self.executor.run(self, "update", (dict(batch),), {}, True)
        self.__dict__["update_count"] += 1  # Module.__setattr__ takes microseconds.
        if not math.isfinite(output["total_loss"]):
            raise TrainingError(
                f"The loss of {type(self).__name__}'s update {self.update_count} is {output['total_loss']}. Lower its "
                "learning rate."
            )
        return output

    def get_extra_state(self) -> dict[str, Any]:
        return {"update_count": self.update_count}

    def set_extra_state(self, state: dict[str, Any]) -> None:
        self.update_count = state["update_count"]
