"""The executor that compiles each step to C. The compiler is the package `c`."""

import bisect
import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from torch import Tensor

from ding_like.executor.c import extension, toolchain
from ding_like.executor.c.lowering import lower
from ding_like.executor.c.program import Bound, Program
from ding_like.executor.c.scan import NativeScan, Plan, run_turns
from ding_like.executor.eager import Call, Owner, Phase, Schedules, inputs_at, leaves_of, steps_in, turns_of
from ding_like.executor.recorder import NotCompilableError
from ding_like.executor.traced import TracingExecutor
from ding_like.executor.tracing import Step, Trace, first_line, trace
from ding_like.utils.tree import Tree, tree_map, unstack

_INDUCTOR = "Inductor"
"""What compiled the steps of a state without a version."""


class CompiledExecutor(TracingExecutor):
    name = "compiled"
    built_with: str | None = None
    """The compiler and the kind of processor that the run has used so far."""

    def trace(self, owner: Owner, call: Call) -> Trace:
        return trace(owner, call, for_c=True)

    def prepare(self, owner: Owner, call: Call, traced: Trace) -> Step:
        if owner.device.type != "cpu":
            raise NotCompilableError("the compiled executor works on the CPU only")
        self._note_compiler()
        try:
            graph = lower(traced.operations, traced.arguments, traced.results)
        except (RuntimeError, TypeError, IndexError) as error:  # Decompositions run torch on the model's tensors.
            raise NotCompilableError(f"it cannot be translated to C ({first_line(error)})") from error
        traced.operations.clear()  # They hold every tensor that the step made.
        return CompiledStep(Program(graph), traced)

    def scan(
        self,
        owner: Owner,
        method: str,
        inputs: tuple[Tree, ...],
        constants: dict[str, Any],
        training: bool,
        carry: Tree | None = None,
        limits: Mapping[str, float] | None = None,
    ) -> dict[str, Any]:
        steps, first = steps_in(inputs), inputs_at(0, inputs)
        step = self.step_for(owner, method, first if carry is None else (carry, *first), constants, training, steps)
        if not isinstance(step, CompiledStep) or step.traced.on_device:
            return super().scan(owner, method, inputs, constants, training, carry, limits)
        return step.scan(steps, leaves_of(inputs), carry, limits)

    def scan_phases(
        self, owner: Owner, method: str, phases: Sequence[Phase], schedules: Schedules, limits: Mapping[str, float]
    ) -> list[dict[str, Any]]:
        entries, steps = [], []
        for _, inputs, constants in phases:
            entry, leaves = self.entry(owner, method, inputs_at(0, inputs), constants, True)
            step = entry.ready(leaves, calls=0)  # If a later phase is not ready, `run` counts the calls of all.
            if not isinstance(step, CompiledStep) or step.traced.on_device:
                return super().scan_phases(owner, method, phases, schedules, limits)
            entries.append(entry)
            steps.append(step)
        for entry, phase in zip(entries, phases, strict=True):
            entry.allowance.calls += len(phase.steps)
        plans = [step.plan(phase, schedules, limits) for step, phase in zip(steps, phases, strict=True)]
        turns = turns_of(phases)
        done = run_turns([step.loop for step in steps], plans, turns)
        outputs = [
            unstack(step.named([each[: bisect.bisect_left(phase.steps, done)] for each in plan.outputs]))
            for step, plan, phase in zip(steps, plans, phases, strict=True)
        ]
        return [outputs[which][turn] for which, turn in turns[:done]]

    def _note_compiler(self) -> None:
        if self.built_with == _INDUCTOR:  # Whether or not there is a C compiler.
            self._round_differently("an earlier release, which compiled with Inductor")
        now = toolchain.describe()
        if self.built_with not in (None, now):
            self._round_differently(f"{self.built_with}, and now has {now}")
        self.built_with = now

    def _round_differently(self, origin: str) -> None:
        self.built_with = None
        self.inexact.append(reason := f"The run began with {origin}. Compiled steps may round differently.")
        self.explain(f"This resume is inexact. {reason}")

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"version": 2, "built_with": self.built_with}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        if "version" not in state:  # Its compiled steps count as new, so that their C is compared with eager.
            eager_steps = {name: False for name, is_compiled in state["steps"].items() if not is_compiled}
            state = state | {"steps": eager_steps, "built_with": _INDUCTOR}
        super().load_state_dict(state)
        self.built_with = state["built_with"]


class CompiledStep(Step):
    """Inputs and results pass through fixed arrays: copying one costs a fraction of making a tensor."""

    def __init__(self, program: Program, traced: Trace) -> None:
        self.traced, inputs = traced, [tensor.clone() for tensor in traced.inputs]
        self.run = Bound(program, [*traced.state, *inputs])
        """Computes `results` from `inputs`."""
        self.inputs: list[Any] = inputs if traced.on_device else [tensor.numpy() for tensor in inputs]
        self.results: list[Any] = self.run.results if traced.on_device else [each.numpy() for each in self.run.results]
        self._copy: Any = Tensor.clone if traced.on_device else np.ndarray.copy
        self._lent, self._scalars = traced.outputs_from(self.results), traced.scalars

    def __call__(self, leaves: list[Any]) -> dict[str, Any]:
        extension.assign(self.inputs, tuple(leaves))
        self.run()
        return self.traced.outputs_from(list(map(self._copy, self.results)))

    def lend(self, inputs: tuple[Tree, ...]) -> dict[str, Any]:
        extension.assign(self.inputs, inputs)
        if self.run.run():
            self.run.raise_failure()
        if self._scalars:
            self._lent.update(zip(self._scalars, self.results[-1].tolist()))  # noqa: B905 (the trace pairs them)
        return self._lent

    @functools.cached_property
    def loop(self) -> NativeScan:
        return NativeScan(self.run, self.inputs, self.results)

    def scan(
        self, steps: int, leaves: list[Any], carry: Tree | None, limits: Mapping[str, float] | None
    ) -> dict[str, Any]:
        """Return what `Executor.scan` does."""
        carried = []
        if carry is not None:  # The method may return its keys in another order.
            carried = leaves_of([tree_map(lambda _, place: place, carry, self.traced.outputs["carry"])])
            for buffer, leaf, place in zip(self.inputs, leaves_of([carry]), carried, strict=False):
                if (buffer.shape, buffer.dtype) != (self.results[place].shape, self.results[place].dtype):
                    raise ValueError("A scan's carry must keep its shapes and types from step to step.")
                buffer[...] = leaf
        stacked = self.loop(steps, leaves, carried, self._bounds(limits))
        for place in carried:
            stacked[place] = self.results[place].copy()
        return self.named(stacked)

    def plan(self, phase: Phase, schedules: Schedules, limits: Mapping[str, float]) -> Plan:
        arrays = [(tensor.numpy(), values) for tensor, values in schedules]
        writes = [(array, np.array(values, array.dtype)[phase.steps]) for array, values in arrays]
        return self.loop.plan(len(phase.steps), leaves_of(phase.inputs), (), self._bounds(limits), writes)

    def named(self, stacked: list[Any]) -> dict[str, Any]:
        """From the results of a loop to the method's outputs, [T, ...]."""
        output = tree_map(stacked.__getitem__, self.traced.outputs)
        if self.traced.scalars:
            output.update(zip(self.traced.scalars, stacked[-1].T.astype(np.float64), strict=True))
        return output

    def _bounds(self, limits: Mapping[str, float] | None) -> np.ndarray | None:
        return np.array([limits.get(name, np.nan) for name in self.traced.scalars], np.float64) if limits else None
