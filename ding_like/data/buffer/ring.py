"""The storage under every sampler: rows in a ring of columns, with ids and links."""

import math
from operator import itemgetter
from typing import Self

import numpy as np

from ding_like.data.buffer.columns import (
    IMAGE_ROWS_AT_ONCE,
    allocate,
    copy_rows,
    empty_like,
    gather_rows,
    pair_up,
    stored_array,
)
from ding_like.data.buffer.images import SETTLED_ROWS, frames_when_full, images_in, save_images, view_images
from ding_like.data.buffer.links import FEW_ROWS, LINKED_BY, Links
from ding_like.data.buffer.memory import reserve, warn_if_too_large
from ding_like.executor.c import extension
from ding_like.utils.state import State
from ding_like.utils.tree import Columns, tree_leaves, tree_map

_BOOKKEEPING_BYTES = 10  # A link, a flag and a priority, for the estimate of a full buffer's size.
_MOST_UNLINKED = 4096


class Ring:
    """The newest `size` rows. They fill the slots from 0 up, so `[:filled]` of any array is the part in use.

    Ids count up from `first_id`. A deleted row keeps its slot until the ring comes round to it.
    """

    def __init__(self, size: int, first_id: int = 0) -> None:
        self.size, self.first_id = size, first_id
        self.pushed = self.filled = self.holes = self.edits = 0
        self.columns: Columns = {}
        self._links, self.deleted = Links(0), np.zeros(0, bool)
        self._unlinked = 0
        self._rows_at_once = size
        self._check_memory_at: float = math.inf  # At so many rows, see whether a full ring fits the machine.

    def __len__(self) -> int:
        return self.filled - self.holes

    @property
    def links(self) -> Links:
        self.link()
        return self._links

    def link(self) -> None:
        """Small pushes are linked late, many at once: one-step replay never reads a link."""
        if not self._unlinked:
            return
        count, self._unlinked = self._unlinked, 0
        start = self.pushed - count
        first = start % self.size
        slots = slice(first, first + count) if first + count <= self.size else np.arange(start, self.pushed) % self.size
        self._links.add({name: self.columns[name][slots] for name in LINKED_BY if name in self.columns}, start, count)

    @property
    def next_id(self) -> int:
        return self.first_id + self.pushed

    @property
    def oldest_id(self) -> int:
        return self.first_id + self.pushed - self.filled

    @property
    def nbytes(self) -> int:
        return self._column_bytes() + self.links.successor.nbytes + self.deleted.nbytes

    def _column_bytes(self) -> int:
        pools = frames_when_full(self.columns, self.filled)
        frame_bytes = sum(count * pool.frame_bytes + pool.recent.nbytes for pool, count in pools.items())
        return frame_bytes + sum(leaf.nbytes for leaf in tree_leaves(self.columns))

    def append(self, rows: Columns, count: int) -> list[slice]:
        """Copy rows in, or refuse them with nothing changed. Return the ranges of slots written, in order."""
        if not self.columns:
            columns = empty_like(rows)
            pair_up(columns, rows, count)
            self._allocate(columns)
        size = self.size
        if count > self._rows_at_once:
            pair_up(self.columns, rows, count)
            return self._append_in_parts(rows, count)
        if self._unlinked and self._unlinked + count > min(size, _MOST_UNLINKED):
            self.link()  # Before these rows can be overwritten.
        start = self.pushed % size
        if start + count <= size:
            spans = [span := slice(start, start + count)]
            if not extension.put_rows(self.columns, rows, start, 1, count):
                for column, new in pair_up(self.columns, rows, count):
                    column[span] = new
        else:
            room = size - start
            spans = [slice(start, size), slice(0, count - room)]
            for column, new in pair_up(self.columns, rows, count):
                column[spans[0]], column[spans[1]] = new[:room], new[room:]
        if self.holes:
            for span in spans:
                self.holes -= int(np.count_nonzero(self.deleted[span]))
                self.deleted[span] = False
        if count > FEW_ROWS:
            self.links.add(rows, self.pushed, count)
        else:
            self._unlinked += count
        self.pushed += count
        self.filled = min(self.pushed, size)
        if self.filled >= self._check_memory_at:
            self._check_memory()
        return spans

    def _append_in_parts(self, rows: Columns, count: int) -> list[slice]:
        spans, step = [], self._rows_at_once
        for start in range(max(count - self.size, 0), count, step):
            spans += self.append(tree_map(itemgetter(slice(start, start + step)), rows), min(step, count - start))
        return spans

    def _allocate(self, columns: Columns) -> None:
        self._links, self.deleted = Links(self.size), reserve((self.size,), bool)
        self.columns, self._check_memory_at = allocate(columns, self.size), 0
        if images_in(self.columns):
            self._rows_at_once = min(self.size, IMAGE_ROWS_AT_ONCE)

    def _check_memory(self) -> None:
        """Warn, once, of a ring that will not fit. What images take shows only as they arrive."""
        warned = warn_if_too_large(self.size, self._column_bytes() // self.size + _BOOKKEEPING_BYTES)
        is_settled = warned or not images_in(self.columns)
        self._check_memory_at = math.inf if is_settled else max(2 * self.filled, SETTLED_ROWS)

    def replace(self, slot: int, row: Columns) -> None:
        """Overwrite one row, and cut the links that its new values contradict."""
        pairs, links = pair_up(self.columns, row, 1), self.links
        moved = any(row[name][0] != self.columns[name][slot] for name in ("env_data_id", "episode_step") if name in row)
        for column, new in pairs:
            column[slot : slot + 1] = new
        self.edits += 1
        if moved:
            links.cut_before(slot, self.filled)
        if moved or any(row[name][0] for name in ("terminated", "truncated") if name in row):
            links.cut_after(slot)

    def delete(self, slots: np.ndarray) -> None:
        self.holes += int(np.count_nonzero(~self.deleted[np.unique(slots)]))
        self.deleted[slots] = True

    def ids_of(self, slots: np.ndarray) -> np.ndarray:
        if self.pushed <= self.size:
            return slots + self.first_id
        return (slots - self.pushed) % self.size + self.oldest_id

    def locate(self, ids: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the slots of the ids that are still here, and a mask of which those are."""
        present = (ids >= self.oldest_id) & (ids < self.next_id)
        slots = (ids - self.first_id) % self.size
        if self.holes:
            present &= ~self.deleted[slots]
        return slots[present], present

    def slots_by_age(self, positions: np.ndarray | slice) -> np.ndarray:
        """Return the slots of the rows at these positions among those present, the oldest being 0."""
        start = self.pushed - self.filled
        if self.holes:
            slots = np.arange(start, self.pushed) % self.size
            return slots[~self.deleted[slots]][positions]
        if isinstance(positions, slice):
            positions = np.arange(*positions.indices(self.filled))
        return (positions + start) % self.size

    def state_dict(self) -> State:
        waiting = sorted((*key, position) for key, position in self.links.waiting.items())
        return {
            "size": self.size,
            "first_id": self.first_id,
            "pushed": self.pushed,
            "columns": tree_map(lambda column: stored_array(column)[: self.filled], self.columns),
            "images": save_images(self.columns),
            "successor": self.links.successor[: self.filled],
            "deleted": self.deleted[: self.filled],
            "waiting": np.array(waiting, np.int64).reshape(-1, 3),
        }

    @classmethod
    def view_of(cls, state: State) -> Self:
        """Return a ring over the arrays of a state, only to be read. Raise ValueError if they disagree."""
        ring = cls(state["size"], state["first_id"])
        ring.pushed, ring.filled = state["pushed"], min(state["pushed"], state["size"])
        ring.columns, ring.links.successor, ring.deleted = state["columns"], state["successor"], state["deleted"]
        if state.get("images"):
            ring.columns = view_images(ring.columns, state["images"])
        ring.links.waiting = {(episode, step): position for episode, step, position in state["waiting"].tolist()}
        ring.holes = int(np.count_nonzero(ring.deleted))
        if any(len(leaf) != ring.filled for leaf in (*tree_leaves(ring.columns), state["successor"], ring.deleted)):
            raise ValueError(f"not every column has {ring.filled} rows")
        if ring.filled and not 0 <= state["successor"].min() <= state["successor"].max() < ring.filled:
            raise ValueError("a link leads outside the stored rows")
        return ring

    def copy(self) -> "Ring":
        ring, filled = Ring(self.size, self.first_id), self.filled
        if filled:
            ring._allocate(self.columns)
            copy_rows(ring.columns, self.columns, filled)
            ring.links.successor[:filled], ring.deleted[:filled] = self.links.successor[:filled], self.deleted[:filled]
            ring.links.waiting = dict(self.links.waiting)
            ring.pushed, ring.filled, ring.holes = self.pushed, filled, self.holes
            ring._check_memory()
        return ring

    def extract(self, slots: np.ndarray, size: int, first_id: int) -> "Ring":
        """Return a new ring of the rows in `slots`, oldest first, with the links among them and no open episode."""
        ring, count = Ring(size, first_id), len(slots)
        if count:
            ring._allocate(self.columns)
            gather_rows(ring.columns, self.columns, slots)
            own, moved_to = np.arange(count), np.full(self.filled, -1)
            moved_to[slots] = own
            successor = moved_to[self.links.successor[slots]]
            ring.links.successor[:count] = np.where(successor < 0, own, successor)
            ring.pushed = ring.filled = count
            ring._check_memory()
        return ring
