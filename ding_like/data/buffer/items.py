"""DI-engine's item-by-item interface, over the columns."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn

import numpy as np

from ding_like.data.buffer.columns import take
from ding_like.data.buffer.groups import cut_window, find_groups, negative_ids
from ding_like.data.buffer.meta import MetaTable
from ding_like.data.buffer.replay import Replay, refusing_damage, saved_ring
from ding_like.utils.batch import Batch, Row
from ding_like.utils.errors import ConfigError
from ding_like.utils.storage import load_file, save_file
from ding_like.utils.tree import is_tree_value

FILE_VERSION = 2
Index = str | int
Transition = Row | Mapping[str, Any]


@dataclass
class BufferedData:
    """An item of the buffer: a copy of one stored transition."""

    data: Row
    """The transition's fields. To store a change, pass them to `DequeBuffer.update`."""
    index: str
    """The row's id, as text. `draw` gives the same id in its column `index`."""
    meta: dict[str, Any]
    """Any further values that were pushed with the row."""


class DequeBuffer(Replay):
    """A replay buffer that keeps the newest `size` transitions, stored as columns.

    Training uses `push`, `draw` and `update_priorities`. The methods that return items, such as `sample` and `get`,
    follow DI-engine's interface and are much slower. Iterating gives the items from oldest to newest.

    **Memory.** Columns keep their types, so an 84 by 84 image of bytes takes 7,056 bytes. Each row also takes 20 bytes
    for `env_data_id`, `episode_step` and `collect_train_iter`, 5 for a link and a deletion flag, and about 4.5 for a
    priority. Memory is reserved at the first push, and used as rows arrive. If the run's length is unknown and a full
    buffer would not fit, you get a warning with its size. With images, the size is estimated again as the buffer grows.

    **Images** in `obs` and `next_obs` are split into frames along their channels, and a frame that equals a recent one
    is stored only once. This applies to arrays of 2 or more dimensions and at least 1,024 bytes. You read back exactly
    what you pushed, whatever the padding, the order of rows or the number of envs. Snapshots, saved buffers and the
    copy on a GPU share frames too.

    Args:
        size: The capacity in transitions, whatever the number of envs. New rows overwrite the oldest.
        sliced: Start sampled sequences at multiples of their length. It does not affect single transitions.
    """

    def push(
        self, data: Batch | Transition | Iterable[Any], meta: Mapping[str, Any] | None = None
    ) -> BufferedData | None:
        """Copy in a batch, a list of rows or batches, or one transition as a row or a mapping.

        The first push fixes the columns, their shapes and their types until `clear`. Rows that do not fit raise an
        error and change nothing. So push floats from the start into a column that will hold fractions. The names
        `discount`, `index` and `priority_IS` are reserved for `draw`.

        Args:
            meta: Further values to keep with every row. In a prioritised buffer, `meta["priority"]` sets the rows'
                priority.

        Returns:
            The item, if you pushed one transition. Otherwise `None`.
        """
        if isinstance(data, Batch):
            self.push_arrays(data.to_host(), meta)
        elif isinstance(data, Row | Mapping) or is_tree_value(data):
            self.push_arrays(_as_batch(data), meta)
            return self._items(np.array([(self._ring.pushed - 1) % self.size]))[0]
        elif isinstance(data, Iterable) and not isinstance(data, str | bytes):
            self.push_arrays(Batch.of(data), meta)
        else:
            raise TypeError(f"Cannot push a {type(data).__name__}. Push a Batch, a mapping of fields, or a list.")
        return None

    def sample(
        self,
        size: int | None = None,
        indices: Iterable[Index] | None = None,
        replace: bool = False,
        sample_range: slice | None = None,
        ignore_insufficient: bool = False,
        groupby: str | None = None,
        unroll_len: int | None = None,
    ) -> list[Any]:
        """Return a list of `size` random items, or of the items with the given `indices`.

        A prioritised buffer always samples with replacement, and puts `priority_IS` in each item's data and meta.

        Args:
            replace: Whether an item may be sampled twice.
            sample_range: Sample only from this slice of positions, where 0 is the oldest.
            ignore_insufficient: If there are too few items, return them instead of raising `ValueError`.
            groupby: A key of `meta`. Sample `size` groups of items with equal values, uniformly, and return a list for
                each, oldest first. `"env"` groups by episode, unless items have that key. On a prioritised buffer, call
                this on `view()`.
            unroll_len: Return this many successive items of each group, and skip shorter groups. In a `sliced` buffer,
                they start at a multiple of `unroll_len`, or else end the group.
        """
        if groupby is not None:
            if indices is not None:
                raise ValueError("groupby draws at random. Pass a size, not indices.")
            return self._sample_groups(size, replace, sample_range, ignore_insufficient, groupby, unroll_len)
        if unroll_len is not None:
            raise ValueError("unroll_len cuts groups. Pass groupby too, such as groupby='env'.")
        among = None if sample_range is None else self._ring.slots_by_age(sample_range)
        if indices is not None:
            ids = _ids(indices)
            if size is not None and size != len(ids):
                raise ValueError(f"size is {size}, but there are {len(ids)} indices. Pass only one of the two.")
            slots, _ = self._ring.locate(ids)
            slots = slots if among is None else slots[np.isin(slots, among)]
            if len(slots) < len(ids) and not ignore_insufficient:
                absent = np.setdiff1d(ids, self._ring.ids_of(slots))[:5].tolist()
                raise ValueError(f"No items with the indices {absent}. Pass ignore_insufficient=True to skip them.")
            return self._items(slots, self._priorities.weights(slots) if self._priorities and len(slots) else None)
        if size is None or size < 0:
            raise ValueError("Pass a size of 0 or more, or indices.")
        available = len(self if among is None else among)
        if size > available and not (available and (replace or self._priorities)):
            if not ignore_insufficient:
                raise ValueError(
                    f"Cannot sample {size} of {available} items. Push more, or pass ignore_insufficient=True."
                )
            size = available
        if not size:
            return []
        if self._priorities:
            return self._items(*self._priorities.draw(size, self._rng, among))
        positions = self._rng.choice(available, size, replace)
        return self._items(self._ring.slots_by_age(positions) if among is None else among[positions])

    def _sample_groups(
        self, size: int | None, replace: bool, among: slice | None, lenient: bool, key: str, length: int | None
    ) -> list[list[BufferedData]]:
        if self._priorities:
            raise ValueError("groupby draws without priorities. Call it on buffer.view().")
        if size is None or size < 0 or (length is not None and length < 1):
            raise ValueError(f"Pass a size of 0 or more, and an unroll_len of 1 or more, not {size} and {length}.")
        groups = find_groups(self._ring, self._meta, self._ring.slots_by_age(among or slice(None)), key)
        groups = [group for group in groups if len(group) >= (length or 1)]
        if size > len(groups) and not (groups and replace):
            if not lenient:
                raise ValueError(
                    f"Cannot sample {size} of {len(groups)} groups with meta['{key}'] and {length or 1} or more "
                    "items. Push more, or pass ignore_insufficient=True."
                )
            size = len(groups)
        drawn = [groups[place] for place in self._rng.choice(len(groups), size, replace)]
        if length is not None:
            drawn = [cut_window(group, length, self.sliced, self._rng) for group in drawn]
        return [self._items(slots) for slots in drawn]

    def view(self) -> "DequeBuffer":
        """Return a buffer over the same rows that samples uniformly. Changes through either one show in both."""
        return _View(self)

    def update(self, index: Index, data: Transition | None = None, meta: Mapping[str, Any] | None = None) -> bool:
        """Replace an item's data, its meta or both. Return false if the item is gone.

        In a prioritised buffer, `meta["priority"]` sets its priority.
        """
        slots, _ = self._ring.locate(ids := _ids(index))
        if not len(slots):
            return False
        kept, priority = self._split_meta(meta or {})
        if data is not None:
            row = _as_batch(data).arrays
            row.pop("priority_IS", None)
            self._ring.replace(int(slots[0]), row)
        if meta is not None:
            self._meta.set(int(ids[0]), kept)
        if self._priorities and priority is not None:
            self._priorities.set(slots, priority)
        return True

    def delete(self, indices: Index | Iterable[Index]) -> None:
        """Remove items. They are never sampled again, and n-step returns stop before them.

        Their space is reused only when they would have been overwritten anyway.
        """
        slots, _ = self._ring.locate(_ids(indices))
        self._ring.delete(slots)
        if self._priorities:
            self._priorities.remove(slots)

    def count(self) -> int:
        """Return the number of transitions, as `len(buffer)` does."""
        return len(self)

    def get(self, position: int) -> BufferedData:
        """Return an item by age, as `buffer[position]` does. 0 is the oldest, and -1 the newest."""
        if not -len(self) <= position < len(self):
            raise IndexError(f"There is no position {position} in a buffer of {len(self)} items.")
        return self._items(self._ring.slots_by_age(np.array([position % len(self)])))[0]

    __getitem__ = get

    def get_by_index(self, index: Index) -> BufferedData:
        """Return the item with this id, or raise `KeyError` if it is gone."""
        slots, _ = self._ring.locate(_ids(index))
        if not len(slots):
            raise KeyError(f"No item has the index {index!r}: it was overwritten or deleted, or never pushed.")
        return self._items(slots)[0]

    def __iter__(self) -> Iterator[BufferedData]:
        """Yield the items from oldest to newest. Those that go meanwhile are skipped."""
        for row_id in range(self._ring.oldest_id, self._ring.next_id):
            yield from self._items(self._ring.locate(np.array([row_id]))[0])

    def _items(self, slots: np.ndarray, weights: np.ndarray | None = None) -> list[BufferedData]:
        batch = Batch.wrap(take(self._ring.columns, slots))
        if weights is not None:
            batch["priority_IS"] = weights
        items = []
        for place, row_id in enumerate(self._ring.ids_of(slots).tolist()):
            meta = self._meta.get(row_id)
            if self._priorities:
                meta["priority"] = self._priorities.priority_of(slots[place])
            if weights is not None:
                meta["priority_IS"] = float(weights[place])
            items.append(BufferedData(Row(batch, place), str(row_id), meta))
        return items

    def save_data(self, file_name: str | Path) -> None:
        """Write the buffer to a file, for `load_data` in another run.

        The file is written whole or not at all. It has checksums and a format version (2), and opens without running
        code.
        """
        save_file(file_name, "buffer", FILE_VERSION, self.state_dict())

    def load_data(self, file_name: str | Path) -> None:
        """Replace the content with the newest rows that fit from a file of `save_data`.

        - `meta` is kept. Priorities are converted if alpha differs, dropped by a plain buffer, and start at 1 if the
          file has none. The annealing of beta is not affected.
        - `env_data_id` is renumbered to end at -1. So loaded episodes stay distinct from the new run's, also for
          `groupby="env"` and `as_dataset`, and later rows never continue them.
        """
        state = load_file(file_name, "buffer", FILE_VERSION, mmap=True)
        with refusing_damage(str(file_name)):
            saved = saved_ring(state)
            if isinstance(episodes := saved.columns.get("env_data_id"), np.ndarray):
                saved.columns["env_data_id"] = negative_ids(episodes)
            slots = saved.slots_by_age(slice(-self.size, None))
            ids = saved.ids_of(slots)
            # Ids are never reused. Where that allows it, the rows keep theirs.
            first_id = max([self._ring.next_id, *ids[:1].tolist()])
            ring, meta = saved.extract(slots, self.size, first_id), MetaTable(state["meta"]).renumbered(ids, first_id)
            if self._priorities and (priorities := state["priorities"]):
                kept = {"masses": priorities["masses"][slots], "draws": self._priorities.draws}
                self._priorities.restore(priorities | kept, self.size)
        self._seed_if_new()
        self._ring, self._meta = ring, meta
        if self._priorities and not state["priorities"]:
            self._start_priorities(self._priorities)


def _of_owner(name: str) -> Any:
    return property(lambda view: getattr(view._owner, name))


class _View(DequeBuffer):
    """Reads its owner's rows, and leaves every change to the owner, whose priorities so stay in step."""

    size, sliced, _ring, _meta, _rng = map(_of_owner, ("size", "sliced", "_ring", "_meta", "_rng"))
    push, push_arrays, update, delete = map(_of_owner, ("push", "push_arrays", "update", "delete"))
    clear, view = map(_of_owner, ("clear", "view"))
    state_dict, load_state_dict, load_data = map(_of_owner, ("state_dict", "load_state_dict", "load_data"))

    def __init__(self, owner: DequeBuffer) -> None:
        self._owner, self._priorities, self._mirror, self._sequences = owner, None, None, None

    def use(self, middleware: object) -> NoReturn:
        raise ConfigError("A view draws uniformly. Prioritise the buffer that it came from, and draw from that.")


def _as_batch(transition: Transition) -> Batch:
    batch = Batch.of([transition])
    if not len(batch):
        raise ValueError("The transition has no fields. Give it at least one, such as 'obs'.")
    return batch


def _ids(indices: Index | Iterable[Index]) -> np.ndarray:
    """Return indices as ids. Text that no item could have becomes -1, which is never present."""
    many = [indices] if isinstance(indices, str | int | np.integer) else indices
    ids = [int(index) if not isinstance(index, str) or index.isdecimal() else -1 for index in many]
    return np.array([row_id if 0 <= row_id < 2**63 else -1 for row_id in ids], np.int64)
