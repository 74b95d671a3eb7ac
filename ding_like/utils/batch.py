"""`Batch`: transitions as equal-length columns."""

from collections.abc import Callable, Iterable, Iterator, KeysView, Mapping, Sequence
from typing import Any, Protocol, Self, runtime_checkable

import numpy as np
from numpy.typing import ArrayLike

from ding_like.utils.errors import did_you_mean
from ding_like.utils.tree import (
    ArrayTree,
    Columns,
    are_arrays,
    to_arrays,
    to_tensors,
    tree_leaves,
    tree_map,
)

# A row holds these as one-element vectors, as in DI-engine; their columns are flat.
_SCALAR_COLUMNS = frozenset(
    {"reward", "discount", "value", "adv", "return_", "logp", "priority_IS", "collect_train_iter", "env_data_id"}
    | {"episode_step", "done", "terminated", "truncated", "traj_flag"}
)


@runtime_checkable
class HasItems(Protocol):
    """A transition in any form: a dict, a `Row`, a treevalue, or another library's container."""

    def items(self) -> Iterable[tuple[str, Any]]: ...


class _Fields:
    """Access by attribute to whatever a subclass offers by key."""

    __slots__ = ()

    def keys(self) -> KeysView[str]:
        raise NotImplementedError

    def __getitem__(self, key: str) -> Any:
        raise NotImplementedError

    def __setitem__(self, key: str, value: object) -> None:
        raise NotImplementedError

    def __contains__(self, key: object) -> bool:
        names = self.keys()
        return key in names or (key == "done" and "terminated" in names)

    def get(self, key: str, default: object = None) -> Any:
        """Return a field, or `default` if there is none."""
        return self[key] if key in self else default  # noqa: SIM401

    def items(self) -> list[tuple[str, Any]]:
        """Return the name and the value of each field."""
        return [(key, self[key]) for key in self.keys()]

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name in self.__slots__:
            raise AttributeError(name)
        try:
            return self[name]
        except KeyError as error:
            raise AttributeError(error.args[0]) from None

    def __setattr__(self, name: str, value: object) -> None:
        if name in self.__slots__:
            object.__setattr__(self, name, value)
        else:
            self[name] = value


class Batch(_Fields):
    """Transitions, stored as columns of equal length. `len(batch)` is the number of transitions.

    | Expression | Gives |
    |---|---|
    | `batch.reward`, `batch["reward"]` | The column as a tensor, or a treevalue of tensors if it is nested |
    | `batch.arrays["reward"]` | The same memory as a NumPy array, or a dict of arrays |
    | `batch["bonus"] = values` | A new column, with one entry per row |
    | `batch[3]`, iteration | Rows, whose changes reach the batch. Numbers have shape `(1,)`; flags are scalars |
    | `batch[1:3]`, `batch[indices]`, `batch[mask]` | A batch: a view for a forward slice, and otherwise a copy |
    | `batch.done` | `terminated` or `truncated`, read-only. `Batch(done=...)` is split into those two |

    A rollout lists one env's steps in time order, then the next env's. It has these columns, and policies and
    middleware may add more.

    | Column | Type | Meaning |
    |---|---|---|
    | `obs`, `next_obs` | The env's; may be nested | At an episode's end, `next_obs` is its true final observation |
    | `action` | The policy's | The action taken |
    | `reward` | float32 | The step's reward |
    | `terminated`, `truncated` | bool | Targets bootstrap after truncation, but not after termination |
    | `env_data_id` | int64 | The episode's unique id |
    | `episode_step` | int32 | 0 for an episode's first transition |
    | `collect_train_iter` | int64 | The number of updates before the step was collected |

    With CUDA graphs, `arrays` may hold large columns as tensors on the GPU. Any other access first copies the batch to
    the CPU, so a middleware sees the same under every executor.
    """

    __slots__ = ("arrays",)
    arrays: Columns
    """The columns by name, as NumPy arrays."""

    def __init__(self, columns: Mapping[str, Any] | None = None, **more: object) -> None:
        self.arrays = {}
        given = {**(columns or {}), **more}
        if "done" in given:
            done = to_arrays(given.pop("done")).astype(bool)
            # What ended but not by the flag that is given, ended by the other. With neither, it terminated.
            for flag, other in (("terminated", "truncated"), ("truncated", "terminated")):
                known = to_arrays(given.get(other, np.zeros_like(done))).astype(bool).reshape(done.shape)
                given.setdefault(flag, done & ~known)
        for key, column in given.items():
            self[key] = column

    @classmethod
    def wrap(cls, arrays: Columns) -> Self:
        """Make a batch from a dict of NumPy arrays, without checking or copying them."""
        batch = cls.__new__(cls)
        object.__setattr__(batch, "arrays", arrays)
        return batch

    @classmethod
    def of(cls, data: "Batch | Mapping[str, Any] | Iterable[Any]") -> "Batch":
        """Make a batch from a mapping of columns, or a list of rows, mappings or batches. A batch is returned as is."""
        if isinstance(data, Batch):
            return data
        if isinstance(data, Mapping):
            return cls(data)
        items = list(data)
        if not items:
            return cls()
        if isinstance(items[0], Batch | list):
            return cls.concatenate([cls.of(item) for item in items])
        if len(rows := [row for row in items if isinstance(row, Row)]) == len(items):
            # Going through the rows' values would turn a user's flat column into one of shape [N, 1].
            return cls.concatenate([row._batch[row._index : row._index + 1] for row in rows])
        return cls(_join(np.stack, [_fields_of(row) for row in items]))

    @classmethod
    def concatenate(cls, batches: Sequence["Batch"]) -> Self:
        """Return a new batch with a copy of the rows of all `batches`."""
        return cls.wrap(_join(np.concatenate, [batch.to_host().arrays for batch in batches if batch.arrays] or [{}]))

    def copy(self) -> Self:
        """Return a batch that shares no memory with this one."""
        return self.wrap(tree_map(np.copy, self.to_host().arrays))

    def to_host(self) -> Self:
        """Make every column a NumPy array, in place."""
        if not are_arrays(self.arrays.values()):
            self.arrays.update(to_arrays(self.arrays))
        return self

    def keys(self) -> KeysView[str]:
        """Return the names of the columns."""
        return self.arrays.keys()

    def __len__(self) -> int:
        for column in self.arrays.values():
            return len(tree_leaves(column)[0] if isinstance(column, dict) else column)
        return 0

    def __iter__(self) -> Iterator["Row"]:
        return (Row(self, index) for index in range(len(self.to_host())))

    def __getitem__(self, key: str | slice | ArrayLike) -> Any:
        self.to_host()
        if isinstance(key, str):
            return to_tensors(self._column(key))
        if isinstance(key, int | np.integer):
            return Row(self, range(len(self))[key])
        if isinstance(key, slice):
            # A view with negative strides could not become a tensor.
            rows = key if (key.step or 1) > 0 else np.arange(len(self))[key]
        else:
            rows = to_arrays(key)
            rows = rows if rows.size else rows.astype(np.int64)
        return self.wrap(tree_map(lambda leaf: leaf[rows], self.arrays))

    def __setitem__(self, key: str, value: object) -> None:
        _refuse_done(key)
        self.to_host()
        column = to_arrays(value)
        for leaf in tree_leaves(column):
            if leaf.ndim == 0 or (self.arrays and len(leaf) != len(self)):
                raise ValueError(f"Column '{key}' has shape {leaf.shape}, but needs one entry per row ({len(self)}).")
        if key in _SCALAR_COLUMNS:
            if isinstance(column, dict) or column.size != len(column):
                given = "a dict" if isinstance(column, dict) else f"shape {column.shape}"
                raise ValueError(f"Column '{key}' holds one number per row, but was given {given}.")
            column = column.reshape(-1)
        if key == "reward":
            column = column.astype(np.float32, copy=False)
        elif key in ("terminated", "truncated"):
            column = column.astype(bool, copy=False)
        self.arrays[key] = column

    def _column(self, key: str) -> ArrayTree:
        if key in self.arrays:
            return self.arrays[key]
        if key in self:
            return self.arrays["terminated"] | self.arrays.get("truncated", False)
        raise KeyError(f"The batch has no column '{key}'.{did_you_mean(key, self.arrays)}")

    def __repr__(self) -> str:
        return f"Batch({len(self)} rows: {', '.join(self.arrays)})"


class Row(_Fields):
    """One transition of a batch. Numbers come as one-element tensors and flags as scalars; writes reach the batch."""

    __slots__ = ("_batch", "_index")
    _batch: Batch
    _index: int

    def __init__(self, batch: Batch, index: int) -> None:
        self._batch, self._index = batch, index

    def keys(self) -> KeysView[str]:
        return self._batch.keys()

    def __iter__(self) -> Iterator[str]:
        return iter(self.keys())

    def __getitem__(self, key: str) -> Any:
        return to_tensors(tree_map(self._view, self._batch._column(key)))

    def __setitem__(self, key: str, value: object) -> None:
        _refuse_done(key)
        value, batch = to_arrays(value), self._batch
        if key in ("terminated", "truncated"):
            value = value.astype(bool)
        if key not in batch.arrays:
            batch[key] = tree_map(lambda leaf: np.zeros((len(batch), *leaf.shape), leaf.dtype), value)
        batch.arrays[key] = tree_map(self._write, batch.arrays[key], value)

    def _view(self, column: np.ndarray) -> np.ndarray:
        if column.ndim == 1 and column.dtype != bool:
            return column[self._index : self._index + 1]
        return column[self._index, ...]

    def _write(self, column: np.ndarray, value: np.ndarray) -> np.ndarray:
        if column.dtype.kind != "f" and value.dtype != column.dtype:
            with np.errstate(invalid="ignore"):
                fits = (value == value.astype(column.dtype)).all()
            if not fits:  # A column that began with the integer 0 must not round 0.5, nor one of bytes wrap 300.
                column = column.astype(np.float32 if value.dtype.kind == "f" else np.result_type(column, value))
        column[self._index] = value.reshape(column.shape[1:]) if value.size == 1 == column[0].size else value
        return column

    def __repr__(self) -> str:
        return f"Row({', '.join(f'{key}={value}' for key, value in self.items())})"


def _fields_of(row: object) -> Columns:
    """Return a transition's fields as arrays, with a number as a scalar whether or not it came in a vector."""
    if not isinstance(row, HasItems):
        raise TypeError(f"A transition is a row or a mapping of fields, not a {type(row).__name__}.")
    fields = to_arrays(dict(row.items()))
    for key, value in fields.items():
        if isinstance(value, np.ndarray) and value.shape == (1,) and _is_flat(key, value):
            fields[key] = value.reshape(())
    return fields


def _join(join: Callable[[list[Any]], np.ndarray], trees: list[Any], path: str = "") -> Any:
    """Join trees leaf by leaf, naming any column in which they differ."""
    if not any(isinstance(tree, dict) for tree in trees):
        try:
            return join(trees)
        except ValueError as error:
            raise ValueError(f"Cannot join rows: the shapes of column '{path[:-1]}' differ ({error}).") from None
    names = [tree.keys() if isinstance(tree, dict) else set() for tree in trees]
    for some in names:
        if differing := sorted(f"{path}{name}" for name in some ^ names[0]):
            raise ValueError(f"Cannot join rows: only some have the columns {differing}.")
    return {name: _join(join, [tree[name] for tree in trees], f"{path}{name}.") for name in names[0]}


def _is_flat(key: str, column: np.ndarray) -> bool:
    return key in _SCALAR_COLUMNS or (key in ("action", "obs", "next_obs") and column.dtype == np.int64)


def _refuse_done(key: str) -> None:
    if key == "done":
        raise ValueError("'done' is derived. Set 'terminated' (no bootstrap) or 'truncated' (bootstrap) instead.")
