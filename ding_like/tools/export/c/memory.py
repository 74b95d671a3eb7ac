"""Where each buffer lives in the C file: in an argument, in a table of constants, or in the caller's scratch memory."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np
import torch

from ding_like.executor.c.fusion import Loop
from ding_like.executor.c.ir import Buffer, View
from ding_like.executor.recorder import NotCompilableError
from ding_like.tools.export.c.text import TYPES


class Memory:
    """Each type has scratch memory of its own, so the code casts no pointer and needs no alignment."""

    def __init__(self, loops: Sequence[Loop], arguments: Mapping[str, View], prefix: str) -> None:
        self.tables: dict[str, np.ndarray] = {}
        self.scratch: dict[str, int] = {}
        """For each C type, the number of elements."""
        self._homes: dict[Buffer, list[tuple[int, str]]] = defaultdict(list)
        """The arrays that hold a buffer's parts, each with the buffer's element at which it begins."""
        uses = [[*loop.reads(), *loop.writes()] for loop in loops]
        views: dict[Buffer, list[View]] = defaultdict(list)
        for view in (*arguments.values(), *(view for each in uses for view in each)):
            views[view.buffer].append(view)
        if any(len({TYPES[view.dtype] for view in each}) > 1 for each in views.values()):
            raise NotCompilableError("it has no C for the operation aten::view, from one type to another")
        self._homes |= {view.buffer: [(0, name)] for name, view in arguments.items()}
        for buffer, each in views.items():
            if buffer.content is not None:
                self._add_tables(buffer.content.untyped_storage(), each, prefix)
        self._plan_scratch(uses)

    def cell(self, view: View, terms: list[str]) -> str:
        *earlier, (first, array) = self._homes[view.buffer]
        while first > view.offset:
            first, array = earlier.pop()
        start = [str(view.offset - first)] if view.offset != first or not terms else []
        return f"{array}[{' + '.join([*start, *terms])}]"

    @property
    def scratch_bytes(self) -> int:
        return sum(size_of(name) * count for name, count in self.scratch.items())

    def _add_tables(self, storage: torch.UntypedStorage, views: list[View], prefix: str) -> None:
        """Only what is read gets in: the same storage may hold a critic's weights too."""
        dtype = views[0].dtype
        values = torch.empty(0, dtype=dtype).set_(storage).numpy()
        spans: list[tuple[int, int]] = []
        for low, high in sorted(view.extent for view in views):
            if spans and low < spans[-1][1]:
                low, high = spans[-1][0], max(high, spans.pop()[1])
            spans.append((low, high))
        for low, high in spans:
            name, first = f"{prefix}_table{len(self.tables)}", low // dtype.itemsize
            self.tables[name] = values[first : high // dtype.itemsize]
            self._homes[views[0].buffer].append((first, name))

    def _plan_scratch(self, uses: list[list[View]]) -> None:
        """Give each buffer the first gap that fits. RAM is scarce on a controller, and there is no cache to please."""
        last_use = {view.buffer: time for time, views in enumerate(uses) for view in views}
        taken: dict[str, list[tuple[int, int, int]]] = defaultdict(list)
        for time, views in enumerate(uses):
            for view in views:
                if view.buffer in self._homes:
                    continue
                kind, size, start = TYPES[view.dtype], view.buffer.size // view.dtype.itemsize, 0
                taken[kind] = sorted(each for each in taken[kind] if each[2] >= time)
                for low, high, _ in taken[kind]:
                    if low >= start + size:
                        break
                    start = high
                taken[kind].append((start, start + size, last_use[view.buffer]))
                self.scratch[kind] = max(self.scratch.get(kind, 0), start + size)
                self._homes[view.buffer] = [(-start, f"scratch->{member_for(kind)}")]


def member_for(kind: str) -> str:
    """Return the name of the scratch memory's array of a C type, such as `floats`."""
    return f"{kind.removesuffix('_t')}s"


def size_of(kind: str) -> int:
    return next(dtype.itemsize for dtype, name in TYPES.items() if name == kind)
