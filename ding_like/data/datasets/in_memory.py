"""Sources over what a script already holds: columns, a buffer, or transitions one by one."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import count, islice
from operator import itemgetter
from typing import Any, Protocol, runtime_checkable

import numpy as np
from gymnasium import Space
from gymnasium.spaces import Box

from ding_like.data.buffer import DequeBuffer
from ding_like.data.buffer.columns import take
from ding_like.data.datasets.source import FLAGS, Chunk, Source, listed, named_leaves, quoted, spans
from ding_like.spaces import as_gymnasium_space, choice_counts, true_bounds
from ding_like.utils.batch import Batch, HasItems
from ding_like.utils.errors import DataError
from ding_like.utils.tree import to_arrays, tree_leaves, tree_map

_ROLES = {name: name for name in ("obs", "next_obs", "action", "reward", *FLAGS)}
_ROLES |= {"env_data_id": "episode", "episode_step": "step"}
_STAMPS = ("collect_train_iter", "logp")
_ROWS_AT_ONCE = 1024


@runtime_checkable
class Indexable(Protocol):
    """A list of transitions, or a map-style torch dataset."""

    def __len__(self) -> int: ...
    def __getitem__(self, index: int, /) -> Any: ...


InMemory = DequeBuffer | Batch | Mapping[str, Any] | Indexable


def memory_source(
    data: InMemory, observation_space: Space | None, action_space: Space | None, action_units: str
) -> Source:
    collected_in = data.spaces if isinstance(data, DequeBuffer) else None
    if collected_in:
        observation_space = collected_in[0] if observation_space is None else observation_space
        # A script may pass the Box(-1, 1) that `act_scale` shows, and the buffer knows the true bounds.
        action_space = collected_in[1] if action_space in (None, collected_in[1]) else action_space
    action_space = None if action_space is None else as_gymnasium_space(action_space)
    from_collector = not isinstance(data, Mapping)
    return Source(
        "memory",
        ({role: rows for role, rows in chunk.items() if role not in _STAMPS} for chunk in _chunks(data)),
        names={role: name for name, role in _ROLES.items()},
        observation_space=None if observation_space is None else as_gymnasium_space(observation_space),
        action_space=action_space,
        action_type="as_stored",
        from_collector=from_collector,
        unit_actions=from_collector and action_units == "auto" and _are_as_collected(_chunks(data), action_space),
    )


def _chunks(data: InMemory) -> Iterator[Chunk]:
    if isinstance(data, DequeBuffer):
        return _buffer_chunks(data)
    if isinstance(data, Batch | Mapping):
        return _column_chunks(data.to_host().arrays if isinstance(data, Batch) else data)
    if isinstance(data, Indexable) and not isinstance(data, str | bytes):
        return _transition_chunks(data[index] for index in range(len(data)))
    raise DataError(
        f"A {type(data).__name__} is not a dataset. Give a Batch, a mapping of columns, a DequeBuffer, a list of "
        "transitions or a map-style torch dataset; for a file, call load_dataset."
    )


def _are_as_collected(chunks: Iterable[Chunk], action_space: Space | None) -> bool:
    """Whether the rows have the columns that only our collectors give, and a script has not converted the actions."""
    choices = () if action_space is None else choice_counts(action_space)
    box = None if action_space is None else true_bounds(action_space)
    # A script's conversion to such bounds would leave no trace but that all actions fit them.
    fit_narrow_bounds = isinstance(box, Box) and _is_within(box.low, -1, 1) and _is_within(box.high, -1, 1)
    fit_narrow_bounds &= isinstance(box, Box) and bool((box.high - box.low < 2).any())
    for chunk in chunks:
        action = chunk["action"]
        if not {"collect_train_iter", "step"} <= chunk.keys() or not isinstance(action, np.ndarray):
            return False
        if choices:
            if action.size and (action.min() < 0 or action.max() >= max(choices)):
                return False
        elif action.dtype.kind == "f" and "logp" not in chunk and (np.abs(action) > 1).any():
            return False  # An action that has a density is stored unclipped.
        elif fit_narrow_bounds and isinstance(box, Box):
            fit_narrow_bounds = _is_within(action, box.low.min(), box.high.max())
    if fit_narrow_bounds:
        raise DataError(
            f"A collector's actions are on the scale [-1, 1], but these all lie in {box}, as if they were converted. "
            "Pass as_dataset(rows, observation_space, action_space, action_units='env') if they were, or 'unit' if not."
        )
    return True


def _is_within(values: np.ndarray, low: float, high: float) -> bool:
    return bool(((low <= values) & (values <= high)).all())


def _known(given: HasItems, where: str = "") -> Chunk:
    fields = dict(given.items())
    for name in ("obs", "action"):
        if name not in fields:
            raise DataError(f"The data has no column '{name}'{where}, only {listed(fields)}. Add it.")
    chunk = {}
    for name, value in fields.items():
        if name in _ROLES or name in _STAMPS:
            try:
                chunk[_ROLES.get(name, name)] = to_arrays(value)
            except ValueError:
                raise DataError(f"Column '{name}' is ragged{where}. Give all its entries one shape.") from None
    return chunk


def _column_chunks(columns: Mapping[str, Any]) -> Iterator[Chunk]:
    arrays = _known(columns)
    leaves = tree_leaves(arrays)
    if len({leaf.shape[:1] for leaf in leaves}) != 1 or not leaves[0].ndim:
        yield arrays  # For the builder to refuse.
        return
    for span in spans(len(leaves[0]), sum(leaf[:1].nbytes for leaf in leaves)):
        yield tree_map(itemgetter(span), arrays)


def _buffer_chunks(buffer: DequeBuffer) -> Iterator[Chunk]:
    ring = buffer._ring
    slots = ring.slots_by_age(slice(None))
    for start in range(0, len(slots), _ROWS_AT_ONCE):
        yield _known(take(ring.columns, slots[start : start + _ROWS_AT_ONCE]))


def _transitions(items: Iterable[Any]) -> Iterator[Any]:
    for item in items:
        if isinstance(item, list):  # An episode.
            yield from _transitions(item)
        elif isinstance(item, HasItems):
            yield item
        else:
            raise DataError(f"A transition is a mapping with 'obs' and 'action', not a {type(item).__name__}.")


def _transition_chunks(items: Iterable[Any]) -> Iterator[Chunk]:
    transitions = _transitions(items)
    for start in count(0, _ROWS_AT_ONCE):
        if not (some := list(islice(transitions, _ROWS_AT_ONCE))):
            return
        if all(isinstance(item, Batch) for item in some):
            for batch in filter(len, some):
                yield from _column_chunks(batch.to_host().arrays)
        else:
            yield _stacked([_known(item, f" in row {start + index}") for index, item in enumerate(some)], start)


def _stacked(rows: list[Chunk], start: int) -> Chunk:
    forms = [{name: leaf.shape if leaf.size != 1 else () for name, leaf in named_leaves(row)} for row in rows]
    for index, form in enumerate(forms):
        if form != forms[0]:
            name, _ = min(form.items() ^ forms[0].items())
            raise DataError(
                f"Row {start + index} differs from row {start} in column {quoted(name)}. "
                "Give every row the same columns and shapes."
            )
    chunk = tree_map(lambda *leaves: np.stack([leaf.reshape(leaves[0].shape) for leaf in leaves]), *rows)
    for name in ("obs", "next_obs"):  # As in a Batch's rows, one integer in a vector is a discrete observation.
        if isinstance(column := chunk.get(name), np.ndarray) and column.dtype == np.int64 and column[0].shape == (1,):
            chunk[name] = column[:, 0]
    return chunk
