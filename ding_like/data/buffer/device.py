"""A copy of a ring's observations on a device, so that a draw sends only indices there."""

import logging

import numpy as np
import torch
from torch import Tensor

from ding_like.data.buffer.frames import FramePool
from ding_like.data.buffer.images import OBSERVATIONS, ImageColumn, frames_when_full
from ding_like.data.buffer.ring import Ring
from ding_like.utils.tree import Columns, to_device, tree_leaves, tree_map

_ROWS_PER_TRANSFER = 4096  # After a resume, the whole buffer must not be pinned at once.
_SPARE_FRAMES = 1.1  # A pool that outgrows its copy is sent again whole.


class _Column:
    def __init__(self, host: np.ndarray, device: torch.device) -> None:
        self.host = host
        self.rows = torch.empty_like(torch.from_numpy(host), device=device)

    def update(self, span: slice) -> None:
        self.rows[span] = to_device(self.host[span], self.rows.device)

    def take(self, slots: np.ndarray, axis: int) -> Tensor:
        return self.rows.index_select(axis, to_device(slots, self.rows.device))


class _Images:
    """The frames are on the device, and their ids on the host."""

    def __init__(self, host: ImageColumn, frames: Tensor) -> None:
        self.host, self.frames = host, frames
        self.dtype = torch.from_numpy(np.empty(0, host.dtype)).dtype

    def update(self, span: slice) -> None:
        ids, device = np.unique(self.host.ids[span]).astype(np.int64), self.frames.device
        self.frames.index_copy_(0, to_device(ids, device), to_device(self.host.pool.frames.take(ids, 0), device))

    def take(self, slots: np.ndarray, axis: int) -> Tensor:
        ids, cut = self.host.ids.take(slots, axis), self.host.cut
        frames = self.frames.index_select(0, to_device(ids.ravel(), self.frames.device)).view(self.dtype)
        if cut.last:
            frames = frames.unflatten(0, (-1, cut.count)).transpose(1, 2).contiguous()
        return frames.view(*slots.shape, *cut.shape)


class DeviceMirror:
    """The ring on the host stays the master copy, for snapshots and the item API. The copy catches up at each draw."""

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self._source: tuple[Ring, int] | None = None
        self._columns: Columns = {}
        self._frames: dict[FramePool, Tensor] = {}
        self._copied = 0

    def columns_of(self, ring: Ring) -> Columns:
        """Return the ring's columns, with the observations on the device if they fit there."""
        outgrown = self._frames and any(pool.used > len(frames) for pool, frames in self._frames.items())
        if outgrown or self._source != (ring, ring.edits):
            self._source, self._copied = (ring, ring.edits), 0
            self._allocate(ring)
        self._copied = max(self._copied, ring.pushed - ring.size)
        while self._copied < ring.pushed:
            start = self._copied % ring.size
            count = min(ring.pushed - self._copied, ring.size - start, _ROWS_PER_TRANSFER)
            for column in tree_leaves(self._columns):
                column.update(slice(start, start + count))
            self._copied += count
        return ring.columns | self._columns

    def _allocate(self, ring: Ring) -> None:
        self._columns, self._frames = {}, {}
        try:
            for pool, count in frames_when_full(ring.columns, ring.filled).items():
                capacity, width = pool.frames.shape
                shape = (min(capacity, int(count * _SPARE_FRAMES)), width)
                self._frames[pool] = torch.empty(shape, dtype=torch.uint8, device=self.device)
            hosts = {name: ring.columns[name] for name in OBSERVATIONS if name in ring.columns}
            self._columns = tree_map(self._mirror, hosts)
        except torch.OutOfMemoryError:
            self._frames = {}
            logging.getLogger("ding_like").warning(
                "The replay buffer does not fit on %s, so it stays on the host.", self.device
            )

    def _mirror(self, host: np.ndarray | ImageColumn) -> _Column | _Images:
        return _Images(host, self._frames[host.pool]) if isinstance(host, ImageColumn) else _Column(host, self.device)
