"""What the estimators' learners share."""

import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ding_like.config.schema import Schedule
from ding_like.executor import Executor
from ding_like.executor.c.toolchain import find_compiler
from ding_like.executor.compiled import CompiledExecutor
from ding_like.executor.eager import Rows
from ding_like.executor.threads import fastest_threads
from ding_like.policy.optim import Adam
from ding_like.policy.updating import FINITE_LOSS
from ding_like.utils.errors import TrainingError
from ding_like.utils.registry import is_stock
from ding_like.utils.tree import unstack

_WORTH_COMPILING = 1000  # Fewer updates take less time eagerly than compiling does.
_UPDATES_AT_ONCE = 100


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

    def compile_for(self, updates: int) -> None:
        """Take the executor that is quicker for so many updates."""
        if updates < _WORTH_COMPILING or self.device.type != "cpu" or find_compiler() is None:
            self.executor = Executor()
        elif not self.executor.traces:
            self.executor = CompiledExecutor()

    @contextmanager
    def fewer_threads(self, batch_size: int) -> Iterator[None]:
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
        return self._counted(self.executor.run(self, "update", (dict(batch),), {}, True))

    def run_updates(
        self, data: Mapping[str, np.ndarray], updates: int, draw: Callable[[int], np.ndarray]
    ) -> dict[str, float]:
        """Do what so many calls of `run_update` would, and return the last metrics. `draw(T)` gives rows, [T, B]."""
        output: dict[str, float] = {}
        for first in range(0, updates, _UPDATES_AT_ONCE):
            index = draw(min(updates - first, _UPDATES_AT_ONCE))
            if not (isinstance(self.optimizer, Adam) and is_stock(type(self))):
                *_, output = (self.run_update({key: column[rows] for key, column in data.items()}) for rows in index)
                continue
            inputs = {key: Rows(column, index) for key, column in data.items()}, self._rates(len(index))
            outputs = self.executor.scan(self, "update_at", inputs, {}, True, limits=FINITE_LOSS)
            *_, output = map(self._counted, unstack(outputs))
            self.optimizer.rate.move_to(self.update_count - 1, None)
        return output

    def _rates(self, updates: int) -> np.ndarray:
        rate, counts = self.optimizer.rate, range(self.update_count, self.update_count + updates)
        if isinstance(rate.setting, Schedule):
            return np.array([rate.setting.at(count, None) for count in counts], np.float32)
        return np.full(updates, rate.value.item(), np.float32)

    def update(self, batch: dict[str, Tensor]) -> dict[str, Tensor]:
        raise NotImplementedError

    def update_at(self, batch: dict[str, Tensor], rate: Tensor) -> dict[str, Tensor]:
        self.optimizer.rate.value.copy_(rate)
        return self.update(batch)

    def _counted(self, output: dict[str, float]) -> dict[str, float]:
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
