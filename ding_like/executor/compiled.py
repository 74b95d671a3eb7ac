"""The executor that compiles each step ahead of time with Inductor."""

import contextlib
import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import nn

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
    def __init__(self, loader: Any, traced: Trace, owner: nn.Module) -> None:
        self._loader, self._traced = loader, traced
        inputs = traced.new_inputs()
        self._arguments = [*traced.state_in(owner), *inputs]
        # Copying into fixed buffers is cheaper than wrapping arrays, and gives the strides that were compiled for.
        self._buffers: list[Any] = inputs if traced.on_device else [tensor.numpy() for tensor in inputs]

    def __call__(self, leaves: list[Any]) -> dict[str, Any]:
        for buffer, leaf in zip(self._buffers, leaves, strict=True):
            buffer[...] = leaf
        grad_was_enabled = torch.is_grad_enabled()
        torch._C._set_grad_enabled(False)  # As torch.no_grad(), at a tenth of the cost.
        try:
            results = self._loader.run(self._arguments)
        finally:
            torch._C._set_grad_enabled(grad_was_enabled)
        return self._traced.outputs_from(results if self._traced.on_device else [each.numpy() for each in results])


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
