"""A copy of a ring's observations on a device, so that a draw sends only indices there."""

import logging

import numpy as np
import torch
from torch import Tensor

from ding_like.data.buffer.ring import Ring
from ding_like.utils.tree import Tree, to_device, tree_leaves, tree_map

_MIRRORED = ("obs", "next_obs")
_ROWS_PER_TRANSFER = 4096  # After a resume, the whole buffer must not be pinned at once.


class _Column:
    def __init__(self, host: np.ndarray, device: torch.device) -> None:
        self.host = host
        self.rows = torch.empty_like(torch.from_numpy(host), device=device)

    def take(self, slots: np.ndarray, axis: int) -> Tensor:
        return self.rows.index_select(axis, to_device(slots, self.rows.device))


class DeviceMirror:
    """The ring on the host stays the truth, for snapshots and the item API. The copy catches up at each draw."""

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self._source: tuple[Ring, int] | None = None
        self._columns: dict[str, Tree] = {}
        self._copied = 0

    def columns_of(self, ring: Ring) -> dict[str, Tree]:
        """Return the ring's columns, with the observations on the device if they fit there."""
        if self._source != (ring, ring.edits):
            self._source, self._copied = (ring, ring.edits), 0
            self._allocate(ring)
        self._copied = max(self._copied, ring.pushed - ring.size)
        while self._copied < ring.pushed:
            start = self._copied % ring.size
            count = min(ring.pushed - self._copied, ring.size - start, _ROWS_PER_TRANSFER)
            for column in tree_leaves(self._columns):
                column.rows[start : start + count] = to_device(column.host[start : start + count], self.device)
            self._copied += count
        return ring.columns | self._columns

    def _allocate(self, ring: Ring) -> None:
        self._columns = {}
        try:
            hosts = {name: ring.columns[name] for name in _MIRRORED if name in ring.columns}
            self._columns = tree_map(lambda host: _Column(host, self.device), hosts)
        except torch.OutOfMemoryError:
            logging.getLogger("ding_like").warning(
                "The replay buffer does not fit on %s, so it stays on the host.", self.device
            )
