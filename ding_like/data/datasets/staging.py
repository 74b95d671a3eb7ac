"""The first pass over any source: check each chunk, give it the stored types, and spool it."""

import math
from typing import Any, NoReturn

import numpy as np
from gymnasium import spaces

from ding_like.data.datasets.rounding import Rounding, may_round
from ding_like.data.datasets.source import FLAGS, Chunk, Source, listed, named_leaves, printable, quoted
from ding_like.data.datasets.store import Store
from ding_like.spaces import Field, ObservationLayout, action_spec
from ding_like.spaces.text import fitted_entries, holds_text, left_out, text_entries, without_text
from ding_like.utils.errors import ConfigError, DataError
from ding_like.utils.tree import ArrayTree, Columns, tree_leaves, tree_map


def stage(source: Source, store: Store, may_lose_changes: bool) -> Columns:
    """Return trees of spools with the source's rows, in its order. Episodes are numbered as they first appear."""
    checker, changes = _Checker(source), _Changes(source)
    spools: Columns = {}
    for raw in source.chunks:
        if not checker.count_rows(raw):
            continue
        chunk = checker.converted(raw)
        if not may_lose_changes:
            changes.see(raw, chunk, checker.start - len(chunk["action"]))
        spools = spools or tree_map(store.spool, chunk)
        store.make_room(sum(leaf.nbytes for leaf in tree_leaves(chunk)))
        tree_map(lambda spool, rows: spool.append(rows), spools, chunk)
    if not spools:
        raise DataError("The data has no rows. Give at least one episode.")
    changes.refuse_losses()
    return spools


class _Changes:
    """Watches what float32 does to the observations, actions and rewards."""

    def __init__(self, source: Source) -> None:
        self.source = source
        self._columns: dict[str, tuple[Rounding, tuple[int, ...]]] = {}

    def see(self, raw: Chunk, chunk: Chunk, start: int) -> None:
        watched = {name: raw[name] for name in ("obs", "action", "reward") if name in raw}
        if not (large := [each for each in named_leaves(watched) if may_round(each[1])]) or len(chunk["action"]) < 2:
            return
        keys = [chunk[name] for name in ("step", "episode") if name in chunk and "episode" in chunk]
        order = np.lexsort(keys) if keys else np.arange(len(chunk["action"]))
        for name, values in large:
            if name not in self._columns:
                self._columns[name] = Rounding(values[0].size), values.shape[1:]
            self._columns[name][0].see(values[order[:-1]], values[order[1:]], start + order[1:])

    def refuse_losses(self) -> None:
        for name, (rounding, shape) in self._columns.items():
            for entry, row, loss in rounding.losses():
                place = self.source.cell(
                    name, row, tuple(map(int, np.unravel_index(entry, shape or (1,))))[: len(shape)]
                )
                raise DataError(
                    f"The value at {place} {loss}, so the networks would not see its changes. Subtract a fixed base "
                    "from it, here and wherever the policy acts, or leave it out. If those changes do not matter, set "
                    "data.round_to_float32=true."
                )


class _Checker:
    def __init__(self, source: Source) -> None:
        self.source, self.start = source, 0
        self._episodes: dict[Any, int] = {}
        self._forms: dict[str, tuple[int, ...]] = {}
        self._fields = self._action = None
        try:
            if source.observation_space is not None:
                self._fields = ObservationLayout(source.observation_space).fields
                source.warnings += [printable(left_out(name)) for name in text_entries(source.observation_space)]
                source.observation_space = without_text(source.observation_space)
            if source.action_space is not None:
                space: Any = action_spec(source.action_space).space  # A spec's space is one array.
                self._action = Field(space, "action")
        except ConfigError as error:
            raise DataError(f"The data's spaces cannot be used: {error}") from None

    def count_rows(self, raw: Chunk) -> int:
        for name in ("obs", "action"):
            if name not in raw:
                raise DataError(f"The data has no column '{name}', only {listed(raw)}. Add it.")
        lengths = {}
        for name, leaf in named_leaves(raw):
            if leaf.ndim == 0:
                raise DataError(f"Column {quoted(name)} is a single value. Give it one entry for each row.")
            lengths[name] = len(leaf)
        shortest, longest = min(lengths, key=lengths.__getitem__), max(lengths, key=lengths.__getitem__)
        if lengths[shortest] != lengths[longest]:
            raise DataError(
                f"There is no value at {self.source.cell(shortest, self.start + lengths[shortest])}, though "
                f"{quoted(longest)} has more rows. Give every column one entry for each row."
            )
        return lengths[longest]

    def converted(self, raw: Chunk) -> Chunk:
        self._check_forms(raw)
        if self._fields is None:
            self._fields = _guess_fields(raw["obs"], "obs", self.source.warnings)
        chunk = {"obs": self._observations(self._fields, raw["obs"], "obs")}
        if "next_obs" in raw:
            chunk["next_obs"] = self._observations(self._fields, raw["next_obs"], "next_obs")
        chunk["action"] = self._actions(raw["action"])
        for name, dtype in (("reward", np.float32), ("step", np.float64), *((flag, bool) for flag in FLAGS)):
            if name in raw:
                chunk[name] = self._cast(self._flat(raw[name], name), name, np.dtype(dtype))
        if "episode" in raw:
            chunk["episode"] = self._numbered(self._flat(raw["episode"], "episode"))
        self.start += len(chunk["action"])
        return chunk

    def _check_forms(self, raw: Chunk) -> None:
        forms = {name: leaf.shape[1:] for name, leaf in named_leaves(raw)}
        self._forms = self._forms or forms
        for name in (*forms, *self._forms):
            if forms.get(name) != self._forms.get(name):
                now, before = (
                    f"has shape {each[name]}" if name in each else "is absent" for each in (forms, self._forms)
                )
                raise DataError(
                    f"At {self.source.cell(name, self.start)}, the value {now}, but in earlier rows it {before}. "
                    "Give every row the same columns and shapes."
                )

    def _observations(self, fields: Field | Columns, values: ArrayTree, name: str) -> ArrayTree:
        if not isinstance(fields, dict):
            return self._fitted(fields, values, name)
        if isinstance(values, dict) and values.keys() != fields.keys():
            values = dict(fitted_entries(values, fields) or values)
        if not isinstance(values, dict) or values.keys() != fields.keys():
            found = f"has the entries {listed(values)}" if isinstance(values, dict) else "is one array"
            raise DataError(f"Column {quoted(name)} {found}, but should have the entries {listed(fields)}.")
        return {key: self._observations(field, values[key], f"{name}.{key}") for key, field in fields.items()}

    def _actions(self, values: ArrayTree) -> np.ndarray:
        if isinstance(values, dict) or not values.size:
            raise DataError("Column 'action' should be one array, with one or more numbers in each row.")
        if self._action is None:
            # The first chunk decides, so that a later one cannot be rounded unnoticed.
            self._action = Field(
                _open_box((values[0].size,), np.int64 if values.dtype.kind in "biu" else np.float32), ""
            )
        flat = self._fitted(self._action, values.reshape(len(values), -1), "action").reshape(len(values), -1)
        if self.source.action_space is None:
            return flat
        like = action_spec(self._action.space).zeros(0)
        return flat.reshape(-1, *like.shape[1:]).astype(like.dtype, copy=False)

    def _fitted(self, field: Field, values: ArrayTree, name: str) -> np.ndarray:
        if isinstance(values, dict):
            raise DataError(f"Column {quoted(name)} has the entries {listed(values)}, but should be one array.")
        shape = values.shape[1:]
        is_flat = len(shape) <= 1 and math.prod(shape) == math.prod(field.shape)
        if shape != field.shape and not is_flat:
            raise DataError(f"Column {quoted(name)} has rows of shape {shape}, but they should have {field.shape}.")
        stored = self._cast(values, name, field.dtype).reshape(len(values), *field.shape)
        if field.limits and (outside := (stored < field.limits[0]) | (stored > field.limits[1])).any():
            self._refuse(stored, outside, name, f"which is outside {field.space}")
        return stored

    def _flat(self, values: ArrayTree, name: str) -> np.ndarray:
        if isinstance(values, dict) or values.size != len(values):
            found = "a dict" if isinstance(values, dict) else f"rows of shape {values.shape[1:]}"
            raise DataError(f"Column {quoted(self.source.names.get(name, name))} has {found}. Give one value a row.")
        return values.reshape(-1)

    def _cast(self, values: np.ndarray, name: str, dtype: np.dtype) -> np.ndarray:
        if values.dtype.kind not in "biuf":
            raise DataError(f"The value at {self.source.cell(name, self.start)} is not a number, but {values.dtype}.")
        with np.errstate(over="ignore", invalid="ignore"):
            stored = values.astype(dtype, copy=False)
        if dtype.kind == "f":
            if not (finite := np.isfinite(stored)).all():
                self._refuse(values, ~finite, name, f"which is not a finite {dtype}")
        elif stored is not values and (lost := stored != values).any():
            self._refuse(values, lost, name, "not 0 or 1" if dtype.kind == "b" else f"which {dtype} cannot hold")
        return stored

    def _numbered(self, ids: np.ndarray) -> np.ndarray:
        if ids.dtype.kind == "f":
            self._cast(ids, "episode", np.dtype(np.float64))
        distinct, first, which = np.unique(ids.astype(str) if ids.dtype.kind == "O" else ids, True, True)
        numbers, order = np.empty(len(distinct), np.int64), first.argsort()
        numbers[order] = [self._episodes.setdefault(key, len(self._episodes)) for key in distinct[order].tolist()]
        return numbers[which]

    def _refuse(self, values: np.ndarray, wrong: np.ndarray, name: str, why: str) -> NoReturn:
        row, *position = (int(index) for index in np.unravel_index(wrong.argmax(), wrong.shape))
        value = str(values[row, *position]).replace("nan", "NaN")
        raise DataError(
            f"The value at {self.source.cell(name, self.start + row, tuple(position))} is {value}, {why}. "
            "Correct it, or remove its episode."
        )


def _guess_fields(values: ArrayTree, name: str, warnings: list[str]) -> Field | Columns:
    """Return how to store observations whose space is not declared. Entries are sorted, as in Gymnasium's Dict."""
    if isinstance(values, dict):
        if not values or not all(isinstance(key, str) for key in values):
            raise DataError(f"Column {quoted(name)} has the entries {listed(values)}. Give one or more, named by text.")
        texts = [] if holds_text(values) else [key for key in sorted(values) if holds_text(values[key])]
        warnings += [printable(left_out(f"{name}.{key}")) for key in texts]
        return {key: _guess_fields(values[key], f"{name}.{key}", warnings) for key in sorted(values.keys() - texts)}
    if not values.size:
        raise DataError(f"Column {quoted(name)} has rows of shape {values.shape[1:]}, which hold nothing.")
    if values.dtype.kind == "b" or values.dtype == np.uint8:
        return Field(spaces.Box(0, 255, values.shape[1:] or (1,), np.uint8), name)
    if values.dtype.kind in "iu":
        return Field(_open_box(values.shape[1:], np.int64), name)
    return Field(_open_box(values.shape[1:] or (1,), np.float32), name)


def _open_box(shape: tuple[int, ...], dtype: type[np.int64 | np.float32]) -> spaces.Box:
    return spaces.Box(-np.inf, np.inf, shape, dtype)
