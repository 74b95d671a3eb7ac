"""The executor that captures each step as a CUDA graph, and launches all its kernels with one call."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from ding_like.executor.eager import Call
from ding_like.executor.recorder import NotCompilableError, module_of
from ding_like.executor.traced import Step, TracingExecutor
from ding_like.executor.tracing import Trace, first_line, trace

_WARM_UP_RUNS = 3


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
    cuda = Cuda()

    def __init__(self, eager_calls: int = 0, fused: bool = False) -> None:
        """With `fused`, Inductor first joins each step's kernels into fewer."""
        super().__init__(eager_calls)
        self.fused = fused

    def prepare(self, owner: Any, call: Call, is_new: bool) -> Callable[[nn.Module], Step]:
        # What is captured is the trace, which has refused host-side effects and needs no autograd.
        traced = trace(owner, call)
        graph = _fuse(traced) if self.fused else module_of(traced.source, traced.constants)
        return functools.partial(_CapturedStep, self.cuda, graph, traced, call)

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"fused": self.fused}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self.fused = state.get("fused", False)


def _fuse(traced: Trace) -> Callable[..., list[Tensor]]:
    # Kernels chosen by timing them would round differently after a resume.
    options: dict[str, Any] = {"deterministic": True}
    return torch.compile(module_of(traced.source, traced.constants), fullgraph=True, dynamic=False, options=options)


class _CapturedStep:
    def __init__(
        self, cuda: Cuda, graph: Callable[..., list[Tensor]], traced: Trace, call: Call, owner: nn.Module
    ) -> None:
        self._cuda, self._traced, self._inputs = cuda, traced, traced.new_inputs()
        # The graph holds bare addresses, so these must live as long as it does.
        self._state = state = [tensor.detach() for tensor in traced.state_in(owner)]
        before = [tensor.clone() for tensor in state]
        self._graph = graph
        try:
            with torch.no_grad():
                self._replay, self._results = cuda.capture(lambda: graph(*state, *self._inputs))
        except RuntimeError as error:
            raise NotCompilableError(f"{call.method} cannot be captured ({first_line(error)})") from error
        finally:
            for tensor, earlier in zip(state, before, strict=True):  # Undo the warm-up's updates.
                tensor.copy_(earlier)
        self._staged = [
            None if isinstance(leaf, Tensor) else cuda.pinned_like(tensor)
            for leaf, tensor in zip(call.leaves, self._inputs, strict=True)
        ]
        self._returned = [] if traced.on_device else [cuda.pinned_like(result) for result in self._results]

    def __call__(self, leaves: list[Any]) -> dict[str, Any]:
        for tensor, staged, leaf in zip(self._inputs, self._staged, leaves, strict=True):
            if staged is not None:
                staged.numpy()[...] = leaf
            tensor.copy_(leaf if staged is None else staged, non_blocking=True)
        self._replay()
        if self._traced.on_device:
            return self._traced.outputs_from([result.clone() for result in self._results])
        for returned, result in zip(self._returned, self._results, strict=True):
            returned.copy_(result, non_blocking=True)
        self._cuda.wait()  # After this, the staged inputs may be written again too.
        return self._traced.outputs_from([returned.numpy().copy() for returned in self._returned])
