"""The executor that captures each step as a CUDA graph, and launches all its kernels with one call."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ding_like.executor.eager import Call, Owner, Rows, at_step, leaves_of, stays_on_device, steps_in
from ding_like.executor.recorder import NotCompilableError, function_of
from ding_like.executor.traced import TracingExecutor
from ding_like.executor.tracing import Step, Trace, first_line
from ding_like.utils.tree import Tree, to_arrays, tree_leaves, tree_map

Work = Callable[..., list[Tensor]]

_WARM_UP_RUNS = 3
_MOST_STEPS_IN_A_GRAPH = 128


class Cuda:
    """The only calls that need a GPU."""

    def pinned_like(self, tensor: Tensor) -> Tensor:
        return torch.empty(tensor.shape, dtype=tensor.dtype, pin_memory=True)

    def capture(self, work: Callable[[], list[Tensor]]) -> tuple[Callable[[], None], list[Tensor]]:
        """Return a replay of `work`, and the tensors that each replay overwrites. `work` also runs, to warm up."""
        side = torch.cuda.Stream()
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            for _ in range(_WARM_UP_RUNS):
                work()
        torch.cuda.current_stream().wait_stream(side)
        graph = torch.cuda.CUDAGraph()
        # The outer block puts the stream back, which the inner one fails to do if capturing fails.
        with torch.cuda.stream(torch.cuda.current_stream()), torch.cuda.graph(graph):
            results = work()
        return graph.replay, results

    def wait(self) -> None:
        torch.cuda.current_stream().synchronize()


class CudaGraphExecutor(TracingExecutor):
    name = "cuda_graph"
    on_device = True
    cuda = Cuda()

    def __init__(self, eager_calls: int = 0, fused: bool = False) -> None:
        """With `fused`, Inductor first joins each step's kernels into fewer."""
        super().__init__(eager_calls)
        self.fused = fused

    def prepare(self, owner: Owner, call: Call, traced: Trace) -> Step:
        # What is captured is the trace, which has refused host-side effects and needs no autograd.
        graph = _fuse(traced) if self.fused else function_of(traced.source, traced.constants)
        return _CapturedStep(self.cuda, graph, traced, call, owner)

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
        """A loop with a carry, such as a rollout, is captured many steps at a time. A graph cannot stop at a limit."""
        leaves = leaves_of(inputs)
        if isinstance(carry, dict) and not limits and not any(isinstance(leaf, Rows) for leaf in leaves):
            steps = steps_in(inputs)
            first = (tree_map(functools.partial(at_step, 0), tree) for tree in inputs)
            step = self.step_for(owner, method, (carry, *first), constants, training, steps)
            if isinstance(step, _CapturedStep):
                return step.scan(carry, leaves)
        return super().scan(owner, method, inputs, constants, training, carry, limits)

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"fused": self.fused}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self.fused = state.get("fused", False)


def _fuse(traced: Trace) -> Work:
    # Kernels chosen by timing them would round differently after a resume.
    options: dict[str, Any] = {"deterministic": True}
    return torch.compile(function_of(traced.source, traced.constants), fullgraph=True, dynamic=False, options=options)


class _Capture:
    """One CUDA graph of `work`, which takes tensors like `leaves`, may update `state`, and returns a list."""

    def __init__(
        self, cuda: Cuda, work: Work, state: list[Tensor], leaves: list[Any], device: torch.device, method: str
    ) -> None:
        # The graph holds bare addresses, so the tensors of `work` must live as long as it does.
        self._cuda, self._work, self._on_device = cuda, work, stays_on_device(leaves)
        self._inputs = [_fixed_copy(leaf, device) for leaf in leaves]
        before = [tensor.clone() for tensor in state]
        try:
            with torch.no_grad():
                self._replay, self._results = cuda.capture(lambda: work(*self._inputs))
        except RuntimeError as error:
            raise NotCompilableError(f"{method} cannot be captured ({first_line(error)})") from error
        finally:
            for tensor, earlier in zip(state, before, strict=True):  # Undo the warm-up's updates.
                tensor.copy_(earlier)
        self._staged = [
            None if isinstance(leaf, Tensor) else cuda.pinned_like(tensor)
            for leaf, tensor in zip(leaves, self._inputs, strict=True)
        ]
        self._returned = [] if self._on_device else [cuda.pinned_like(result) for result in self._results]

    def __call__(self, leaves: list[Any]) -> list[Any]:
        """Return copies of the results: tensors if every leaf is one, and else arrays."""
        for tensor, staged, leaf in zip(self._inputs, self._staged, leaves, strict=True):
            if staged is not None:
                staged.numpy()[...] = leaf
            tensor.copy_(leaf if staged is None else staged, non_blocking=True)
        self._replay()
        if self._on_device:
            return [result.clone() for result in self._results]
        for returned, result in zip(self._returned, self._results, strict=True):
            returned.copy_(result, non_blocking=True)
        self._cuda.wait()  # After this, the staged inputs may be written again too.
        return [returned.numpy().copy() for returned in self._returned]


class _CapturedStep(Step):
    def __init__(self, cuda: Cuda, graph: Work, traced: Trace, call: Call, owner: Owner) -> None:
        state = [tensor.detach() for tensor in traced.state]
        self._traced, self._work = traced, functools.partial(graph, *state)
        self._capture = functools.partial(_Capture, cuda, state=state, device=owner.device, method=call.method)
        self._once = self._capture(self._work, leaves=call.leaves)
        self._loops: dict[int, _Capture] = {}

    def __call__(self, leaves: list[Any]) -> dict[str, Any]:
        return self._traced.outputs_from(self._once(leaves))

    def scan(self, carry: Tree, leaves: list[Any]) -> dict[str, Any]:
        """Take a step for each row of the leaves. Graphs of 1, 2, 4 or more steps add up to any number of them."""
        traced, start, pieces = self._traced, 0, []
        places = tree_leaves(tree_map(lambda _, place: place, carry, traced.outputs["carry"]))
        carried = tree_leaves(carry)
        while left := len(leaves[0]) - start:
            span = min(_MOST_STEPS_IN_A_GRAPH, 1 << left.bit_length() - 1)
            given = [*carried, *(leaf[start : start + span] for leaf in leaves)]
            if span not in self._loops:
                self._loops[span] = self._capture(functools.partial(_unrolled, self._work, places), leaves=given)
            pieces.append(self._loops[span](given))
            carried, start = [pieces[-1][place] for place in places], start + span
        join: Any = torch.cat if traced.on_device else np.concatenate
        results = [
            parts[-1] if place in places or len(parts) == 1 else join(parts)
            for place, parts in enumerate(zip(*pieces, strict=True))
        ]
        scalars = to_arrays(results[-1]).T.astype(float) if traced.scalars else ()
        return tree_map(results.__getitem__, traced.outputs) | dict(zip(traced.scalars, scalars, strict=True))


def _unrolled(work: Work, places: list[int], *tensors: Tensor) -> list[Tensor]:
    """Return each result of `work` stacked, but only the last of those at `places`, which are its next first inputs."""
    carried, steps = tensors[: len(places)], []
    for inputs in zip(*tensors[len(places) :], strict=True):
        steps.append(work(*carried, *inputs))
        carried = tuple(steps[-1][place] for place in places)
    return [each[-1] if place in places else torch.stack(each) for place, each in enumerate(zip(*steps, strict=True))]


def _fixed_copy(leaf: np.ndarray | Tensor, device: torch.device) -> Tensor:
    tensor = leaf.detach() if isinstance(leaf, Tensor) else torch.from_numpy(np.array(leaf))
    return tensor.to(device).clone(memory_format=torch.contiguous_format)
