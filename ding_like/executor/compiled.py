"""The executor that compiles each step ahead of time with Inductor."""

import contextlib
import logging
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ding_like.executor import building, cache
from ding_like.executor.eager import Executor
from ding_like.executor.tracing import NotCompilableError, Trace, copy_of, first_line, state_of, trace
from ding_like.utils.streams import isolated_randomness
from ding_like.utils.tree import Tree, tree_leaves, tree_map

logger = logging.getLogger("ding_like")

# Each new shape costs a compilation, so a method whose batch size keeps changing runs its later shapes eagerly.
_MAX_VARIANTS = 4
_CALLS_BETWEEN_CHECKS = 500


class CompiledStep:
    """A compiled graph tied to an owner's tensors, which it updates in place."""

    def __init__(self, loader: Any, traced: Trace, owner: nn.Module) -> None:
        state, inputs = state_of(owner), [tensor.clone() for tensor in traced.arguments[len(traced.state_indices) :]]
        self._loader, self._outputs, self._scalars = loader, traced.outputs, traced.scalars
        self._arguments = [*(state[index] for index in traced.state_indices), *inputs]
        # Copying into fixed buffers is cheaper than wrapping arrays, and gives the strides that were compiled for.
        self._buffers = [tensor.numpy() for tensor in inputs]

    def __call__(self, leaves: list[np.ndarray]) -> dict[str, Any]:
        for buffer, leaf in zip(self._buffers, leaves, strict=True):
            buffer[...] = leaf
        grad_was_enabled = torch.is_grad_enabled()
        torch._C._set_grad_enabled(False)  # As torch.no_grad(), at a tenth of the cost.
        try:
            results = self._loader.run(self._arguments)
        finally:
            torch._C._set_grad_enabled(grad_was_enabled)
        output = tree_map(lambda place: results[place].numpy(), self._outputs)
        if self._scalars:
            output.update(zip(self._scalars, results[-1].tolist(), strict=True))
        return output


class CompiledExecutor(Executor):
    """Compiles each step at its first call, after `eager_calls` calls in all, and runs it eagerly if that fails."""

    name = "compiled"

    def __init__(self, eager_calls: int = 0) -> None:
        self.eager_calls, self.calls = eager_calls, 0
        self.is_compiled: dict[str, bool] = {}
        """For each step met so far, whether it runs compiled. A resumed run repeats these decisions."""
        self._reasons_given: set[str] = set()
        self.forget()

    def forget(self) -> None:
        self._steps: dict[tuple[Any, ...], CompiledStep | None] = {}
        self._structure: list[Any] | None = None

    def run(
        self, owner: Any, method: str, inputs: tuple[Tree, ...], constants: dict[str, Any], training: bool
    ) -> dict[str, Any]:
        self.calls += 1
        if self.calls <= self.eager_calls:
            return super().run(owner, method, inputs, constants, training)
        if self.calls % _CALLS_BETWEEN_CHECKS == 0:
            self._follow_changes(owner)
        leaves = [leaf for tree in inputs for leaf in tree_leaves(tree)]
        key = (method, *constants.items(), *[(leaf.shape, leaf.dtype) for leaf in leaves])
        try:
            step = self._steps[key]
        except KeyError:
            step = self._prepare(owner, key, inputs, constants, training)
        return super().run(owner, method, inputs, constants, training) if step is None else step(leaves)

    def _prepare(
        self, owner: Any, key: tuple[Any, ...], inputs: tuple[Tree, ...], constants: dict[str, Any], training: bool
    ) -> CompiledStep | None:
        method, name = key[0], " ".join(map(str, key))
        earlier = self.is_compiled.get(name)
        if earlier is None and sum(known.startswith(f"{method} ") for known in self.is_compiled) >= _MAX_VARIANTS:
            self._explain(f"Running further shapes of {method} eagerly, because its batch size keeps changing.")
            return None
        self._follow_changes(owner)
        step = None
        if earlier is not False:
            try:
                step = _compile(owner, method, inputs, constants, training, verify=earlier is None)
            except NotCompilableError as reason:
                inexact = " It ran compiled before, so this resume is inexact." if earlier else ""
                self._explain(f"Running eagerly, because {reason}.{inexact}")
        self._steps[key], self.is_compiled[name] = step, step is not None
        return step

    def _follow_changes(self, owner: nn.Module) -> None:
        structure = [(id(tensor), tensor.requires_grad) for tensor in state_of(owner)]
        if self._structure not in (None, structure):
            logger.warning("The model's tensors were replaced or frozen after compiling; compiling again.")
            self.forget()
        self._structure = structure

    def _explain(self, message: str) -> None:
        if message not in self._reasons_given:
            self._reasons_given.add(message)
            logger.warning(message)

    def state_dict(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "eager_calls": self.eager_calls,
            "calls": self.calls,
            "steps": dict(self.is_compiled),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.eager_calls, self.calls, self.is_compiled = state["eager_calls"], state["calls"], dict(state["steps"])
        self.forget()

    def __getstate__(self) -> dict[str, Any]:
        """A copy of a policy must not drive the original's tensors."""
        return vars(self) | {"_steps": {}, "_structure": None}


def _compile(
    owner: nn.Module, method: str, inputs: tuple[Tree, ...], constants: dict[str, Any], training: bool, verify: bool
) -> CompiledStep:
    # Asked even when the step is cached, so that the cache's state never decides how a new run rounds.
    if verify and building.find_compiler() is None:
        raise NotCompilableError("no C++ compiler was found; install g++, or name yours in CXX, for a faster run")
    traced = trace(owner, method, inputs, constants, training)
    if not building.is_built(traced):
        building.build({method: traced} | {name: other for name, other in _steps_to_come(owner) if name != method})
    loader = cache.load_step(cache.step_entry(traced))
    if verify:
        _compare_with_eager(loader, traced, owner, (method, inputs, constants, training))
    return CompiledStep(loader, traced, owner)


class _Rehearsal(Executor):
    """Runs eagerly, and traces the first call of each method on the way."""

    def __init__(self) -> None:
        self.traces: dict[str, Trace] = {}

    def run(
        self, owner: Any, method: str, inputs: tuple[Tree, ...], constants: dict[str, Any], training: bool
    ) -> dict[str, Any]:
        if method in self.traces:
            raise StopIteration
        self.traces[method] = trace(owner, method, inputs, constants, training)
        return super().run(owner, method, inputs, constants, training)

    def __reduce__(self) -> tuple[Any, ...]:
        return Executor, ()


def _steps_to_come(owner: Any) -> list[tuple[str, Trace]]:
    """Return the unbuilt steps that `owner.rehearse()` runs, so that they compile beside the one needed now."""
    twin: Any = copy_of(owner)
    twin.executor = rehearsal = _Rehearsal()
    # Only a guess is lost by an error here; a real one comes again, and is reported, when the step is needed.
    with contextlib.suppress(Exception), isolated_randomness():
        twin.rehearse()
    return [(method, traced) for method, traced in rehearsal.traces.items() if not building.is_built(traced)]


def _compare_with_eager(loader: Any, traced: Trace, owner: nn.Module, arguments: tuple[Any, ...]) -> None:
    ours, reference = copy_of(owner), copy_of(owner)
    with isolated_randomness():
        expected = Executor().run(reference, *arguments)
    try:
        output = CompiledStep(loader, traced, ours)([leaf for tree in arguments[1] for leaf in tree_leaves(tree)])
    except Exception as error:
        raise NotCompilableError(f"the compiled step failed ({first_line(error)})") from error
    pairs = tree_leaves(tree_map(lambda *pair: pair, expected, output))
    pairs += zip(reference.buffers(), ours.buffers(), strict=True)
    agree = all(_is_near(torch.as_tensor(a), torch.as_tensor(b), 1e-3, 1e-5) for a, b in pairs)
    # Adam turns rounding noise in a gradient near zero into a whole step, so weights are compared in bulk.
    before, wanted, found = (
        nn.utils.parameters_to_vector(each.parameters()).detach() for each in (owner, reference, ours)
    )
    if not agree or not _is_near(wanted - before, found - before, 0.1, 1e-7):
        raise NotCompilableError(f"the compiled {arguments[0]} does not give the same results as the eager one")


def _is_near(expected: Tensor, found: Tensor, relative: float, absolute: float) -> bool:
    expected, found = (tensor.double().nan_to_num(0.0, 0.0, 0.0) for tensor in (expected, found))
    return bool((expected - found).norm() <= relative * expected.norm() + absolute)
