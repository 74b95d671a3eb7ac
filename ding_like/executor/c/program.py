"""Compiling a graph, and tying it to the memory of its arguments."""

import ctypes
import functools
import itertools
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NoReturn

import numpy as np
import torch
from torch import Tensor

from ding_like.executor.c import extension, products, toolchain
from ding_like.executor.c.emit import Address, NativeCall, emit
from ding_like.executor.c.fusion import fuse
from ding_like.executor.c.gating import gate_products
from ding_like.executor.c.ir import Buffer, Graph, Repeat, TorchCall, View, flattened, map_views
from ding_like.executor.c.memory import plan
from ding_like.executor.c.simplify import simplify
from ding_like.executor.recorder import NotCompilableError

DRIVER = products.PRELUDE + Path(__file__).with_name("driver.c").read_text(encoding="utf-8") + extension.SOURCE
_CALLBACK = ctypes.CFUNCTYPE(None)


def driver() -> ctypes.CDLL:
    library = toolchain.load(DRIVER)
    extension.install(library)
    return library


class Program:
    """A graph as native code. It holds no arguments; `Bound` gives it those."""

    def __init__(self, graph: Graph) -> None:
        kernels = fuse(gate_products(simplify(graph.statements)))
        self.arguments, self.results = graph.arguments, graph.results
        self.arena, self.code = plan(kernels), emit(kernels)
        self.source = products.PRELUDE + self.code.source
        library = toolchain.load(self.source)
        names = {call.function for call in flattened(self.code.calls) if isinstance(call, NativeCall)}
        self.functions = {
            name: extension.entry_point((products.library() if name == "matmul" else library)[name]) for name in names
        }


class Bound:
    """A program with its memory. Calling it updates `arguments` in place, and overwrites `results`."""

    def __init__(self, program: Program, arguments: Sequence[Tensor]) -> None:
        self.program, self._homes = program, _homes_of(program.arguments, arguments)
        arena = torch.zeros(program.arena.size, dtype=torch.uint8).untyped_storage()
        self._homes |= {buffer: (arena, start) for buffer, start in program.arena.starts.items()}
        self.results = [self._tensor(view) for view in program.results]
        self._callbacks: list[Any] = []
        self._in_python, self._errors = ctypes.c_int(0), list[BaseException]()
        self.table = np.array([*itertools.chain.from_iterable(map(self._row, program.code.calls)), 0], np.uintp)
        """The step, as driver.c takes it."""
        run_step = extension.entry_point(driver().run_step)
        self.run = functools.partial(extension.call, run_step, self.table.ctypes.data, 0)
        """Runs the step, and returns whether it failed."""

    def __call__(self) -> None:
        if self.run():
            self.raise_failure()

    def raise_failure(self) -> NoReturn:
        in_python, self._in_python.value = self._in_python.value, 0
        if in_python:  # Only a signal can strike outside the callback's `try`.
            raise self._errors.pop() if self._errors else KeyboardInterrupt
        raise IndexError("An index is out of range in a compiled step. Set runtime.executor=eager to see where.")

    def _home(self, buffer: Buffer) -> tuple[torch.UntypedStorage, int]:
        if buffer not in self._homes:  # A constant or a result.
            content = torch.zeros(buffer.size, dtype=torch.uint8) if buffer.content is None else buffer.content
            self._homes[buffer] = content.untyped_storage(), 0
        return self._homes[buffer]

    def _tensor(self, view: View) -> Tensor:
        storage, start = self._home(view.buffer)
        offset = view.offset + start // view.dtype.itemsize
        return torch.empty(0, dtype=view.dtype).set_(storage, offset, view.shape, view.strides)

    def _address(self, address: Address | None) -> int:
        if address is None:
            return 0
        storage, start = self._home(address[0])
        return storage.data_ptr() + start + address[1]

    def _step_of(self, repeat: Repeat, step: int) -> list[Any]:
        for buffer, view in repeat.links.items():
            storage, start = self._home(view.buffer)
            self._homes[buffer] = storage, start + view.narrow(0, step, 1).start
        return [word for call in repeat.body for word in self._row(call)]

    def _repeated(self, repeat: Repeat) -> list[Any]:
        if any(isinstance(call, TorchCall) for call in repeat.body):
            return [word for step in repeat.steps for word in self._step_of(repeat, step)]
        # From step to step, each address moves on by the same amount.
        first, second = (np.array(self._step_of(repeat, step), np.int64) for step in repeat.steps[:2])
        return (first + np.arange(len(repeat.steps))[:, None] * (second - first)).ravel().tolist()

    def _row(self, call: NativeCall | TorchCall | Repeat) -> list[Any]:
        if isinstance(call, Repeat):
            return self._repeated(call)
        if isinstance(call, NativeCall):
            return [self.program.functions[call.function], len(call.addresses), *map(self._address, call.addresses)]
        arguments, places = map_views(self._tensor, (call.arguments, call.results))
        positional = [arguments.pop(each.name) for each in call.func._schema.arguments if not each.kwarg_only]
        in_python, errors = self._in_python, self._errors

        def run() -> None:
            try:
                found = call.func(*positional, **arguments)
                for place, tensor in zip(places, found if isinstance(found, list | tuple) else [found], strict=True):
                    if place is not None:
                        place.copy_(tensor)
                in_python.value = 0
            except BaseException as error:
                errors.append(error)

        self._callbacks.append(_CALLBACK(run))
        return [
            extension.entry_point(driver().call_python),
            2,
            extension.entry_point(self._callbacks[-1]),
            ctypes.addressof(in_python),
        ]


def _homes_of(views: Sequence[View], tensors: Sequence[Tensor]) -> dict[Buffer, tuple[torch.UntypedStorage, int]]:
    """The code is right only for tensors that lie in memory, and share it, as those of the trace did."""
    homes: dict[Buffer, tuple[torch.UntypedStorage, int]] = {}
    spans = []
    for view, tensor in zip(views, tensors, strict=True):
        found = View(view.buffer, tensor.dtype, view.offset, tuple(tensor.shape), tensor.stride())
        home = tensor.untyped_storage(), int(tensor.storage_offset()) * tensor.element_size() - view.start
        same_layout = found.broadcast(found.shape) == view.broadcast(view.shape)
        if not same_layout or homes.setdefault(view.buffer, home) != home:
            raise NotCompilableError("a copy of the model does not keep the layout of its tensors")
        if view.count:
            spans.append((*(tensor.data_ptr() - view.start + end for end in view.extent), id(view.buffer)))
    spans.sort()
    if any(later[0] < earlier[1] and earlier[2] != later[2] for earlier, later in itertools.pairwise(spans)):
        raise NotCompilableError("two tensors of the model share memory; use one parameter in both places")
    return homes
