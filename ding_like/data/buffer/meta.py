"""The `meta` of items."""

from bisect import bisect_right
from collections import deque
from collections.abc import Iterable
from operator import itemgetter
from typing import Any

import numpy as np

Span = tuple[int, int, dict[str, Any]]


class MetaTable:
    """Sorted spans of (first id, end id, meta): one entry for each push that had any, however many rows it held."""

    def __init__(self, spans: Iterable[Span] = ()) -> None:
        self.spans = deque((start, stop, dict(meta)) for start, stop, meta in spans)

    def get(self, row_id: int) -> dict[str, Any]:
        place = self._find(row_id)
        return {} if place < 0 or row_id >= self.spans[place][1] else dict(self.spans[place][2])

    def set(self, row_id: int, meta: dict[str, Any]) -> None:
        place = self._find(row_id) + 1
        pieces = [(row_id, row_id + 1, meta)]
        if place and row_id < self.spans[place - 1][1]:
            place -= 1
            start, stop, old = self.spans[place]
            del self.spans[place]
            pieces = [(start, row_id, old), *pieces, (row_id + 1, stop, old)]
        for start, stop, value in reversed(pieces):
            if start < stop and value:
                self.spans.insert(place, (start, stop, value))

    def forget_before(self, row_id: int) -> None:
        while self.spans and self.spans[0][1] <= row_id:
            self.spans.popleft()

    def renumbered(self, old_ids: np.ndarray, first_id: int) -> "MetaTable":
        """Return the table for the rows `old_ids` (ascending) once they are numbered from `first_id`."""
        ends = old_ids.searchsorted([span[:2] for span in self.spans]) + first_id
        moved = zip(ends.tolist(), self.spans, strict=True)
        return MetaTable((start, stop, span[2]) for (start, stop), span in moved if start < stop)

    def _find(self, row_id: int) -> int:
        return bisect_right(self.spans, row_id, key=itemgetter(0)) - 1
