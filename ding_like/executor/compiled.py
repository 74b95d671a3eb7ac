"""The executor that compiles each step ahead of time with Inductor."""

import contextlib
import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from torch import Tensor, nn

from ding_like.executor import building, cache
from ding_like.executor.eager import Call, Executor
from ding_like.executor.recorder import NotCompilableError
from ding_like.executor.traced import Step, TracingExecutor
from ding_like.executor.tracing import Trace, copy_of, trace
from ding_like.utils.streams import isolated_randomness
from ding_like.utils.tree import Tree


class CompiledExecutor(TracingExecutor):
    name = "compiled"

    def prepare(self, owner: Any, call: Call, is_new: bool) -> Callable[[nn.Module], Step]:
        if owner.device.type != "cpu":
            raise NotCompilableError("the compiled executor works on the CPU only")
        # Asked even when the step is cached, so that the cache's state never decides how a new run rounds.
        if is_new and building.find_compiler() is None:
            raise NotCompilableError("no C++ compiler was found; install g++, or name yours in CXX, for a faster run")
        traced = trace(owner, call)
        if not building.is_built(traced):
            others = {method: other for method, other in _steps_to_come(owner).items() if method != call.method}
            building.build({call.method: traced} | others)
        return functools.partial(_CompiledStep, cache.load_step(cache.step_entry(traced)), traced)


class _CompiledStep:
    """Inputs and results pass through fixed tensors: copying an array costs a fraction of making a tensor."""

    def __init__(self, loader: Any, traced: Trace, owner: nn.Module) -> None:
        self._run, self._traced = loader.run, traced
        inputs, results = traced.new_inputs(), [result.clone() for result in traced.results]
        self._arguments = [*(tensor.detach() for tensor in traced.state_in(owner)), *inputs, *results]
        self._inputs: list[Any] = inputs if traced.on_device else [tensor.numpy() for tensor in inputs]
        self._results: list[Any] = results if traced.on_device else [tensor.numpy() for tensor in results]
        self._copy: Any = Tensor.clone if traced.on_device else np.ndarray.copy

    def __call__(self, leaves: list[Any]) -> dict[str, Any]:
        for buffer, leaf in zip(self._inputs, leaves, strict=True):
            buffer[...] = leaf
        self._run(self._arguments)
        return self._traced.outputs_from(list(map(self._copy, self._results)))


class _RehearsalOverError(Exception):
    pass


class _Rehearsal(Executor):
    """Runs eagerly, and traces the first call of each method on the way."""

    def __init__(self) -> None:
        super().__init__()
        self.traces: dict[str, Trace] = {}

    def run(
        self, owner: Any, method: str, inputs: tuple[Tree, ...], constants: dict[str, Any], training: bool
    ) -> dict[str, Any]:
        if method in self.traces:
            raise _RehearsalOverError
        self.traces[method] = trace(owner, Call(method, inputs, constants, training))
        return super().run(owner, method, inputs, constants, training)

    def __reduce__(self) -> tuple[Any, ...]:
        return Executor, ()


def _steps_to_come(owner: Any) -> dict[str, Trace]:
    """Return the unbuilt steps that `owner.rehearse(executor)` runs, to compile them beside the one needed now."""
    twin: Any = copy_of(owner)
    rehearsal = _Rehearsal()
    # Only a guess is lost by an error here; a real one comes again, and is reported, when the step is needed.
    with contextlib.suppress(Exception), isolated_randomness():
        twin.rehearse(rehearsal)
    return {method: traced for method, traced in rehearsal.traces.items() if not building.is_built(traced)}
