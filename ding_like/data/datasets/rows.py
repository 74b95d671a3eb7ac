"""Staged columns, seen in time order."""

from dataclasses import dataclass

import numpy as np

from ding_like.utils.tree import Columns


@dataclass
class Rows:
    """A position counts rows in time order. `order` gives the staged row of each, or is None if they are the same."""

    columns: Columns
    order: np.ndarray | None
    count: int

    def at(self, positions: np.ndarray) -> np.ndarray:
        return positions if self.order is None else self.order[positions]

    def read(self, column: np.ndarray, span: slice) -> np.ndarray:
        return column[span] if self.order is None else column.take(self.order[span], 0)
