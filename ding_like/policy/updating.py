"""Running a policy's `update`, once or many times in one call, with the checks and the count that go with it."""

import math
import sys
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from torch import Tensor, nn

from ding_like.executor import Executor
from ding_like.executor.eager import exceeds, inputs_at, steps_in
from ding_like.policy.data_parallel import DataParallelGroup
from ding_like.policy.model_checks import require_same_parameters
from ding_like.policy.modes import Modes
from ding_like.policy.optim import Scheduled
from ding_like.policy.parts import is_stock
from ding_like.utils.batch import Batch
from ding_like.utils.errors import TrainingError
from ding_like.utils.stopwatch import SECONDS, clock
from ding_like.utils.tree import Tree, unstack

FINITE_LOSS = {"total_loss": sys.float_info.max}
"""The `limits` that end a scan at a loss of NaN or infinity."""
FEWEST_IN_SCAN = 6
"""Setting a scan up takes as long as starting so many updates one by one."""
_UPDATES_BETWEEN_CHECKS = 256
_STEPS_OF_LEARNING = frozenset({"learn", "run_update", "update"})


class Updating(nn.Module):
    """The part of `Policy` that runs its updates."""

    executor: Executor
    update_count: int
    learn_together: Callable[[Batch], Any] | None = None
    """What a run with several learners calls in place of `learn`."""
    data_parallel: DataParallelGroup | None = None
    """Those learners, during such a call."""

    _check_start: Callable[[Any], None] | None
    _modes: Modes
    _rates: dict[str, Scheduled]
    _trained: list[Tensor]

    @property
    def can_loop(self) -> bool:
        """Whether updates may follow each other with no Python between. A user's code might read `update_count`."""
        is_alone = self.data_parallel is None and self.learn_together is None
        return is_alone and is_stock(type(self)) and _STEPS_OF_LEARNING.isdisjoint(vars(self))

    def run_update(self, *inputs: Tree, **constants: Any) -> dict[str, Any]:
        """Run `update` through the executor, and return its metrics."""
        self._before_updates(1)
        start = clock()
        output = self.executor.run(self, "update", inputs, constants, True)
        SECONDS["updates"] += clock() - start
        return self._counted(output if self.data_parallel is None else self.data_parallel.join(output))

    def run_updates(
        self, inputs: tuple[Tree, ...], constants: dict[str, Any], limits: Mapping[str, float] | None = None
    ) -> Iterator[dict[str, Any]]:
        """Do what `run_update` would for each step of inputs [T, ...] or `Rows`, and yield each one's metrics.

        It stops after an update with a metric above its entry in `limits`. Take all that it yields.
        """
        steps, limits = steps_in(inputs), limits or {}
        if steps < FEWEST_IN_SCAN or not self.can_loop:
            for step in range(steps):
                yield (output := self.run_update(*inputs_at(step, inputs), **constants))
                if exceeds(output, limits):
                    break
            return
        self._before_updates(steps)
        start = clock()
        outputs = self.executor.scan(self, "update", inputs, constants, True, limits={**FINITE_LOSS, **limits})
        SECONDS["updates"] += clock() - start
        yield from map(self._counted, unstack(outputs))

    def _before_updates(self, steps: int) -> None:
        if -self.update_count % _UPDATES_BETWEEN_CHECKS < steps:
            require_same_parameters(self.get_submodule("model"), self._trained)
            if self._check_start is not None and self.update_count == 0:
                self._check_start(self)
        self._modes.refresh()

    def _counted(self, output: dict[str, Any]) -> dict[str, Any]:
        self.__dict__["update_count"] += 1  # Module.__setattr__ takes microseconds.
        if not math.isfinite(output["total_loss"]):
            raise TrainingError(
                f"The loss of update {self.update_count} is {output['total_loss']}. Check what your middleware writes "
                "into the data; otherwise lower the learning rate, or set policy.obs_norm and policy.reward_norm."
            )
        for name, rate in self._rates.items():
            output[name] = rate.current
        return output
