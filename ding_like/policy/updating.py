"""Running a policy's `update`, once or many times in one call, with the checks and the count that go with it."""

import math
import sys
from collections.abc import Callable, Iterator, Mapping
from typing import Self

import torch
from torch import Tensor, nn

from ding_like.executor import Executor
from ding_like.executor.eager import exceeds, inputs_at, steps_in
from ding_like.policy.data_parallel import DataParallelGroup
from ding_like.policy.modes import Modes
from ding_like.policy.optim import Scheduled
from ding_like.utils.batch import Batch
from ding_like.utils.errors import ConfigError, TrainingError
from ding_like.utils.registry import is_stock
from ding_like.utils.stopwatch import SECONDS, clock
from ding_like.utils.torch_internals import submodule
from ding_like.utils.tree import Columns, Tree, unstack

FINITE_LOSS = {"total_loss": sys.float_info.max}
"""The `limits` that end a scan at a loss of NaN or infinity."""
FEWEST_IN_SCAN = 6
"""Setting a scan up takes as long as starting so many updates one by one."""
UPDATES_BETWEEN_CHECKS = 256
_STEPS_OF_LEARNING = frozenset({"learn", "run_update", "update"})


class Updating(nn.Module):
    """The part of `Policy` that runs its updates."""

    model: nn.Module = submodule()
    """The network."""
    device: torch.device
    """Where the networks are: the GPU if `policy.cuda` is set and there is one, otherwise the CPU."""
    executor: Executor
    """What runs `act` and `update`, either compiled or in plain PyTorch."""
    max_env_step: int | None
    """The run's budget. A schedule without its own `decay` spans this many steps."""
    update_count: int
    """The number of gradient updates so far."""
    learn_together: Callable[[Batch], Columns | list[Columns]] | None = None
    """What a run with several learners calls in place of `learn`."""
    data_parallel: DataParallelGroup | None = None
    """The group of data-parallel learners, during a call of `learn_together`."""

    _check_start: Callable[..., None] | None
    _modes: Modes
    _rates: dict[str, Scheduled]
    _schedules: list[Scheduled]
    _trained: list[Tensor]

    def set_env_step(self, env_step: int) -> None:
        """Set every schedule to its value at this env step. The built-in learners call this before they update."""
        for schedule in self._schedules:
            schedule.move_to(env_step, self.max_env_step)

    def train(self, mode: bool = True) -> Self:
        """Switch to training or evaluation mode. Target networks and frozen layers stay in evaluation mode."""
        self.__dict__["training"] = mode
        self._modes.set(mode)
        return self

    @property
    def can_loop(self) -> bool:
        """Whether several updates may run in one compiled call. This is false for your own subclasses."""
        is_alone = self.data_parallel is None and self.learn_together is None
        return is_alone and is_stock(type(self)) and _STEPS_OF_LEARNING.isdisjoint(vars(self))

    def run_update(self, *inputs: Tree, **constants: object) -> Columns:
        """Call `update` through the executor, count the update, and return its metrics.

        Positional arguments are arrays or dicts of arrays, and reach `update` as tensors. Keywords are constants, such
        as `with_actor=True`. Each combination of their values is compiled separately.
        """
        self._before_updates(1)
        start = clock()
        output = self.executor.run(self, "update", inputs, constants, True)
        SECONDS["updates"] += clock() - start
        return self._counted(output if self.data_parallel is None else self.data_parallel.join(output))

    def run_updates(
        self, inputs: tuple[Tree, ...], constants: Columns, limits: Mapping[str, float] | None = None
    ) -> Iterator[Columns]:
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
        if -self.update_count % UPDATES_BETWEEN_CHECKS < steps:
            self._require_same_parameters()
            if self._check_start is not None and self.update_count == 0:
                self._check_start(self)
        self._modes.refresh()

    def _require_same_parameters(self) -> None:
        known = set(self._trained)
        for name, parameter in self.model.named_parameters():
            if parameter.requires_grad and parameter not in known:
                raise ConfigError(
                    f"The model's {name} was added, replaced or unfrozen after the policy was built, so no optimiser "
                    "trains it. Finish the model first; to change weights later, use load_state_dict or copy_."
                )

    def _counted(self, output: Columns) -> Columns:
        self.__dict__["update_count"] += 1  # Module.__setattr__ takes microseconds.
        if not math.isfinite(output["total_loss"]):
            raise TrainingError(
                f"The loss of update {self.update_count} is {output['total_loss']}. If your middleware changes the "
                "data, check what it writes. Otherwise lower the learning rate, or turn on policy.obs_norm and "
                "policy.reward_norm."
            )
        for name, rate in self._rates.items():
            output[name] = rate.current
        return output
