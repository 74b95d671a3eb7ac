"""Trees of stored columns: what they may hold, and whether new rows fit them."""

from typing import Any, Protocol

import numpy as np

from ding_like.data.buffer.images import ImageColumn, allocate_observations
from ding_like.data.buffer.memory import reserve
from ding_like.utils.tree import Columns, tree_leaves, tree_map

_ADDED_BY_DRAW = ("discount", "index", "priority_IS")
# The links and the samplers compute with these, so they hold one number a row, of this type where one is given.
_FLAT = {"reward": np.float32, "terminated": bool, "truncated": bool, "env_data_id": None, "episode_step": None}

IMAGE_ROWS_AT_ONCE = 256  # So that the frames of `obs` are still recent when those of `next_obs` are looked up.

Pairs = list[tuple[np.ndarray, np.ndarray]]


class Readable(Protocol):
    """An array, or another store of rows: shared image frames, or a copy on a device."""

    def take(self, slots: np.ndarray, axis: int, /) -> object: ...


def empty_like(rows: Columns) -> Columns:
    """Return columns of no rows, with the names, shapes and types under which `rows` are stored."""
    columns = tree_map(lambda leaf: np.empty((0, *leaf.shape[1:]), leaf.dtype), rows)
    for name in columns:
        if name in _ADDED_BY_DRAW:
            raise ValueError(f"Cannot store a column named '{name}': every draw adds its own. Rename or remove it.")
        if name in _FLAT:
            if isinstance(columns[name], dict) or columns[name].ndim != 1:
                raise ValueError(f"Column '{name}' must hold one number a row. Flatten it to shape [rows].")
            columns[name] = np.empty(0, _FLAT[name] or columns[name].dtype)
    return columns


def allocate(columns: Columns, size: int) -> Columns:
    def plain(leaf: np.ndarray) -> np.ndarray:
        return reserve((size, *leaf.shape[1:]), leaf.dtype)

    observed = allocate_observations(columns, size)
    return {name: observed[name] if name in observed else tree_map(plain, tree) for name, tree in columns.items()}


def pair_up(stored: Columns, rows: object, count: int, path: str = "") -> Pairs:
    """Return each stored leaf with its `count` new rows, or raise a ValueError that names the column that differs."""
    if not isinstance(rows, dict):
        raise ValueError(f"Column '{path[:-1]}' is stored as a dict of {sorted(stored)}. Push it in that form.")
    if stored.keys() != rows.keys():
        missing = [f"lack '{path}{name}'" for name in stored if name not in rows]
        extra = [f"add '{path}{name}'" for name in rows if name not in stored]
        raise ValueError(
            f"The new rows {' and '.join(missing + extra)}. Give every push the columns of the first, "
            "or clear the buffer."
        )
    pairs = []
    for name, column in stored.items():
        new = rows[name]
        if isinstance(column, dict):
            pairs += pair_up(column, new, count, f"{path}{name}.")
        else:
            _check_leaf(column, new, count, f"{path}{name}")
            pairs.append((column, new))
    return pairs


def _check_leaf(column: np.ndarray, new: object, count: int, name: str) -> None:
    if not isinstance(new, np.ndarray) or new.dtype.kind not in "biuf":
        found = new.dtype if isinstance(new, np.ndarray) else type(new).__name__
        raise ValueError(f"Column '{name}' must be an array of numbers, not {found}. Put other values in `meta`.")
    if new.shape != (count, *column.shape[1:]):
        raise ValueError(
            f"Column '{name}' has shape {new.shape}, but {count} rows of this buffer have "
            f"{(count, *column.shape[1:])}. Give every push the shapes of the first."
        )
    if new.dtype != column.dtype and column.dtype.kind != "f":
        with np.errstate(invalid="ignore"):
            if (new.astype(column.dtype) != new).any():
                raise ValueError(
                    f"Column '{name}' is stored as {column.dtype}, which cannot hold these {new.dtype} values. "
                    f"Make it {new.dtype} from the first push on."
                )


def take(column: Readable | Columns, slots: np.ndarray) -> Any:
    """Return a fresh, contiguous copy of some rows, in a tree of the same shape."""
    if not isinstance(column, dict):
        return column.take(slots, 0)
    rows = {}
    for name, item in column.items():
        rows[name] = take(item, slots) if type(item) is dict else item.take(slots, 0)
    return rows


def stored_array(column: np.ndarray | ImageColumn) -> np.ndarray:
    return column.ids if isinstance(column, ImageColumn) else column


def copy_rows(new: Columns, old: Columns, count: int) -> None:
    """Fill columns just allocated like `old` with its first rows. Frames keep their ids."""
    pools, in_full = {}, []
    for target, source in tree_leaves(tree_map(lambda *pair: pair, new, old)):
        if isinstance(source, ImageColumn):
            target.ids[:count], pools[target.pool] = source.ids[:count], source.pool
        elif isinstance(target, ImageColumn):  # A dataset's buffer holds every image in full.
            in_full.append((target, source))
        else:
            target[:count] = source[:count]
    for pool, source in pools.items():
        pool.copy_from(source)
    _gather_images(in_full, np.arange(count))


def gather_rows(new: Columns, old: Columns, slots: np.ndarray) -> None:
    """Fill columns just allocated like `old` with its rows in `slots`."""
    images = []
    for target, source in tree_leaves(tree_map(lambda *pair: pair, new, old)):
        if isinstance(target, ImageColumn):
            images.append((target, source))
        else:  # Unlike the default mode, "clip" writes straight into the output.
            source.take(slots, 0, target[: len(slots)], "clip")
    _gather_images(images, slots)


def _gather_images(pairs: list[tuple[ImageColumn, ImageColumn | np.ndarray]], slots: np.ndarray) -> None:
    for start in range(0, len(slots), IMAGE_ROWS_AT_ONCE):
        part = slots[start : start + IMAGE_ROWS_AT_ONCE]
        for target, source in pairs:
            target[start : start + len(part)] = source.take(part, 0)
