"""Small uniform draws as one native call. In NumPy their twenty calls take as long as a small compiled update."""

import ctypes
import functools
from pathlib import Path
from typing import Any

import numpy as np

from ding_like.data.buffer.ring import Ring
from ding_like.data.buffer.sampling import FROM_LAST_ROW
from ding_like.executor.c import extension, toolchain
from ding_like.executor.recorder import NotCompilableError
from ding_like.utils.tree import Columns, are_arrays, tree_leaves, tree_map

_MOST_BYTES = 2**18  # Each row is copied twice, which for a larger batch costs more than the calls do.
_MOST_PLANS = 4


@functools.cache
def _routine() -> int | None:
    """Return the address of `draw` in draw.c."""
    try:
        return extension.entry_point(
            toolchain.load(Path(__file__).with_name("draw.c").read_text(encoding="utf-8")).draw
        )
    except NotCompilableError:
        return None


class NativeDraws(dict[tuple[Any, ...], "DrawPlan | None"]):
    """From a weak reference to a ring, and the arguments of `draw`, to what makes such draws; None if NumPy must."""

    def __missing__(self, key: tuple[Any, ...]) -> "DrawPlan | None":
        for stale in [known for known in self if known[0]() is None]:
            del self[stale]
        if len(self) >= _MOST_PLANS:  # Whoever changes the arguments at each draw would pay for a plan each time.
            return None
        ring, (rows, rng, *_) = key[0](), key[1]
        leaves = tree_leaves(ring.columns)
        is_plain = "reward" in ring.columns and are_arrays(leaves) and type(rng) is np.random.Generator
        fits = is_plain and ring.size < 2**31 and rows * sum(leaf[0].nbytes for leaf in leaves) <= _MOST_BYTES
        self[key] = plan = DrawPlan(ring, *key[1]) if fits and _routine() else None
        return plan

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), ()  # A copy must not read the original's memory.


class DrawPlan:
    """The `Plan` of draw.c. It holds bare addresses, so draw only from its own ring."""

    def __init__(
        self, ring: Ring, rows: int, rng: np.random.Generator, nstep: int, gamma: float, ignore_done: bool
    ) -> None:
        self._rng, self._follows_links, self._draw = rng, nstep > 1, _routine() or 0
        self.batch = batch = tree_map(lambda leaf: np.empty((rows, *leaf.shape[1:]), leaf.dtype), ring.columns)
        batch["discount"], batch["index"] = np.empty(rows, np.float32), np.empty(rows, np.int64)
        self._is_flat = are_arrays(batch.values())
        self._slots = first, last = np.empty(rows, np.int64), np.empty(rows, np.int64)
        self._powers = np.array([gamma**step for step in range(1, nstep + 1)], np.float32)
        columns = [
            (to, source, source[0].nbytes, last if name in FROM_LAST_ROW else first)
            for name, column in ring.columns.items()
            if name != "reward"
            for to, source in zip(tree_leaves(batch[name]), tree_leaves(column), strict=True)
        ]
        stream = rng.bit_generator.ctypes
        fields = [
            *(ctypes.cast(stream.next_double, ctypes.c_void_p).value, stream.state_address),
            *(rows, ring.size, ring.first_id, nstep, self._powers, ring.links.successor, ring.columns["reward"]),
            0 if ignore_done else batch.get("terminated", 0),
            *(first, last, batch["index"], batch["reward"], batch["discount"], len(columns)),
            *(field for column in columns for field in column),
        ]
        self._fields = np.array([x.ctypes.data if isinstance(x, np.ndarray) else x for x in fields], np.int64)
        self._address = self._fields.ctypes.data

    def refill(self, ring: Ring) -> None:
        """Draw into `batch`."""
        if self._follows_links:
            ring.link()
        extension.call(self._draw, self._address, ring.pushed)

    def draw(self, ring: Ring) -> Columns:
        self.refill(ring)
        if self._is_flat:
            return dict(zip(self.batch, map(np.ndarray.copy, self.batch.values())))  # noqa: B905 (one dict)
        return tree_map(np.ndarray.copy, self.batch)
