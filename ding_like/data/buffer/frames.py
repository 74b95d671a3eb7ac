"""A pool of frames in which a frame that comes again is stored once."""

import functools
from typing import Self

import numpy as np

from ding_like.data.buffer.memory import reserve
from ding_like.utils.state import State

_MOST_BUCKET_BITS = 20


class FramePool:
    """Frames of `width` bytes, by id, each kept for as long as a row refers to it. Frame 0 is zeros, and stays.

    A table of hashes proposes a recent frame, and only equal bytes are shared. So a clash in the table costs the
    memory of one frame, and never changes what is read.
    """

    def __init__(self, width: int, capacity: int) -> None:
        id_type = np.int32 if capacity < 2**31 else np.int64
        self.frames = reserve((capacity, width), np.uint8)
        self.used = 1  # Ids from here on were never given out, so their pages take no memory.
        self._references, self._free, self._freed = reserve((capacity,), id_type), reserve((capacity,), id_type), 0
        self.recent = np.zeros(2 ** min(_MOST_BUCKET_BITS, (16 * capacity).bit_length()), id_type)

    def __len__(self) -> int:
        return self.used - 1 - self._freed

    @property
    def frame_bytes(self) -> int:
        """What one more frame takes."""
        return self.frames.shape[1] + self._references.itemsize

    def add(self, frames: np.ndarray) -> np.ndarray:
        """Return an id for each of the frames [N, width]. Each holds its frame until it is given to `release`."""
        words = _as_words(frames, 4)
        hashes, first, group = np.unique(words @ _weights(words.shape[1]), return_index=True, return_inverse=True)
        # The high bits are the ones that every byte reaches.
        buckets = (hashes >> np.uint64(65 - len(self.recent).bit_length())).astype(np.intp)
        found, distinct = self.recent[buckets], frames.take(first, 0)
        released = (self._references[found] == 0) & (found != 0)
        if (new := released | _differ(self.frames.take(found, 0), distinct)).any():
            found[new] = self._store(distinct[new])
        self.recent[buckets] = found
        ids = found[group]
        if len(first) < len(frames) and (clashing := _differ(distinct.take(group, 0), frames)).any():
            ids[clashing] = self._store(frames[clashing])
        np.add.at(self._references, ids[ids != 0], self._references.dtype.type(1))
        return ids

    def release(self, ids: np.ndarray) -> None:
        if len(ids := ids[ids != 0]):
            np.subtract.at(self._references, ids, self._references.dtype.type(1))
            unused = np.unique(ids[self._references[ids] == 0])
            self._free[self._freed : self._freed + len(unused)] = unused
            self._freed += len(unused)

    def _store(self, frames: np.ndarray) -> np.ndarray:
        reused = min(len(frames), self._freed)
        fresh = np.arange(self.used, self.used + len(frames) - reused)
        ids = np.concatenate([self._free[self._freed - reused : self._freed], fresh])
        self.frames[ids] = frames
        self._freed -= reused
        self.used += len(fresh)
        return ids

    def state_dict(self) -> State:
        return {"frames": self.frames[: self.used], "free": self._free[: self._freed], "recent": self.recent}

    @classmethod
    def view_of(cls, state: State, held: list[np.ndarray]) -> Self:
        """Return a pool over a state's arrays, only to be read. Raise ValueError unless they fit the ids `held`."""
        pool = cls.__new__(cls)
        pool.frames, pool._free, pool.recent = state["frames"], state["free"], state["recent"]
        pool.used, pool._freed = len(pool.frames), len(pool._free)
        if any(ids.size and not 0 <= ids.min() <= ids.max() < pool.used for ids in (*held, pool.recent)):
            raise ValueError("a row refers to a frame that is not stored")
        counts = np.sum([np.bincount(ids.ravel(), minlength=pool.used) for ids in held], 0)
        if not np.array_equal(np.flatnonzero(counts[1:] == 0) + 1, np.sort(pool._free)):
            raise ValueError("the free frames are not those that no row refers to")
        counts[0] = 0
        pool._references = counts.astype(pool.recent.dtype)
        return pool

    def copy_from(self, other: "FramePool") -> None:
        self.used, self._freed, self.recent = other.used, other._freed, other.recent.copy()
        self.frames[: self.used] = other.frames[: self.used]
        self._references[: self.used] = other._references[: self.used]
        self._free[: self._freed] = other._free[: self._freed]


@functools.cache
def _weights(count: int) -> np.ndarray:
    return np.random.default_rng(0).integers(2**64, size=count, dtype=np.uint64) | np.uint64(1)


def _as_words(frames: np.ndarray, most_bytes: int) -> np.ndarray:
    width = frames.shape[1]
    return frames.view(f"u{min(width & -width, most_bytes)}")  # The largest power of two that divides the width.


def _differ(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    return np.asarray((_as_words(left, 8) != _as_words(right, 8)).any(1))
