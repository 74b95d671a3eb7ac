"""Comparing compiled code with eager torch."""

import numpy as np
import torch

from ding_like.executor import Executor, compiled
from ding_like.executor.c.ir import TorchCall, flattened
from ding_like.executor.c.lowering import lower
from ding_like.executor.c.program import Bound, Program
from ding_like.executor.c.simplify import simplify
from ding_like.executor.compiled import CompiledExecutor
from ding_like.executor.recorder import OperationLog
from ding_like.executor.tracing import state_of
from ding_like.utils.streams import isolated_randomness
from ding_like.utils.tree import tree_map


def torch_calls_in(graph):
    return {each.func._schema.name[6:] for each in flattened(simplify(graph.statements)) if isinstance(each, TorchCall)}


class Compiled:
    """A function from tensors to a list of tensors, without an executor, which could fall back to eager."""

    def __init__(self, function, *examples):
        examples = [each.clone() for each in examples]
        with OperationLog() as log:
            results = [each.detach().clone() for each in function(*examples)]
        self.operations = {each.func._schema.name[6:].removesuffix("_") for each in log.operations}
        self.graph, self.inputs = lower(log.operations, examples, results), [each.clone() for each in examples]
        self.run = Bound(Program(self.graph), self.inputs)

    def __call__(self, *inputs):
        for ours, given in zip(self.inputs, inputs, strict=True):
            ours.copy_(given)
        self.run()
        return self.run.results


class Comparison:
    """Makes each `CompiledExecutor` run its first calls eagerly too, from the same state, and compare."""

    def __init__(self, monkeypatch, calls=4):
        self.torch_calls, self.executors, self.counts, self.calls, self.busy = set(), [], {}, calls, False
        self.graphs = []
        monkeypatch.setattr(compiled, "lower", self._lower)
        monkeypatch.setattr(CompiledExecutor, "hold", Executor.hold)  # So that acting goes through `run`.
        for name in ("run", "scan"):
            monkeypatch.setattr(CompiledExecutor, name, self._comparing(name, getattr(CompiledExecutor, name)))

    def require_compiled(self, *methods):
        steps = {name: is_so for executor in self.executors for name, is_so in executor.is_compiled.items()}
        assert [name for name, is_so in steps.items() if not is_so] == []
        assert set(methods) <= {name.split()[0] for name in steps} & {method for _, method, _ in self.counts}

    def _lower(self, *arguments):
        self.graphs.append(graph := lower(*arguments))
        self.torch_calls |= torch_calls_in(graph)
        return graph

    def _comparing(self, name, native):
        def compare(executor, owner, method, inputs, constants, *rest, **more):
            arguments, key = (owner, method, inputs, constants, *rest), (id(executor), method, str(constants))
            self.counts[key] = self.counts.get(key, 0) + 1
            if self.busy or self.counts[key] > self.calls:
                return native(executor, *arguments, **more)
            self.executors.append(executor)
            before = [tensor.detach().clone() for tensor in state_of(owner)]
            with isolated_randomness():
                expected = getattr(Executor(), name)(*arguments, **more)
                wanted, generator = [tensor.detach().clone() for tensor in state_of(owner)], torch.get_rng_state()
            for tensor, earlier in zip(state_of(owner), before, strict=True):
                tensor.detach().copy_(earlier)
            self.busy = True
            found = native(executor, *arguments, **more)
            self.busy = False
            assert found.keys() == expected.keys()
            for output, values in expected.items():
                tree_map(lambda a, b, what=f"{method}'s {output}": assert_near(a, b, what, 2e-6), values, found[output])
            _assert_same_state(owner, before, wanted)
            assert torch.equal(torch.get_rng_state(), generator)
            return found

        return compare


def assert_near(expected, found, what, least=1e-9):
    expected, found = np.asarray(expected), np.asarray(found)
    assert (found.shape, found.dtype) == (expected.shape, expected.dtype), f"{what}: {found!r} for {expected!r}"
    if expected.dtype.kind != "f":
        return np.testing.assert_array_equal(found, expected, what)
    scale = np.abs(expected[np.isfinite(expected)]).max(initial=0)
    return np.testing.assert_allclose(found, expected, rtol=1e-3, atol=least + 3e-5 * scale, err_msg=what)


def _assert_same_state(owner, before, wanted):
    """The optimisers' moments hold each gradient. Weights go in bulk: Adam makes a whole step of rounding noise."""
    count = len(list(owner.parameters()))
    for (name, found), expected in zip(owner.named_buffers(), wanted[count:], strict=True):
        assert_near(expected, found, name)
    if count:  # The gradient of a bias before a batch norm is all noise.
        first, expected, found = (
            torch.cat([tensor.detach().flatten() for tensor in each[:count]])
            for each in (before, wanted, state_of(owner))
        )
        assert ((found - expected).abs() > 0.01 * (expected - first).abs() + 2e-7).float().mean() < 0.1
