"""Columns of images, kept as the ids of their frames, so that stacks and `next_obs` repeat none of them."""

import math
from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from ding_like.data.buffer.frames import FramePool
from ding_like.data.buffer.memory import reserve
from ding_like.utils.errors import CheckpointError
from ding_like.utils.state import State
from ding_like.utils.tree import Columns, tree_leaves, tree_map

FORMAT_VERSION = 1
OBSERVATIONS = ("obs", "next_obs")
SETTLED_ROWS = 8192
"""The rows needed to measure the frames a row: with fewer, those that open the first episodes distort it."""

# Below these, the ids and the look-ups cost more than the sharing saves.
_LEAST_IMAGE_BYTES, _LEAST_FRAME_BYTES = 1024, 256
_BYTES_AT_ONCE = 2**19  # What is hashed and compared in one go stays in the processor's cache.


class Cut(NamedTuple):
    """How an image is cut into `count` frames: along its first axis, or its last."""

    shape: tuple[int, ...]
    dtype: np.dtype
    count: int  # type: ignore[assignment]
    last: bool

    @property
    def width(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize // self.count

    @property
    def rows_at_once(self) -> int:
        return max(1, _BYTES_AT_ONCE // (self.width * self.count))


def cut_for(column: np.ndarray) -> Cut | None:
    """Return the cut along the axis where a stack would be, or None for a column that holds no images.

    Colours are cut apart like a stack's frames, which loses nothing: they too come again in the next row's `obs`.
    """
    shape = column.shape[1:]
    nbytes = math.prod(shape) * column.dtype.itemsize
    if len(shape) < 2 or nbytes < _LEAST_IMAGE_BYTES:
        return None
    if len(shape) == 3 and (shape[0] == shape[1]) != (shape[1] == shape[2]):
        last = shape[0] == shape[1]  # The two equal sides are the picture's.
    else:
        last = shape[-1] < shape[0] and (len(shape) < 4 or shape[-2] < shape[0])
    count = shape[-1 if last else 0]
    if count == 1 or nbytes // count < _LEAST_FRAME_BYTES or (len(shape) == 2 and count > 16):
        count, last = 1, False
    return Cut(shape, column.dtype, count, last)


class ImageColumn:
    """Behaves as an array [rows, *cut.shape] for `take`, for reading rows and for writing a range of them."""

    def __init__(self, cut: Cut, ids: np.ndarray, pool: FramePool) -> None:
        self.cut, self.ids, self.pool = cut, ids, pool
        self.shape, self.dtype, self.nbytes = (len(ids), *cut.shape), cut.dtype, ids.nbytes

    def __len__(self) -> int:
        return len(self.ids)

    def take(self, slots: np.ndarray, axis: int) -> np.ndarray:
        return self._images(self.ids.take(slots, axis))

    def __getitem__(self, rows: int | slice | np.ndarray) -> np.ndarray:
        return self._images(self.ids[rows])

    def __setitem__(self, span: slice, images: np.ndarray) -> None:
        ids, cut = self.ids[span], self.cut
        for start in range(0, len(ids), cut.rows_at_once):
            rows = slice(start, start + cut.rows_at_once)
            stacks = np.ascontiguousarray(np.moveaxis(images[rows], -1, 1) if cut.last else images[rows], cut.dtype)
            new = self.pool.add(stacks.reshape(-1).view(np.uint8).reshape(-1, cut.width))
            self.pool.release(ids[rows])
            ids[rows] = new.reshape(-1, cut.count)

    def _images(self, ids: np.ndarray) -> np.ndarray:
        frames, shape = self.pool.frames, (*ids.shape[:-1], *self.cut.shape)
        if not self.cut.last:
            return frames.take(ids, 0).view(self.dtype).reshape(shape)
        images = np.empty(shape, self.dtype)
        for place in range(self.cut.count):
            images[..., place] = frames.take(ids[..., place], 0).view(self.dtype).reshape(shape[:-1])
        return images


def images_in(columns: Columns) -> list[ImageColumn]:
    return [leaf for leaf in tree_leaves(columns) if isinstance(leaf, ImageColumn)]


def allocate_observations(columns: Columns, size: int) -> Columns:
    """Return empty observation columns of `size` rows. Images whose frames are equally large share a pool."""
    given = {name: columns[name] for name in OBSERVATIONS if name in columns}
    cuts = tree_map(lambda leaf: leaf.cut if isinstance(leaf, ImageColumn) else cut_for(leaf), given)
    capacities: Counter[int] = Counter()
    for cut in filter(None, tree_leaves(cuts)):
        # Room for rows that share nothing, and for new ones before the old are released. Only what is used counts.
        capacities[cut.width] += (size + min(size, cut.rows_at_once)) * cut.count
    pools = {width: FramePool(width, 1 + capacity) for width, capacity in capacities.items()}

    def column(leaf: np.ndarray | ImageColumn, cut: Cut | None) -> np.ndarray | ImageColumn:
        if cut is None:
            return reserve((size, *leaf.shape[1:]), leaf.dtype)
        pool = pools[cut.width]
        return ImageColumn(cut, reserve((size, cut.count), pool.recent.dtype), pool)

    return tree_map(column, given, cuts)


def frames_when_full(columns: Columns, filled: int) -> dict[FramePool, int]:
    """Estimate, from the first `filled` rows, how many frames each pool holds once all rows are there."""
    images = images_in(columns)
    if not images:
        return {}
    rates = {image.pool: len(image.pool) / max(filled, 1) for image in images}
    if filled < SETTLED_ROWS:  # Expect that each `obs` is an earlier `next_obs`.
        rates, by_path = dict.fromkeys(rates, 0.0), dict(_paths(columns))
        for (name, *path), after in by_path.items():
            if name == "next_obs" or ("next_obs", *path) not in by_path:
                ids, before = after.ids[:filled], by_path.get(("obs", *path), after).ids[:filled]
                added = (ids[:, :, None] != before[:, None]).all(2).sum()
                rates[after.pool] += max(1.0, added / max(filled, 1))
    rows_left = len(images[0]) - filled
    return {pool: max(pool.used, 1 + len(pool) + round(rate * rows_left)) for pool, rate in rates.items()}


def save_images(columns: Columns) -> State | None:
    """Return what turns columns of ids back into `columns`. The arrays are views."""
    described = [{"path": path, **image.cut._asdict(), "dtype": image.dtype.str} for path, image in _paths(columns)]
    pools = {image.cut.width: image.pool.state_dict() for image in images_in(columns)}
    return {"version": FORMAT_VERSION, "columns": described, "pools": pools} if pools else None


def view_images(columns: Columns, state: State) -> Columns:
    """Undo `save_images`, without copying. Raise ValueError if the parts disagree."""
    if state["version"] > FORMAT_VERSION:
        raise CheckpointError(
            f"The saved buffer has image format {state['version']}; this release reads up to {FORMAT_VERSION}. "
            "Upgrade ding_like."
        )
    columns, places = tree_map(lambda leaf: leaf, columns), []
    for saved in state["columns"]:
        branch, (*parents, name) = columns, saved["path"]
        for parent in parents:
            branch = branch[parent]
        cut = Cut(tuple(saved["shape"]), np.dtype(saved["dtype"]), saved["count"], saved["last"])
        if branch[name].shape[1:] != (cut.count,) or state["pools"][cut.width]["frames"].shape[1:] != (cut.width,):
            raise ValueError(f"the frames of '{name}' do not make images of shape {cut.shape}")
        places.append((branch, name, cut))
    pools = {
        width: FramePool.view_of(saved, [branch[name] for branch, name, cut in places if cut.width == width])
        for width, saved in state["pools"].items()
    }
    for branch, name, cut in places:
        branch[name] = ImageColumn(cut, branch[name], pools[cut.width])
    return columns


def _paths(tree: object, path: tuple[Any, ...] = ()) -> Iterator[tuple[tuple[Any, ...], ImageColumn]]:
    if isinstance(tree, ImageColumn):
        yield path, tree
    elif isinstance(tree, dict):
        for name, branch in tree.items():
            yield from _paths(branch, (*path, name))
